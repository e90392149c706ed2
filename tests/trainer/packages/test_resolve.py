"""Requirements, resolved by the real uv against the package index."""

import socket

import pytest

from support.node import store_plan
from support.wheels import wheel
from tpuline.cloud.folder import FolderBucket
from tpuline.components.check.step import check_requirements
from tpuline.job.errors import BadInput, TpulineError
from tpuline.trainer.packages.resolve import lock_of, node_pins

SCRIPT = {"script": {"run": "true", "requirements": "requirements.txt"}}
MODEL = {
    "data": {"kind": "table", "source": "rows.csv", "target": "y"},
    "model": {"build": "model.py:build", "requirements": "requirements.txt"},
}
WHEELS = wheel("addon", requires=["tensorflow>=2.16"]) | wheel("oldaddon", requires=["tensorflow<2.16"])
NO_INDEX = "--no-index\n--find-links wheels\n"


@pytest.fixture
def check(tmp_path):
    def checked(requirements, sections=SCRIPT, **files):
        bucket = FolderBucket(tmp_path / "bucket")
        files = WHEELS | files | {"requirements.txt": requirements}
        _, plan = store_plan(bucket, tmp_path / "job", files, **sections)
        check_requirements(bucket, plan)
        return lock_of(bucket, plan)

    return checked


@pytest.mark.libtpu
@pytest.mark.parametrize("line", ["tensorflow", "TensorFlow >= 2.12  # any", "--find-links wheels\naddon"])
def test_a_scripts_plain_tensorflow_becomes_the_tpu_build(check, line):
    lock = check(line)
    assert (lock.added, lock.left_out) == (["tensorflow-tpu"], ["tensorflow"])
    assert lock.pins["tensorflow-tpu"] == "2.19.1"
    assert lock.pins["libtpu"] == "0.0.10"


@pytest.mark.libtpu
@pytest.mark.parametrize(("line", "libtpu"), [("tensorflow-tpu", "0.0.10"), ("tensorflow-tpu==2.20.0", "0.0.14")])
def test_a_tpu_build_gets_a_library_with_which_it_imports(check, line, libtpu):
    assert check(line).pins["libtpu"] == libtpu


@pytest.mark.parametrize("sections", [pytest.param(SCRIPT, marks=pytest.mark.libtpu), MODEL], ids=["script", "model"])
@pytest.mark.parametrize("line", ["tensorflow==2.20.0", "tensorflow-cpu", "--find-links wheels\noldaddon"])
def test_requirements_that_replace_the_tpus_tensorflow_are_refused(check, line, sections):
    with pytest.raises(BadInput, match=r"requirements\.txt .* the (TPU|node)'s TensorFlow"):
        check(line, sections)


def test_a_model_cannot_change_a_package_that_the_trainer_uses(check):
    with pytest.raises(BadInput, match=f"keras=={node_pins()['keras']}"):
        check("keras<3.10", MODEL)


def test_a_model_may_name_what_the_node_has(check):
    assert check("tensorflow\nkeras\nnumpy", MODEL).pins.items() <= node_pins().items()


@pytest.mark.libtpu
def test_plain_jax_gets_the_tpu_library(check):
    assert "libtpu" in check("jax").pins


@pytest.mark.libtpu
def test_tensorflow_beside_jax_for_tpu_is_left_to_read_data(check):
    pins = check("jax[tpu]\ntensorflow-cpu").pins
    assert {"libtpu", "tensorflow-cpu"} <= pins.keys()
    assert "tensorflow-tpu" not in pins


@pytest.mark.parametrize(
    ("line", "named"), [("absent-package", "absent-package"), ("addon===", "requirements.txt"), ("-r gone.txt", "gone")]
)
def test_requirements_that_cannot_be_resolved_name_the_cause(check, line, named):
    with pytest.raises(BadInput, match=f"(?s)cannot be resolved.*{named}"):
        check(NO_INDEX + line)


def test_requirements_are_resolved_for_the_nodes_platform(check):
    lines = "mine; sys_platform == 'linux' and python_version == '3.11'\nabsent; sys_platform == 'darwin'"
    assert check(NO_INDEX + lines, **wheel("mine")).pins == {"mine": "1.0"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_resolves_like_a_clean_one(check, encoding):
    text = (NO_INDEX + "mine\n").replace("\n", "\r\n").encode(encoding)
    assert check(text, **wheel("mine")).pins == {"mine": "1.0"}


def test_an_index_that_cannot_be_reached_is_not_the_users_fault(check, monkeypatch):
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(TpulineError, match="none could be reached") as raised:
            check(f"--index-url http://127.0.0.1:{silent.getsockname()[1]}\nmine")
    assert raised.value.exit_status == 1


@pytest.mark.libtpu
def test_a_tensorflow_script_is_refused_a_slice_of_several_hosts(check):
    with pytest.raises(BadInput, match="v4-16 has 2 hosts"):
        check("tensorflow", SCRIPT | {"tpu": {"type": "v4-16"}})


def test_plain_pytorch_xla_gets_the_tpu_library(check):
    files = wheel("torch_xla", requires=["libtpu; extra == 'tpu'"], extras=["tpu"]) | wheel("libtpu")
    assert check(NO_INDEX + "torch_xla", **files).pins.keys() == {"torch-xla", "libtpu"}


@pytest.mark.parametrize(("kind", "added"), [("n2-standard-8", []), ("g2-standard-4", ["jax[cuda12]"])])
def test_on_a_machine_a_scripts_framework_gets_that_devices_libraries(check, kind, added):
    lock = check("jax", SCRIPT | {"machine": {"type": kind}})
    assert (lock.added, "libtpu" in lock.pins, "jax-cuda12-plugin" in lock.pins) == (added, False, bool(added))
