"""The path that libtpu takes, with the CPU's devices in the place of a TPU's."""

import sys
from pathlib import Path

import pytest
from keras import layers

import tpuline
from support import zoo
from tpuline.components.check.memory import compiler

NAME = "libtpu 0.0.0"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """An install whose library is an empty file."""
    folder = tmp_path_factory.mktemp("installed")
    (package := folder / "libtpu").mkdir()
    (package / "empty.so").touch()
    (package / "__init__.py").write_text(f"def get_library_path():\n    return {str(package / 'empty.so')!r}\n")
    (folder / "libtpu-0.0.0.dist-info").mkdir()
    (folder / "libtpu-0.0.0.dist-info/METADATA").write_text("Name: libtpu\nVersion: 0.0.0\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        patch.delitem(sys.modules, "libtpu", raising=False)
        patch.setenv("PYTHONPATH", f"{folder}:{Path(zoo.__file__).parents[1]}")
        patch.setattr(compiler, "_idle", [])
        yield
        compiler._idle.pop().close()


@pytest.fixture
def check(installed, monkeypatch):
    def check(batch, **sources):
        for name, function in sources.items():
            monkeypatch.setattr(compiler, name, f"support.compilers:{function}")
        return tpuline.check(zoo.chain((128,), layers.Dense(128, "relu"), layers.Dense(128)), batch_size=batch)

    return check


def about_the_check(verdict):
    return [warning.why for warning in verdict.warnings if warning.where == "the check"]


def test_a_compilers_count_is_not_called_an_estimate(check):
    verdict = check(8, DESCRIBED="cramped")
    assert (verdict.ok, verdict.compiler, verdict.estimated, verdict.hbm_limit) == (True, NAME, False, 2**20)
    assert verdict.summary.startswith("compiles for v5litepod-1")
    assert "estimate" not in str(verdict)
    assert "newer than the node's" in str(verdict)


def test_a_compilers_count_refuses_and_the_batch_that_it_names_passes_with_a_warning(check):
    refused = check(2048, DESCRIBED="cramped")
    (problem,) = refused.problems
    assert (refused.ok, problem.too_large) == (False, True)
    assert problem.fix.startswith(f"It fits if you set the batch size to {refused.largest_batch} or less")
    assert refused.tensors[0].shape == f"f32[{refused.largest_batch}, 128]"

    tight = check(refused.largest_batch)
    assert tight.ok
    assert any("unable to load" in warning.why for warning in tight.warnings)
    assert not check(refused.largest_batch + 1).ok


def test_a_program_that_the_compiler_calls_invalid_is_refused_with_its_words(check):
    (problem,) = check(8, DESCRIBED="refusing").problems
    assert problem.why.startswith("The compiler refuses it: INVALID_ARGUMENT")


@pytest.mark.parametrize(
    ("sources", "words"),
    [({}, "empty.so"), ({"DESCRIBED": "aborting"}, "Check failed: tiles")],
    ids=["broken", "abort"],
)
def test_a_compiler_that_fails_is_no_verdict_and_the_estimate_takes_its_place(check, sources, words):
    verdict = check(8, **sources)
    assert (verdict.ok, verdict.compiler, verdict.estimated, verdict.crashed) == (True, None, True, True)
    assert verdict.hbm_bytes > verdict.state_bytes
    (why,) = about_the_check(verdict)
    assert all(part in why for part in (NAME, "used an estimate instead", words))


@pytest.mark.parametrize("failing", ["refusing", pytest.param("aborting", marks=pytest.mark.slow)])
def test_when_both_compilers_fail_the_state_is_still_counted(check, failing):
    verdict = check(8, DESCRIBED="aborting", STAND_INS=failing)
    assert (verdict.ok, verdict.hbm_bytes) == (True, None)
    assert verdict.state_bytes == pytest.approx(4 * (2 * 129 * 128 + 2 * 8 * 128), abs=16)
    assert len(about_the_check(verdict)) == 2
    assert verdict.summary.endswith("its memory is not known")
