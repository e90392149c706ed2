"""tpuline as others get it: from a wheel and from a git URL, on the newest and the oldest Python that it allows."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

from support import ROOT
from support.runs import write_files

pytestmark = pytest.mark.slow

OLDEST, NEWEST = "3.11", "3.13"
UV = Path(sys.executable).with_name("uv")
NOT_INSTALLED = (".ci/", "benchmarks/", "docs/", "tests/")
STRAYS = [
    "scratch.py",
    "mine/__init__.py",
    "demo/job.yaml",
    "cli/scratch.py",
    "cli/__pycache__/main.cpython-311.pyc",
    "examples/temperature/seattle-weather.csv",
    "examples/temperature/.tpuline/site.json",
    "requirements/mine.txt",
    "build/lib/tpuline/cloud/moved_since.py",
]


@pytest.fixture
def shell(tmp_path, monkeypatch):
    """Runs commands outside the checkout."""

    def shell(*command):
        done = subprocess.run(list(map(str, command)), cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    monkeypatch.setenv("UV_SYSTEM_CERTS", "1")
    return shell


@pytest.fixture
def clone(tmp_path, shell):
    """A repository in which the checkout's files are committed, as they are at this moment."""
    clone = tmp_path / "clone"
    names = shell("git", "-C", ROOT, "ls-files", "--cached", "--others", "--exclude-standard").splitlines()
    for name in names:
        if (ROOT / name).exists():
            (clone / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, clone / name)
    for arguments in (["init"], ["add", "."], ["commit", "--message", "All"]):
        shell("git", "-C", clone, "-c", "user.name=test", "-c", "user.email=test@example.invalid", *arguments)
    return clone


@pytest.mark.parametrize("only", [["--wheel"], []], ids=["from the checkout", "from a source archive"])
def test_the_wheel_holds_exactly_the_tracked_source(tmp_path, shell, clone, only):
    tracked = shell("git", "-C", clone, "ls-files").splitlines()
    source = [name for name in tracked if "/" in name and not name.startswith(NOT_INSTALLED)]
    write_files(clone, dict.fromkeys(STRAYS, ""))

    shell(UV, "build", *only, "--out-dir", "dist", clone)

    [wheel] = tmp_path.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == {f"tpuline/{name}" for name in ("__init__.py", "__main__.py", "py.typed", *source)}


def test_the_first_example_runs_without_the_compiler_on_the_newest_python_and_is_unchanged_on_the_oldest(
    tmp_path, monkeypatch, shell, clone
):
    allowed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["requires-python"]
    assert allowed == f">={OLDEST},<3.{int(NEWEST[2:]) + 1}", "Change the versions here and in .ci/tools."
    monkeypatch.setenv("PATH", f"{ROOT}/.venv/tools/python{NEWEST}/bin", prepend=os.pathsep)

    def install(python, package):
        """With no pins, into a new environment, which is then the active one."""
        shell(UV, "venv", "--seed", "--python", python, environment := tmp_path / f"on-{python}")
        monkeypatch.setenv("VIRTUAL_ENV", str(environment))
        monkeypatch.setenv("PATH", str(environment / "bin"), prepend=os.pathsep)
        shell(UV, "pip", "install", package)
        assert not re.search("vega|libtpu", shell(UV, "pip", "list"))
        return environment

    def run_the_example(folder):
        shell("tpuline", "init", "temperature", folder)
        assert "drizzle" in (tmp_path / folder / "seattle-weather.csv").read_text()
        return json.loads(shell("tpuline", "run", f"{folder}/job.yaml", "--set", "train.epochs=2", "--json"))

    shell(UV, "build", "--wheel", "--out-dir", "dist", clone)
    environment = install(NEWEST, *tmp_path.glob("dist/*.whl"))
    first = run_the_example("d")
    assert (first["status"], first["nodes_left"]) == ("succeeded", 0)
    [warning] = [warning for warning in first["warnings"] if "not proved" in warning]
    assert f"{environment}/bin/python" in warning
    assert "pip install 'tpuline[compiler]'" in warning
    assert len(json.loads(shell("tpuline", "predict", "temperature", "d/seattle-weather.csv", "--json"))["predictions"])
    assert shell("python", "-c", "import importlib.util as u; print(u.find_spec('trainer'))") == "None\n"

    install(OLDEST, f"git+{clone.as_uri()}")
    # A run is unchanged only if tpuline's own code is the same, byte for byte.
    assert run_the_example("e")["status"] == "unchanged"
