"""The real startup script, between stand-ins for the metadata server and for Cloud Storage."""

import io
import json
import os
import subprocess
import sys
import zipfile
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import pytest
from packaging.utils import canonicalize_name

from support import store_bundle
from support.metadata import ACCOUNT, TOKEN, serve_metadata
from support.node import NODE, Node, store_plan, until
from support.storage import serve_storage
from support.tpu_vm import PINS, bare_variables
from support.wheels import installed_wheel, serve_private_index, wheel
from tpuline.cloud.startup import lasting_metadata, node_metadata
from tpuline.cloud.storage import bundle
from tpuline.cloud.storage.opening import open_bucket
from tpuline.data.dataset import convert
from tpuline.job import layout
from tpuline.job import tpu as sections
from tpuline.job.data import Data
from tpuline.trainer.packages.pins import parse_pins, pin_lines
from tpuline.trainer.packages.resolve import node_pins

pytestmark = pytest.mark.slow  # The script drives curl.

ONE_HOST = "unknown:unknown:10.0.0.2"


class Machine(Node):
    """One host, whose agent the startup script starts."""

    def __init__(self, folder, url="gs://bucket", name=NODE):
        super().__init__(folder, 1, open_bucket(url))
        self.name, self.root, self.hugepages = name, folder / "opt", folder / "hugepages"
        self.bucket.write(layout.DEPLOYMENT, b"{}")

    @contextmanager
    def booted(self, worker=0, endpoints=ONE_HOST, grant_seconds=60, tpu=None, declared=False, packed=None):
        code = store_bundle(self.bucket, packed or bundle.pack_tpuline())
        script = self.folder / "startup-script"
        script.write_text(node_metadata(self.bucket.url, self.name, code, tpu)["startup-script"])
        if declared:
            self.bucket.upload(script, layout.startup_script(self.name))
            script.write_text(lasting_metadata(self.bucket.url, self.name)["startup-script"])
        path = os.pathsep.join([str(self.root / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
        with serve_metadata(worker, endpoints) as server:
            variables = {"GCE_METADATA_HOST": server, "TPULINE_ROOT": str(self.root), "TEST_NODE": self.mark}
            variables |= {"TPULINE_HUGEPAGES": str(self.hugepages), "TPULINE_GRANT_SECONDS": str(grant_seconds)}
            script = subprocess.Popen(
                ["bash", script], env=bare_variables() | variables | {"PATH": path}, stdout=subprocess.PIPE, text=True
            )
            self.agents.append(script)
            try:
                yield script
            finally:
                for process in self.processes():
                    process.kill()
                script.wait()

    def boot_to_the_end(self, **options):
        """The exit status, and what the serial console shows."""
        with self.booted(**options) as script:
            console = script.communicate()[0]
        return script.returncode, console

    def stub(self, name, body):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(f"#!/bin/bash\n{body}\n")
        (self.root / name).chmod(0o755)

    def stub_environment(self, installer="true"):
        """Its agent prints its arguments, each in brackets, and ends."""
        self.stub("installer/bin/uv", installer)
        self.stub("venv/bin/python", 'printf "[%s]" "$@"')

    def report(self, worker=0):
        """The status and the log that the bucket holds."""
        keys = layout.startup_status(self.name, worker), layout.startup_log(self.name, worker)
        return tuple(self.bucket.read(key).decode().strip() for key in keys)


@pytest.fixture
def storage():
    with serve_storage() as storage:
        yield storage


def installed_pins(machine):
    found = (path.stem.split("-") for path in machine.root.glob("venv/lib/python3.11/site-packages/*.dist-info"))
    return {canonicalize_name(name): version for name, version in found}


def small_job(machine):
    """Its sections, and its dataset's digest."""
    (machine.folder / "rows.csv").write_text("x,y\n" + "".join(f"{row}.5,{row * 2}.5\n" for row in range(100)))
    data = {"kind": "table", "source": str(machine.folder / "rows.csv"), "target": "y"}
    keys = {"data": data, "model": {"recipe": "mlp"}, "train": {"steps": 5}}
    return keys, convert(Data(**data), machine.bucket).digest


@pytest.mark.libtpu
def test_a_bare_tpu_vm_gets_the_tpu_build_and_never_trains_without_its_tpu(storage, tmp_path):
    machine = Machine(tmp_path)
    with machine.booted() as script:
        until(lambda: machine.heartbeat() or script.poll() is not None)
        assert machine.heartbeat(), machine.report()
        keys, dataset = small_job(machine)
        machine.assign(store_plan(machine.bucket, tmp_path / "job", **keys)[0], dataset=dataset)
        progress = machine.wait_for()
    assert installed_pins(machine) == parse_pins(PINS.read_text())
    assert (progress.phase, progress.step, progress.retry) == ("failed", 0, True), machine.log()
    assert "TPU" in progress.error
    assert "'tensorflow-tpu': '2.19.1'" in machine.log()


def test_a_bare_cpu_machine_gets_its_pins_trains_never_stands_in_for_a_gpu_and_stops_cleanly(storage, tmp_path):
    machine = Machine(tmp_path)
    machine.bucket.write(layout.startup_status(NODE, 0), b"1")
    with machine.booted(endpoints="", tpu=sections.Machine(type="n2-standard-8").rented()) as script:
        until(lambda: machine.heartbeat() or script.poll() is not None)
        assert machine.heartbeat(), machine.report()
        assert not machine.bucket.exists(layout.startup_status(NODE, 0)), "an earlier boot's status must go"
        (keys, dataset), endings = small_job(machine), []
        for kind in "n2-standard-8", "g2-standard-4":
            plan, _ = store_plan(machine.bucket, tmp_path / kind, **keys, machine={"type": kind})
            machine.assign(plan, run=kind, dataset=dataset)
            endings.append(machine.wait_for())
        script.terminate()
        script.wait()
        assert not machine.processes()
    assert installed_pins(machine) == node_pins(device="CPU")
    assert (endings[0].phase, endings[0].step, endings[0].device) == ("finished", 5, "CPU"), machine.log()
    assert (endings[1].phase, endings[1].retry) == ("failed", True)
    assert "shows 1 x CPU, and a g2-standard-4 has 1 x GPU" in endings[1].error
    status, log = machine.report()
    assert status == "143"
    assert TOKEN not in log


def test_a_tpu_vm_asks_for_the_tpu_build_and_its_libtpu(storage, tmp_path):
    machine = Machine(tmp_path)
    machine.stub_environment('[ "$2" != sync ] || cp "${@: -1}" synced.txt')
    assert machine.boot_to_the_end()[0] == 0
    assert {"tensorflow-tpu", "libtpu"} <= parse_pins((machine.root / "synced.txt").read_text()).keys()


@pytest.mark.parametrize(("kind", "device"), [("n2-standard-8", "CPU"), ("g2-standard-4", "GPU")])
def test_an_instance_has_no_tpu_metadata_and_installs_what_its_device_needs(storage, tmp_path, kind, device):
    machine = Machine(tmp_path)
    machine.stub_environment()
    assert machine.boot_to_the_end(endpoints="", tpu=sections.Machine(type=kind).rented())[0] == 0
    pins = parse_pins((machine.root / "pins.txt").read_text())
    assert pins == node_pins(device=device)
    assert ("libtpu" in pins, "nvidia-cudnn-cu12" in pins, "jax" in pins) == (False, device == "GPU", True)


def test_a_node_installs_from_the_stacks_index_and_keeps_its_token_from_the_agent(storage, tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_FIND_LINKS", "")
    monkeypatch.setenv("UV_NO_CACHE", "1")
    machine, packed, pins = Machine(tmp_path), io.BytesIO(), {"uv": version("uv"), "mine": "1.0"}
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("tpuline/__init__.py", "")
        archive.writestr("tpuline/trainer/agent.py", "import os; print(os.environ)")
        archive.writestr("tpuline/requirements/tpu-vm.txt", "\n".join(pin_lines(pins)))
    with serve_private_index(installed_wheel("uv") | wheel("mine"), TOKEN) as index:
        machine.bucket.write(layout.DEPLOYMENT, json.dumps({"package_index": index}).encode())
        machine.boot_to_the_end(packed=packed.getvalue())
    status, log = machine.report()
    assert (status, installed_pins(machine)) == ("0", pins), log
    assert f"'UV_DEFAULT_INDEX': '{index}'" in log and TOKEN not in log


def test_a_node_that_cannot_tell_its_index_asks_no_other(storage, tmp_path):
    machine = Machine(tmp_path)
    machine.stub_environment("touch installed")
    machine.bucket.delete(layout.DEPLOYMENT)
    assert (machine.boot_to_the_end()[0], (machine.root / "installed").exists()) == (1, False)


def test_an_image_without_pip_gets_it_from_apt(storage, tmp_path):
    machine = Machine(tmp_path)
    machine.stub_environment()
    (machine.root / "installer").rename(machine.root / "fetched")
    pip = "[ -e has-pip ] && mv fetched installer; exit"
    machine.stub("bin/python3", f'if [ "$2" = pip ]; then {pip}; fi; exec {sys.executable} "$@"')
    machine.stub("bin/apt-get", '[[ "$*" != *python3-pip ]] || touch has-pip')
    assert machine.boot_to_the_end()[0] == 0


def test_an_installer_that_fails_once_is_tried_again(storage, tmp_path):
    machine = Machine(tmp_path)
    machine.stub_environment("[ -e tried ] || { touch tried; echo 'The lock is held.'; exit 2; }")
    machine.boot_to_the_end()
    status, log = machine.report()
    assert status == "0"
    assert "The lock is held." in log
    assert "[tpuline.trainer.agent]" in log


def test_an_installer_that_always_fails_leaves_its_status_and_words_in_the_bucket(storage, tmp_path):
    machine = Machine(tmp_path)
    machine.stub_environment("echo 'The lock is held.' >&2; exit 2")
    machine.boot_to_the_end()
    status, log = machine.report()
    assert status == "2"
    assert log.count("The lock is held.") == 3
    assert "tpuline.trainer.agent" not in log


def test_an_account_that_may_not_write_is_named_with_the_permission_before_anything_is_installed(storage, tmp_path):
    machine = Machine(tmp_path)
    machine.stub_environment("touch installed")
    storage.deny = lambda call: call.writes and call.key.startswith(layout.NODES)
    status, console = machine.boot_to_the_end(grant_seconds=1)
    assert status == 1
    assert f"{ACCOUNT} could not write to gs://bucket." in console
    assert "storage.objects.create" in console
    assert not (machine.root / "installed").exists()


def test_a_grant_that_is_slow_to_hold_does_not_end_the_boot(storage, tmp_path):
    machine = Machine(tmp_path)
    machine.stub_environment()
    refused = set()

    def refuse_once(call):
        slow = call.key.startswith(layout.NODES) if call.writes else call.key.endswith(".zip")
        first = slow and call.writes not in refused
        refused.update([call.writes] if slow else [])
        return first

    storage.deny = refuse_once
    assert machine.boot_to_the_end()[0] == 0
    assert refused == {True, False}


def test_a_declared_node_runs_the_script_in_the_bucket_once_it_may_read_it(storage, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    machine, refusals = Machine(tmp_path), iter([True])
    machine.stub_environment()
    storage.deny = lambda call: call.key.endswith(".sh") and not call.writes and next(refusals, False)
    assert machine.boot_to_the_end(declared=True)[0] == 0
    assert ("[tpuline.trainer.agent]" in machine.report()[1], list(refusals)) == (True, [])


def test_hugepages_are_turned_on_where_the_kernel_has_them(storage, tmp_path):
    machine = Machine(tmp_path)
    machine.stub_environment()
    machine.boot_to_the_end()
    assert machine.hugepages.read_text() == "always\n"
    machine.hugepages = tmp_path / "absent" / "enabled"
    assert machine.boot_to_the_end()[0] == 0


def test_a_host_of_a_slice_learns_its_place_and_its_peers(storage, tmp_path):
    machine = Machine(tmp_path)
    machine.stub_environment()
    machine.boot_to_the_end(worker=1, endpoints=f"{ONE_HOST},unknown:unknown:10.0.0.3")
    assert "[--worker][1][--hosts][10.0.0.2,10.0.0.3]" in machine.report(worker=1)[1]


@pytest.mark.parametrize("text", ["$(touch ran) `touch ran`", "a'; touch ran; '\"", "<b>é & * ${HOME} %s\\n #?"])
def test_shell_syntax_in_a_name_stays_text(storage, tmp_path, monkeypatch, text):
    monkeypatch.chdir(tmp_path)
    machine = Machine(tmp_path, f"gs://bucket/{text}", name=text)
    machine.stub_environment()
    machine.boot_to_the_end()
    assert f"[--bucket][gs://bucket/{text}][--node][{text}]" in machine.report()[1]
    assert not list(tmp_path.rglob("ran"))
