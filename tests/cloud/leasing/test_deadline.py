"""Waking the queue, as the convert step does."""

import pytest

from support import discovery, iam
from support.journal import read_journal
from support.runs import new_run, write_job
from support.stack import open_cloud
from tpuline.cloud import needs
from tpuline.cloud.auth import ENDPOINT
from tpuline.cloud.emulator.local import local_deployment, serve
from tpuline.cloud.emulator.state import folder
from tpuline.cloud.leasing.deadline import wake_queue
from tpuline.cloud.storage.folder import FolderBucket
from tpuline.components.convert.step import convert
from tpuline.components.outcome import run_step
from tpuline.job import layout


@pytest.fixture
def cloud(tmp_path):
    with open_cloud(tmp_path) as cloud:
        yield cloud


def test_the_call_is_one_that_the_pipeline_may_make(cloud, tmp_path):
    wake_queue(cloud.deployment)
    [call] = read_journal(tmp_path / "emulator")
    [use] = iam.api_uses([call])
    assert discovery.faults(["cloudtasks.v2"], call) == []
    assert (use.account, use.permission in needs.CUSTOM_ROLES["deadlines"]) == (cloud.deployment.pipeline_account, True)


def test_the_convert_step_makes_one_try_and_goes_on(cloud, tmp_path):
    run = new_run(write_job(tmp_path, job={"name": "test", "script": {"run": "true"}}))
    run.bucket.save(layout.DEPLOYMENT, cloud.deployment)
    cloud.google.queue_naps = 5
    assert (run_step(convert, run).failure, cloud.google.queue_naps) == (None, 4)


def test_missing_credentials_are_left_for_a_later_step_to_report(cloud, tmp_path, monkeypatch):
    with monkeypatch.context() as scope:
        scope.delenv(ENDPOINT)
        scope.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "absent.json"))
        wake_queue(cloud.deployment)


def test_the_emulators_queue_is_not_called(home):
    with serve(home):
        wake_queue(local_deployment(FolderBucket(home)))
    assert not (folder(home) / "journal.jsonl").exists()
