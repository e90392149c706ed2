import base64
import shutil
import time
from datetime import timedelta

import google_crc32c
import pytest

from support.history import History, rental
from support.runs import write_job
from support.stack import open_cloud
from support.storage import Object
from tpuline import Client
from tpuline.cloud.storage.folder import FolderBucket
from tpuline.components.index import RunIndex
from tpuline.components.monthly import admit
from tpuline.components.run import Run
from tpuline.components.spending import month_of
from tpuline.job import layout
from tpuline.job.base import now
from tpuline.job.documents.deployment import Deployment
from tpuline.job.documents.receipt import Receipt
from tpuline.job.documents.record import Record
from tpuline.pipelines.submit import reopen

JOB = {"name": "x", "script": {"run": "true"}, "budget": {"usd": 1, "monthly_usd": 10**6}}


@pytest.fixture
def history(home, tmp_path):
    return History(FolderBucket(home), tmp_path / "job")


def requests_with(runs, folder):
    """The storage requests of each command, in a bucket that holds so many earlier runs of the same job."""
    folder.mkdir()
    with open_cloud(folder) as cloud:
        cloud.google.execute = False
        client, counts = Client(cloud.outputs), {}
        spent = Receipt(nodes=[rental(time.time() - 2, 1 / 3600)])
        for number in range(runs):
            record = Record(run=f"run-{number}", name="x", plan="p", status="succeeded", ended=now(), receipt=spent)
            key, data = layout.record(record.run), record.model_dump_json().encode()
            crc32c = base64.b64encode(google_crc32c.value(data).to_bytes(4)).decode()
            resource = {"name": key, "generation": "1", "size": str(len(data)), "crc32c": crc32c}
            cloud.storage.objects[cloud.deployment.bucket_name, key] = Object(data, resource)
        assert client.logs("x")["run"] == record.run  # The first look-up builds the index.

        def check():
            record = client.record("x")
            admit(Run(client.bucket, record.run, "execution", record.plan), time.time())

        calls = {
            "run": lambda: client.run(write_job(folder / "job", job=JOB), detach=True),
            "its monthly budget": check,
            "logs": lambda: client.logs("x"),
            "cancel": lambda: client.cancel("x"),
            "cancel, with none live": lambda: client.cancel("x"),
        }
        for name, call in calls.items():
            cloud.storage.journal.clear()
            call()
            counts[name] = len(cloud.storage.journal)
        return counts


@pytest.mark.parametrize(("few", "many"), [(2, 20), pytest.param(200, 20_000, marks=pytest.mark.slow)])
def test_more_runs_in_the_bucket_cost_no_more_requests(tmp_path, few, many):
    assert requests_with(many, tmp_path / "many") == requests_with(few, tmp_path / "few")


def test_a_closed_run_counts_once_and_again_as_open_when_it_is_resumed(history):
    failed, month = history.fail(1), month_of(time.time())
    name, later = failed.name, history.start(2)

    def account():
        records, usd = RunIndex(history.bucket).account(name, month)
        return [record.run for record in records], usd

    assert account() == ([later.id], {failed.run: pytest.approx(1, abs=0.01)})
    reopen(history.bucket, failed.run, failed.plan)
    assert account() == ([later.id, failed.run], {})


def test_a_lost_index_is_rebuilt_though_a_new_run_has_begun_another(history, home):
    live = history.start(1)
    shutil.rmtree(home / "index")
    name = history.fail(2).name
    for _ in range(2):
        assert [record.run for record in RunIndex(history.bucket).open(name)] == [live.id]
    assert live.id in [record.run for record in RunIndex(history.bucket).noted_open(name)]


def test_the_index_is_not_trusted_while_an_older_schedule_may_start_runs(history):
    ended = history.fail(1)
    fired = Record(run="41", name=ended.name, plan=ended.plan, started=now() + timedelta(seconds=1))
    history.bucket.save(layout.record(fired.run), fired)
    history.bucket.update(layout.DEPLOYMENT, Deployment, lambda deployment: setattr(deployment, "indexed", False))
    assert RunIndex(history.bucket).newest(ended.name) == fired
    assert RunIndex(history.bucket).open(ended.name) == [fired]


def test_an_older_schedules_last_run_before_the_upgrade_is_found_after_it(history):
    def upgraded(indexed):
        history.bucket.update(layout.DEPLOYMENT, Deployment, lambda deployment: setattr(deployment, "indexed", indexed))

    upgraded(False)
    ended = history.fail(1)
    assert RunIndex(history.bucket).newest(ended.name) == ended
    history.bucket.save(layout.record("41"), fired := Record(run="41", name=ended.name, plan=ended.plan))
    upgraded(True)
    assert RunIndex(history.bucket).newest(ended.name) == fired
    assert RunIndex(history.bucket).open(ended.name) == [fired]


def test_when_the_newest_run_is_deleted_the_one_before_it_is_found(history):
    older, newer = history.fail(1), history.fail(2)
    history.bucket.delete(layout.record(newer.run))
    assert [RunIndex(history.bucket).newest(name).run for name in (None, older.name)] == [older.run] * 2
