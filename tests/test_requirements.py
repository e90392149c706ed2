"""Who asks an index for what. Only a machine that loads libtpu may ask for that."""

import os
import re
import subprocess
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from support import ROOT, tpuline
from tpuline.components.bootstrap import requirements
from tpuline.job.documents.record import STEPS
from tpuline.trainer.packages.pins import parse_pins
from tpuline.trainer.packages.resolve import NODE, node_pins

PINS = ROOT / "requirements"
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
COMPILER = (PINS / "compiler.txt").read_text().strip()
BRINGS_LIBTPU = re.compile(r"libtpu|tensorflow.tpu|\[[^\]]*\b(tpu|compiler)\b", re.IGNORECASE)
ON_A_TPU = {"data": {"kind": "table"}, "model": {"recipe": "mlp"}}


def steps_that_ask_for_libtpu(job, pins=PINS):
    def files(step):
        return [Path(argument.removeprefix("--requirement=")) for argument in requirements(step, job, pins)[:-1]]

    return [step for step in STEPS if any("libtpu" in parse_pins(file.read_text()) for file in files(step))]


def test_only_the_extra_brings_libtpu():
    project = PYPROJECT["project"]
    lists = {"required": project["dependencies"], **project["optional-dependencies"], **PYPROJECT["dependency-groups"]}
    assert [name for name, lines in lists.items() if any(BRINGS_LIBTPU.search(str(line)) for line in lines)] == [
        "compiler"
    ]
    assert lists["compiler"] == [COMPILER]


def test_only_the_pins_of_the_compiler_and_of_tpu_nodes_hold_libtpu():
    holding = {file.name for file in PINS.rglob("*.txt") if BRINGS_LIBTPU.search(file.read_text())}
    assert holding == {"compiler.txt", "jax-vm.txt", "tpu-vm.txt"}


def test_a_jax_node_runs_the_very_libtpu_that_check_compiles_with():
    assert str(Requirement(COMPILER).specifier) == f"=={node_pins('jax')['libtpu']}"


@pytest.mark.parametrize(
    ("job", "steps"),
    [
        (ON_A_TPU, ["check"]),
        ({"data": {"kind": "chat"}, "model": {"pretrained": "hf://a/b"}}, ["check"]),
        ({"data": None, "script": {"run": "true"}}, ["check"]),
        (ON_A_TPU | {"machine": {"type": "n2-standard-8"}}, []),
    ],
    ids=["recipe", "pretrained", "script", "machine"],
)
def test_in_the_cloud_the_check_of_a_tpu_job_installs_the_compiler_and_no_other_step_does(job, steps):
    assert steps_that_ask_for_libtpu(job) == steps


def test_a_bundle_of_the_first_release_has_its_compiler_among_the_steps_pins(tmp_path):
    (tmp_path / "steps.txt").write_text("libtpu==0.0.42.1")
    assert "check" in steps_that_ask_for_libtpu(ON_A_TPU, tmp_path)


def test_the_first_pins_and_beams_agree_with_those_that_are_installed_beside_them():
    steps, first, beam, dev = (
        parse_pins((PINS / f"{name}.txt").read_text()) for name in ("steps", "bootstrap", "beam", "dev")
    )
    assert first.items() <= steps.items()
    assert steps | beam == beam | steps
    assert beam["apache-beam"] == dev["apache-beam"]


def test_a_bundle_of_the_first_release_still_gets_beam(tmp_path):
    assert requirements("convert", {"data": {"engine": "beam"}}, tmp_path)[-1].startswith("apache-beam[gcp]==")


def test_all_files_name_the_same_python_and_platform():
    names = "Makefile Dockerfile cloud/startup.sh components/declare.py requirements/tpu-vm.in"
    for text in ((ROOT / name).read_text() for name in names.split()):
        assert set(re.findall(r"python(?:-version)?[: ](3\.\d+)", text)) == {NODE[1]}
        assert set(re.findall(r"x86_64-manylinux\w+", text)) <= {NODE[3]}


@pytest.mark.slow
@pytest.mark.parametrize("given", ["UV_DEFAULT_INDEX", "PIP_INDEX_URL"])
def test_make_gives_pip_and_uv_the_same_index(given):
    index, shown = "https://me:a$b@packages.example/simple", 'shown: ; @echo "$$UV_DEFAULT_INDEX" "$$PIP_INDEX_URL"'
    variables = {"PATH": os.environ["PATH"], given: index}
    make = ["make", "--file=Makefile", "--file=-", "shown"]
    assert subprocess.check_output(make, input=shown, cwd=ROOT, env=variables, text=True).split() == [index, index]


def test_the_image_holds_the_compiler():
    assert "-r /tmp/compiler.txt" in (ROOT / "Dockerfile").read_text()
    assert "!requirements/compiler.txt" in (ROOT / ".dockerignore").read_text().split()


def test_no_test_looks_for_its_own_packages_with_an_index_switched_on():
    beside_an_index = re.compile(r"(?<!--no-index\\n)--find[-]links")
    assert [file.name for file in (ROOT / "tests").rglob("*.py") if beside_an_index.search(file.read_text())] == []


def test_the_version_is_printed_and_heads_the_changelog():
    version = PYPROJECT["project"]["version"]
    assert tpuline("--version").stdout == f"tpuline {version}\n"
    assert re.search(r"^## (\S+)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[1] == version
