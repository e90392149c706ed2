import subprocess
import sys

import pytest

from support.node import until
from support.runs import new_run, write_job
from tpuline.client.runs.resume import resumed
from tpuline.client.site import Site
from tpuline.components.outcome import conclude, run_step
from tpuline.components.perform import as_parameter, begin, open_run
from tpuline.job.documents.record import CANCELLED
from tpuline.job.errors import BadInput, TpulineError
from tpuline.pipelines.submit import reopen


@pytest.fixture
def run(tmp_path):
    return new_run(write_job(tmp_path), "model.options.units=64")


def parameters(run):
    return as_parameter(run.bucket.url), run.plan_digest


@pytest.mark.parametrize(("name", "execution"), [("", "{{$.pipeline_job_uuid}}"), ("{{workflow.uid}}", "a"), ("", "")])
def test_a_placeholder_that_the_backend_left_unfilled_is_refused(run, name, execution):
    with pytest.raises(BadInput, match="did not fill in"):
        open_run(*parameters(run), name, execution)


def test_each_firing_of_a_schedule_is_a_run_of_its_own(run):
    assert [begin(*parameters(run), "", execution).record().run for execution in ("41", "42")] == ["41", "42"]


def test_a_second_pipeline_with_the_same_id_is_refused_and_its_exit_handler_changes_nothing(run):
    before = begin(*parameters(run), run.id, "first").record()
    with pytest.raises(BadInput, match="already exists"):
        begin(*parameters(run), run.id, "second")
    conclude(open_run(*parameters(run), run.id, "second"))
    assert run.record() == before


def test_an_integer_option_reaches_the_steps_as_an_integer(run):
    assert repr(open_run(*parameters(run), run.id, "a").plan.job.model.options) == "{'units': 64}"


def test_a_successful_release_does_not_hide_a_failed_step(run):
    def convert(_):
        raise TpulineError("The disk is full.")

    def check(_):
        pytest.fail("A failed run takes no further step.")

    run_step(convert, run)
    run_step(check, run)
    conclude(run)
    record = run.record()
    assert (record.status, record.failure.message) == ("failed", "The disk is full.")
    assert {name: step.status for name, step in record.steps.items()} == {"convert": "failed", "release": "succeeded"}


def test_a_step_that_died_with_no_word_fails_the_run(run):
    conclude(run)
    assert (run.record().status, run.record().failure.step) == ("failed", "convert")


def test_a_cancelled_step_that_ends_late_cannot_fail_the_resumed_run(run):
    old = begin(*parameters(run), run.id, "old")
    reopen(run.bucket, run.id, run.plan_digest)
    conclude(old)
    record = begin(*parameters(run), run.id, "new").record()
    assert (record.status, record.execution, record.ended) == ("running", "new", None)


@pytest.mark.parametrize("override", ["data.window=4", "train.epochs=9", "name=other"])
def test_a_resumed_run_refuses_a_change_that_its_checkpoints_do_not_allow(run, override):
    conclude(run)
    with pytest.raises(BadInput, match=f"--set {override.partition('=')[0].partition('.')[0]}: a resumed run"):
        resumed(Site(), run.id, None, [override], None)
    assert resumed(Site(), run.id, None, ["budget.usd=5"], None)[0].status == "running"


WAITING_STEP = """
import pathlib, sys, time
from tpuline.components.perform import begin, perform

def convert(run):
    try:
        pathlib.Path("waiting").touch()
        time.sleep(600)
    finally:
        pathlib.Path("cleaning").touch()
        time.sleep(1)
        pathlib.Path("clean").touch()

perform(convert, begin(*sys.argv[1:], "execution"))
"""


def test_a_step_sees_a_cancel_in_the_record_and_a_later_signal_spares_its_clean_up(run, tmp_path):
    with subprocess.Popen([sys.executable, "-c", WAITING_STEP, *parameters(run), run.id], cwd=tmp_path) as step:
        try:
            until((tmp_path / "waiting").exists)
            run.update(lambda record: record.fail_if_unfinished(CANCELLED))
            until((tmp_path / "cleaning").exists)
        finally:
            step.terminate()
    assert (step.returncode, (tmp_path / "clean").exists()) == (1, True)


def test_a_signal_with_no_cancel_leaves_the_run_open_for_the_step_to_start_again(run, tmp_path):
    """As when Vertex AI moves a step to another machine, for maintenance."""
    with subprocess.Popen([sys.executable, "-c", WAITING_STEP, *parameters(run), run.id], cwd=tmp_path) as step:
        try:
            until((tmp_path / "waiting").exists)
        finally:
            step.terminate()
    assert (step.returncode, (tmp_path / "clean").exists(), run.record().status) == (143, True, "running")

    def convert(_):
        return "done"

    assert run_step(convert, begin(*parameters(run), run.id, "execution")).steps["convert"].status == "succeeded"
