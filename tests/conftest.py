import os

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


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Each test has a local bucket of its own."""
    monkeypatch.setenv("TPULINE_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


def pytest_collection_modifyitems(config, items):
    if not REAL_FILES.is_dir():
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("real_files")])
        items[:] = [item for item in items if not item.get_closest_marker("real_files")]


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    os.environ["REAL_FILES"] = "1" if item.get_closest_marker("real_files") else ""


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and (os.environ.get("NO_SKIPS") or item.get_closest_marker("real_files")):
        report.outcome, report.longrepr = "failed", f"A test may not be skipped here: {report.longrepr}"
    return report
