import importlib.metadata
import subprocess
import sys

import pytest

from support.node import running_node, store_plan
from support.wheels import ONLY_WHEELS, serve_index, wheel
from tpuline.cloud.storage.folder import FolderBucket
from tpuline.job.script import Lock
from tpuline.trainer.packages.install import node_environment, stand_in_environment

VERSIONS = wheel("mine", "1.0") | wheel("mine", "2.0")
MINE = "./wheels/mine-1.0-py3-none-any.whl"


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv(
        "UV_CACHE_DIR", subprocess.check_output([sys.executable, "-m", "uv", "cache", "dir"]).decode().strip()
    )
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def test_a_script_has_its_requirements_and_no_more_in_the_versions_installed_here(tmp_path):
    source = """
import importlib.util, mine, pygments
print(mine.VERSION, importlib.util.find_spec("pydantic"), pygments.__version__)
"""
    files = wheel("mine") | {"r.txt": f"{MINE}\npygments", "main.py": source}
    with running_node(tmp_path) as node:
        node.assign_script("python main.py && command -v pygmentize", files, requirements="r.txt")
        assert node.wait_for().phase == "finished", node.log()
    assert f"1.0 None {importlib.metadata.version('pygments')}\n{tmp_path / 'cache'}" in node.log()


def test_a_node_installs_the_versions_that_were_checked_though_newer_ones_exist(tmp_path):
    files = VERSIONS | wheel("plain") | wheel("special") | {"r.txt": f"{ONLY_WHEELS}mine\nplain"}
    store_plan(FolderBucket(tmp_path / "bucket"), tmp_path / "job", files, script={"run": "true"})
    lock = Lock(file="r.txt", pins={"mine": "1.0"}, added=["special"], left_out=["plain"])
    environment = node_environment(tmp_path / "job", lock)
    installed = {path.name for path in environment.glob("lib/*/site-packages/*.dist-info")}
    assert installed == {"mine-1.0.dist-info", "special-1.0.dist-info"}


def test_a_models_code_and_requirements_are_importable_whatever_their_names(tmp_path):
    files = wheel("mine", requires=["numpy"]) | {"r.txt": MINE, "job.py": "NAME = 'my job'"}
    files["trainer/__init__.py"] = "from job import NAME"
    data = {"kind": "table", "source": "rows.csv", "target": "y"}
    model = {"build": "model.py:build", "requirements": "r.txt"}
    _, plan = store_plan(FolderBucket(tmp_path / "bucket"), tmp_path / "job", files, data=data, model=model)
    source = """
import sys
from tpuline.cloud.storage.opening import open_bucket
from tpuline.job.documents.plan import Plan
from tpuline.trainer.code import open_code
open_code(open_bucket(sys.argv[1]), Plan.model_validate_json(sys.argv[2]))
import mine, numpy, trainer
print(mine.VERSION, trainer.NAME, numpy.__file__.startswith(sys.prefix))
"""
    command = [sys.executable, "-c", source, tmp_path / "bucket", plan.model_dump_json()]
    assert subprocess.check_output(command, text=True) == "1.0 my job True\n"


@pytest.mark.slow
def test_an_edit_to_the_code_installs_again_only_where_the_requirements_point_into_it(tmp_path):
    def environments(requirements):
        found = set()
        for edit in ("first", "second"):
            files = wheel("mine") | {"r.txt": requirements}
            store_plan(FolderBucket(tmp_path / "bucket"), tmp_path / edit, files, script={"run": "true"})
            found.add(stand_in_environment(tmp_path / edit, Lock(file="r.txt", pins={})))
        return len(found)

    assert environments("# Plain names.\npackaging >= 24.0") == 1
    assert environments(f"{ONLY_WHEELS}mine") == 2


def test_an_editable_package_of_the_jobs_own_is_found_by_a_later_node(tmp_path):
    project = '[project]\nname = "mine"\nversion = "1.0"\n[build-system]\nrequires = ["uv_build"]\n'
    files = {"pyproject.toml": project + 'build-backend = "uv_build"', "src/mine/__init__.py": "", "r.txt": "-e ."}
    for name in ("first", "second"):
        with running_node(tmp_path / name) as node:
            node.assign_script("python -c 'import mine'", files, requirements="r.txt")
            assert node.wait_for().phase == "finished", node.log()


def test_a_package_that_will_not_install_fails_the_work_for_good(tmp_path):
    files = wheel("mine") | {"r.txt": f"{ONLY_WHEELS}mine==1.0 --hash=sha256:{'0' * 64}"}
    with running_node(tmp_path) as node:
        node.assign_script("true", files, requirements="r.txt")
        progress = node.wait_for()
    assert (progress.phase, progress.retry) == ("failed", False)
    assert "r.txt could not be installed" in progress.error


def test_a_package_that_the_index_refuses_is_named_and_costs_no_second_node(tmp_path):
    with serve_index(wheel("mine"), {"/wheels/mine": 403}) as (index, _), running_node(tmp_path) as node:
        node.assign_script("true", {"r.txt": f"{index}mine"}, requirements="r.txt")
        progress = node.wait_for()
    assert (progress.phase, progress.retry) == ("failed", False)
    assert "The package index refused mine (403 Forbidden)" in progress.error
