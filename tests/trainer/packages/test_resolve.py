"""Requirements, resolved by the real uv."""

import os
import socket
import subprocess
import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec

import pytest

from support import is_marked
from support.node import store_plan
from support.runs import write_files
from support.wheels import ONLY_WHEELS, serve_index, wheel, without_mirrors
from tpuline.cloud.storage.folder import FolderBucket
from tpuline.components.check.step import check_requirements
from tpuline.job.errors import BadInput, TpulineError
from tpuline.trainer.packages.install import node_environment, stand_in_environment
from tpuline.trainer.packages.resolve import lock_of, node_pins

SCRIPT = {"script": {"run": "true", "requirements": "requirements.txt"}}
MODEL = {
    "data": {"kind": "table", "source": "rows.csv", "target": "y"},
    "model": {"build": "model.py:build", "requirements": "requirements.txt"},
}
ON_CPU = {"machine": {"type": "n2-standard-8"}}
WHEELS = wheel("addon", requires=["tensorflow>=2.16"]) | wheel("oldaddon", requires=["tensorflow<2.16"])
ADDON, OLD_ADDON = (f"./{file}" for file in WHEELS)
FRAMEWORKS = (
    wheel("jax", requires=["libtpu==0.0.42; extra == 'tpu'"], extras=["tpu"])
    | wheel("jax", "0.4", requires=["libtpu-nightly; extra == 'tpu'"], extras=["tpu"])
    | wheel("torch_xla", requires=["libtpu==0.0.17; extra == 'tpu'"], extras=["tpu"])
    | wheel("trainers", requires=["jax[tpu]"])
    | wheel("tensorflow", "2.19.1")
    | wheel("tensorflow_cpu")
    | wheel("tensorflow_tpu", "2.19.1", requires=["libtpu==0.0.10"])
    | wheel("tensorflow_tpu", "2.20.0", requires=["libtpu>=0.0.14"])
    | wheel("libtpu", "0.0.10")
    | wheel("libtpu", "0.0.14")
    | wheel("libtpu", "0.0.17")
    | wheel("libtpu", "0.0.42")
)
"""Empty packages, which depend on one another as the real ones do."""
LIBTPU_FOR = {
    "jax": "0.0.42",
    "jax[tpu]\ntensorflow-cpu": "0.0.42",
    "trainers\ntensorflow": "0.0.42",
    "jax\nlibtpu==0.0.17\ntensorflow-cpu": "0.0.17",
    "torch_xla": "0.0.17",
    "tensorflow": "0.0.10",
    "tensorflow-tpu": "0.0.10",
    "tensorflow-tpu==2.20.0": "0.0.14",
    "tensorflow-tpu==2.20.0\nlibtpu==0.0.17": "0.0.17",
}


@pytest.fixture
def check(tmp_path, monkeypatch):
    if not is_marked("libtpu"):
        monkeypatch.setitem(sys.modules, "libtpu", None)

    def checked(requirements, sections=SCRIPT, **files):
        bucket = FolderBucket(tmp_path / "bucket")
        files = WHEELS | files | {"requirements.txt": requirements}
        _, plan = store_plan(bucket, tmp_path / "job", files, **sections)
        check_requirements(bucket, plan)
        return lock_of(bucket, plan)

    return checked


@pytest.fixture
def empty_caches(tmp_path, monkeypatch):
    """No other test may find these empty packages."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))


@pytest.mark.parametrize("line", ["tensorflow", "TensorFlow >= 2.12  # any", ADDON])
def test_a_scripts_plain_tensorflow_becomes_the_tpu_build(check, line):
    lock = check(line)
    assert (lock.added, lock.left_out) == (["tensorflow-tpu"], ["tensorflow"])
    assert lock.pins["tensorflow-tpu"] == "2.19.1"
    assert lock.pins["keras"] == node_pins()["keras"]


@pytest.mark.parametrize("compiler", [False, True], ids=["without", "with"])
@pytest.mark.parametrize(("lines", "libtpu"), LIBTPU_FOR.items())
def test_a_node_gets_its_frameworks_libtpu_with_or_without_the_compiler_here(
    check, empty_caches, tmp_path, monkeypatch, lines, libtpu, compiler
):
    if compiler:
        monkeypatch.setitem(sys.modules, "libtpu", module_from_spec(ModuleSpec("libtpu", None)))

    lock = check(ONLY_WHEELS + lines, **FRAMEWORKS)

    installed = {path.stem for path in node_environment(tmp_path / "job", lock).glob("lib/*/*/*.dist-info")}
    assert f"libtpu-{libtpu}" in installed
    assert any(name.startswith("tensorflow_tpu") for name in installed) == lines.startswith("tensorflow")
    assert not {"tensorflow-2.19.1", "tensorflow_tpu-2.19.1"} <= installed
    if compiler:
        assert lock.pins["libtpu"] == libtpu


@pytest.mark.parametrize("lines", ["jax", "jax[tpu]==0.4", "trainers", "jax\nlibtpu", "torch_xla", "tensorflow"])
def test_a_local_run_asks_no_index_for_libtpu(check, empty_caches, tmp_path, lines):
    with serve_index(FRAMEWORKS, {"/simple/libtpu": 403}) as (index, asked):
        stand_in_environment(tmp_path / "job", check(index + lines))
    assert asked
    assert [path for path in asked if "libtpu" in path or "tensorflow-tpu" in path] == []


@pytest.mark.parametrize("sections", [MODEL, MODEL | ON_CPU, SCRIPT | ON_CPU], ids=["model", "cpu model", "cpu script"])
def test_a_models_packages_and_a_machine_without_a_tpu_do_without_libtpu(check, empty_caches, tmp_path, sections):
    with serve_index(FRAMEWORKS, {"/simple/libtpu": 403}) as (index, asked):
        environment = node_environment(tmp_path / "job", check(f"{index}torch_xla[tpu]", sections))
    assert [path.stem for path in environment.glob("lib/*/*/*.dist-info")] == ["torch_xla-1.0"]
    assert [path for path in asked if "libtpu" in path] == []


@pytest.mark.libtpu
@pytest.mark.parametrize(
    ("line", "libtpu"), [("tensorflow", "0.0.10"), ("tensorflow-tpu==2.20.0", "0.0.14"), ("jax==0.10.2", "0.0.42")]
)
def test_with_the_compiler_a_real_frameworks_libtpu_is_pinned(check, line, libtpu):
    assert check(line).pins["libtpu"].startswith(libtpu)


@pytest.mark.parametrize("sections", [SCRIPT, MODEL], ids=["script", "model"])
@pytest.mark.parametrize("line", ["tensorflow==2.20.0", "tensorflow-cpu", OLD_ADDON])
def test_requirements_that_replace_the_tpus_tensorflow_are_refused(check, line, sections):
    with pytest.raises(BadInput, match=r"requirements\.txt .* the (TPU|node)'s TensorFlow"):
        check(line, sections)


def test_a_model_cannot_change_a_package_that_the_trainer_uses(check):
    with pytest.raises(BadInput, match=f"keras=={node_pins()['keras']}"):
        check("keras<3.10", MODEL)


def test_a_model_may_name_what_the_node_has(check):
    assert check("tensorflow\nkeras\nnumpy", MODEL).pins.items() <= node_pins().items()


def test_plain_jax_gets_its_tpu_extra(check):
    lock = check("jax")
    assert (lock.added, lock.left_out) == (["jax[tpu]"], [])
    assert {"jax", "requests"} <= lock.pins.keys()


def test_tensorflow_beside_jax_for_tpu_is_left_to_read_data(check):
    lock = check("jax[tpu]\ntensorflow-cpu")
    assert (lock.added, lock.left_out) == ([], [])
    assert {"jax", "tensorflow-cpu"} <= lock.pins.keys()
    assert "tensorflow-tpu" not in lock.pins


@pytest.mark.parametrize(
    ("line", "named"), [("absent-package", "absent-package"), ("addon===", "requirements.txt"), ("-r gone.txt", "gone")]
)
def test_requirements_that_cannot_be_resolved_name_the_cause(check, line, named):
    with pytest.raises(BadInput, match=f"(?s)cannot be resolved.*{named}"):
        check(ONLY_WHEELS + line)


def test_requirements_are_resolved_for_the_nodes_platform(check):
    lines = "mine; sys_platform == 'linux' and python_version == '3.11'\nabsent; sys_platform == 'darwin'"
    assert check(ONLY_WHEELS + lines, **wheel("mine")).pins == {"mine": "1.0"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_resolves_like_a_clean_one(check, encoding):
    text = (ONLY_WHEELS + "mine\n").replace("\n", "\r\n").encode(encoding)
    assert check(text, **wheel("mine")).pins == {"mine": "1.0"}


def test_an_index_that_cannot_be_reached_is_not_the_users_fault(check, monkeypatch):
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    with socket.socket() as silent, without_mirrors():
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(TpulineError, match="none could be reached") as raised:
            check(f"--index-url http://127.0.0.1:{silent.getsockname()[1]}\nmine")
    assert raised.value.exit_status == 1


@pytest.mark.parametrize(
    "line", ["shut-out", "shut-out==1.0; os_name == 'posix'", "shut-out[x]>=1,<3", "shut-out<3", "top"]
)
@pytest.mark.parametrize(
    ("path", "status"), [("/simple/shut", 401), ("/simple/shut", 403), ("/simple/shut", 451), ("/wheels/shut", 403)]
)
def test_an_index_that_refuses_a_package_is_reported_as_that_with_its_name(check, empty_caches, line, path, status):
    files = wheel("shut_out") | wheel("top", requires=["shut-out>=1"])
    with serve_index(files, {path: status}) as (index, _), pytest.raises(TpulineError) as raised:
        check(index + line)
    assert str(raised.value).startswith(f"The package index refused shut-out ({status} ")
    assert raised.value.exit_status == 1


def test_a_later_run_keeps_the_versions_of_the_first(check, empty_caches):
    with serve_index(files := wheel("mine"), {}) as (index, _):
        first = check(f"{index}mine")
        files |= wheel("mine", "2.0")
        assert check(f"{index}mine").pins == first.pins == {"mine": "1.0"}
        assert check(f"{index}mine>=1").pins == {"mine": "2.0"}


def test_a_made_up_package_is_never_sought_in_the_developers_mirror(check, empty_caches):
    with serve_index(wheel("mine", "4.0"), {}) as (mirror, asked):
        os.environ["UV_DEFAULT_INDEX"] = mirror.split()[1]  # Until that index closes.
        with serve_index(wheel("mine"), {}) as (index, _):
            assert check(f"{index}mine").pins == {"mine": "1.0"}
    assert asked == []


@pytest.mark.slow  # It drives git.
def test_a_package_from_git_is_installed_at_the_commit_that_was_checked(check, tmp_path, monkeypatch):
    project = '[project]\nname = "mine"\nversion = "1.0"\n[build-system]\nrequires = ["uv_build"]\n'
    git = ["git", "-C", tmp_path / "mine", "-c", "user.name=Ada", "-c", "user.email=ada@example.com"]

    def commit(source):
        files = {"pyproject.toml": project + 'build-backend = "uv_build"', "src/mine/__init__.py": source}
        write_files(tmp_path / "mine", files)
        for command in "init", "add .", "commit --message=Edit":
            subprocess.run([*git, *command.split()], check=True, capture_output=True)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    commit("checked")
    lock = check(f"{ONLY_WHEELS}mine @ git+{(tmp_path / 'mine').as_uri()}")
    commit("later")
    for environment in node_environment, stand_in_environment:
        [module] = environment(tmp_path / "job", lock).glob("lib/*/*/mine/__init__.py")
        assert module.read_text() == "checked"


def test_a_name_that_the_index_does_not_know_is_still_the_files_fault(check, empty_caches):
    with serve_index({}, {}) as (index, _), pytest.raises(BadInput, match=r"(?s)cannot be resolved.*mistyped"):
        check(f"{index}mistyped")


def test_a_tensorflow_script_is_refused_a_slice_of_several_hosts(check):
    with pytest.raises(BadInput, match="v4-16 has 2 hosts"):
        check("tensorflow", SCRIPT | {"tpu": {"type": "v4-16"}})


@pytest.mark.parametrize(("kind", "added"), [("n2-standard-8", []), ("g2-standard-4", ["jax[cuda12]"])])
def test_on_a_machine_a_scripts_framework_gets_that_devices_libraries(check, kind, added):
    lock = check("jax", SCRIPT | {"machine": {"type": kind}})
    assert (lock.added, "libtpu" in lock.pins, "jax-cuda12-plugin" in lock.pins) == (added, False, bool(added))
