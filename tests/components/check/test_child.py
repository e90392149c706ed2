import subprocess
import sys

import psutil
import pytest

from support.metadata import TOKEN, serve_metadata
from tpuline.components.check.child import Child, Crash
from tpuline.job.errors import BadInput


def test_it_answers_each_question_and_hands_on_an_error_of_tpulines():
    with Child.spawn("tpuline.cloud.catalog.accelerators:accelerator", {}) as child:
        child.ask("v9")
        with pytest.raises(BadInput, match="no TPU type 'v9'"):
            child.answer()
        child.ask("v3-8")
        assert child.answer().replicas == 8
    assert not child.is_alive()


def test_an_abort_is_raised_with_its_stack():
    with Child.spawn("os:abort", {}) as child:
        child.ask()
        with pytest.raises(Crash, match="Fatal Python error: Aborted"):
            child.answer()


def test_it_is_kept_off_the_metadata_address_whatever_its_parent_has_set(monkeypatch):
    monkeypatch.delenv("TPU_SKIP_MDS_QUERY")
    with Child.spawn("os:getenv", {}) as child:
        child.ask("TPU_SKIP_MDS_QUERY")
        assert child.answer() == "1"


def test_a_busy_child_ends_when_its_parent_is_killed():
    program = """
from tpuline.components.check.child import Child
child = Child.spawn("time:sleep", {})
child.ask(0), child.answer(), child.ask(3600), print(flush=True), child.answer()
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        (child,) = psutil.Process(parent.pid).children()
        parent.kill()
    gone, alive = psutil.wait_procs([child], timeout=10)
    assert gone or alive[0].status() == psutil.STATUS_ZOMBIE


def test_it_can_sign_in_as_the_machine_that_its_step_runs_on(tmp_path, monkeypatch):
    """It opens the run's bucket for itself."""
    with serve_metadata() as address:
        for name, value in {
            "GCE_METADATA_HOST": address,
            "GCE_METADATA_IP": address,
            "CLOUDSDK_CONFIG": tmp_path,
        }.items():
            monkeypatch.setenv(name, str(value))
        monkeypatch.delenv("NO_GCE_CHECK")
        monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS", raising=False)
        with Child.spawn("tpuline.cloud.auth:access_token", {}) as child:
            child.ask()
            assert child.answer() == TOKEN
