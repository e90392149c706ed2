import os
import ssl
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import settings

from support import REAL_FILES
from tpuline.cloud.offline import NO_METADATA
from tpuline.trainer.script.variables import SIGN_INS

os.environ.update(NO_METADATA, PULUMI_SKIP_UPDATE_CHECK="true", TF_CPP_MIN_LOG_LEVEL="3", KERAS_BACKEND="tensorflow")
for name in ("PYTHONDONTWRITEBYTECODE", *SIGN_INS):
    os.environ.pop(name, None)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

LEFT_OUT = {
    "libtpu": "need libtpu, the TPU compiler. `make test-tpu` installs it and runs them.",
    "real_files": "read the public data in ../shared/data, which is absent.",
}
DOWNLOADS = ("huggingface", "pip", "uv")
LONG_FILES = {
    "test_against_transformers",
    "test_commands",
    "test_engine",
    "test_install",
    "test_retraining",
    "test_scripts",
    "test_tuning",
}
"""These go first. One worker runs all of a file, so a long one near the end would leave the others idle."""
counts = {}


def pytest_configure(config):
    """tpuline's cache starts empty, as on a new machine. Other programs keep their downloads, which are gigabytes."""
    if hasattr(config, "workerinput"):  # A worker of xdist inherits the variable.
        return
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    cache = TemporaryDirectory(prefix="tpuline-tests-", ignore_cleanup_errors=True)
    config.add_cleanup(cache.cleanup)
    for program in DOWNLOADS:
        (usual / program).mkdir(parents=True, exist_ok=True)
        Path(cache.name, program).symlink_to(usual / program)
    os.environ["XDG_CACHE_HOME"] = cache.name


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Each test has a local bucket of its own."""
    monkeypatch.setenv("TPULINE_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def website(tmp_path, monkeypatch):
    """Serves the test's folder over TLS."""
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificate))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"https://127.0.0.1:{server.server_port}"
        server.shutdown()


def pytest_collection_modifyitems(config, items):
    # Those of libtpu ask an index for it, so they run only when they are named.
    unmet = {"libtpu": "libtpu" not in config.option.markexpr, "real_files": not REAL_FILES.is_dir()}
    marked = {mark: [item for item in items if item.get_closest_marker(mark)] for mark in unmet if unmet[mark]}
    left_out = {item for group in marked.values() for item in group}
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]
    items.sort(key=lambda item: item.path.stem not in LONG_FILES)
    getattr(config, "workeroutput", counts).update({mark: len(group) for mark, group in marked.items()})


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    """With xdist, only the workers collect."""
    counts.update(getattr(node, "workeroutput", {}))


def pytest_terminal_summary(terminalreporter):
    for mark, why in LEFT_OUT.items():
        if counts.get(mark):
            terminalreporter.write_line(f"Left out: {counts[mark]} tests that {why}")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    os.environ["TEST_MARKS"] = " ".join(mark.name for mark in item.iter_markers())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and (os.environ.get("NO_SKIPS") or item.get_closest_marker("real_files")):
        report.outcome, report.longrepr = "failed", f"A test may not be skipped here: {report.longrepr}"
    return report
