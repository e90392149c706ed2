import json
import re
import shutil
import threading
import time
from itertools import count

import pytest

from support import tpuline, tpuline_json
from support.history import History, Killed, WatchedBucket, dying, files_of
from support.storage import serve_storage
from tpuline.client.runs.resume import resumed
from tpuline.client.site import Site
from tpuline.client.upkeep.prune import preview, prune
from tpuline.cloud.storage import lock
from tpuline.cloud.storage.bundle import keys_of
from tpuline.cloud.storage.folder import FolderBucket
from tpuline.cloud.storage.opening import open_bucket
from tpuline.components.perform import begin
from tpuline.components.run import read_records
from tpuline.components.spending import month_costs, month_of
from tpuline.job import layout
from tpuline.job.base import digest
from tpuline.job.documents.deployment import DeclaredNode, Deployment
from tpuline.job.documents.manifest import Manifest
from tpuline.job.documents.plan import Plan
from tpuline.job.documents.record import Record
from tpuline.job.errors import BadInput, TpulineError
from tpuline.job.tpu import Tpu
from tpuline.serving.registry.versions import change_registry, read_registry

NIGHTLY = "schedule={cron: '0 3 * * *'}"


@pytest.fixture
def history(tmp_path):
    with serve_storage():
        yield History(open_bucket(f"gs://{digest(str(tmp_path))}"), tmp_path / "job")


@pytest.fixture
def on_disk(home, tmp_path, monkeypatch):
    """Its runs read their data where it lies, as local runs do."""
    monkeypatch.setattr("tpuline.pipelines.plan.Draft.hosted", lambda draft, url: draft)
    return History(FolderBucket(home), tmp_path / "job")


def versions(bucket):
    return [version.version for version in read_registry(bucket, "days").versions]


def runs(bucket):
    return {record.run for record in read_records(bucket)}


def spent(bucket):
    months = {month_of(time.time()), month_of(time.time() - 3600)}
    costs = (month_costs(bucket, read_records(bucket), month, time.time()) for month in months)
    return sum(cost.usd for month in costs for cost in month.values())


def assert_startable(bucket, plan, dataset=None):
    stored = bucket.load(layout.plan(plan), Plan)
    for key in (*keys_of(bucket, stored.tpuline), *keys_of(bucket, stored.code)):
        assert digest(bucket.read(key)) in key
    source = stored.job.data.source
    assert not source.startswith("gs://") or bucket.exists(source.removeprefix(f"{bucket.url}/"))
    if dataset:
        shards = bucket.load(layout.manifest(dataset), Manifest).shards.values()
        assert all(bucket.exists(f"{layout.dataset(dataset)}/{shard.path}") for split in shards for shard in split)


def assert_whole(bucket):
    """Every version that is listed serves and can be gated against, and every run that is listed can go on."""
    registry = read_registry(bucket, "days")
    for version in registry.versions:
        for name in ("model.pt", "variables/variables.data"):
            assert bucket.read(f"{layout.version('days', version.version)}/{name}").decode() == version.run
        assert_startable(bucket, version.plan, version.dataset)
    served = re.search(r"versions: (\d+)", bucket.read(layout.serving_config("days")).decode())[1]
    assert int(served) == registry.current.version
    for record in read_records(bucket):
        assert_startable(bucket, record.plan, record.dataset)
        assert bucket.exists(f"{layout.checkpoints(record.same_as or record.run)}/host-0.json")
        assert bucket.exists(layout.record(record.same_as or record.run))


@pytest.mark.slow
def test_the_command_lists_and_with_yes_deletes_just_that(on_disk, home):
    made = [on_disk.finish(number) for number in (1, 2, 3, 4)]
    on_disk.bucket.write("datasets/mine/rows.csv", b"a person's own")
    on_disk.bucket.write("models/mine/versions/1/model.pt", b"a person's own")
    before = files_of(on_disk.bucket)
    listed = tpuline_json("prune", "--keep", 1)
    assert "Add --yes" in tpuline("prune", "--keep", 1).stdout
    assert files_of(on_disk.bucket) == before

    assert tpuline_json("prune", "--keep", 1, "--yes") == listed | {"dry_run": False}
    gone = before.keys() - files_of(on_disk.bucket).keys()
    assert listed["bytes"] == sum(len(before[key]) for key in gone)
    kinds = [key.partition("/")[0] for key in listed["deleted"]]
    assert sorted(kinds) == sorted(
        2 * ["bundles", "checkpoints", "datasets", "files", "models", "nodes", "plans", "runs"]
    )
    assert not any((home / key).exists() for key in listed["deleted"])
    assert (versions(on_disk.bucket), runs(on_disk.bucket)) == ([3, 4], {made[2].run, made[3].run})
    assert tpuline_json("rollback", "days")["current"] == 3
    assert tpuline_json("prune", "--keep", 1, "--yes")["deleted"] == []


def test_it_keeps_what_is_served_its_rollback_target_and_what_was_rolled_back(history):
    bucket = history.bucket
    for number in (1, 2, 3, 4):
        history.finish(number)
    change_registry(bucket, "days", lambda registry: registry.roll_back())
    for number in (5, 6):
        history.finish(number, loss=9)
    prune(bucket, keep=0)
    # The last is the newest result, which the next run may find unchanged.
    assert versions(bucket) == [2, 3, 4, 6]
    assert len(bucket.folders(layout.SOURCES)) == len(bucket.folders(layout.DATASETS)) == 4
    assert_whole(bucket)
    assert history.finish(6).status == "unchanged"


def test_unchanged_runs_do_not_push_out_one_that_can_be_resumed(on_disk):
    on_disk.finish(1)
    failed = on_disk.fail(2)
    unchanged = [on_disk.finish(1) for _ in range(3)]
    prune(on_disk.bucket, keep=1)
    assert runs(on_disk.bucket) == {unchanged[-1].same_as, failed.run, unchanged[-1].run}


def test_a_number_is_never_used_again(on_disk):
    on_disk.finish(2)
    on_disk.finish(3, loss=9)
    on_disk.finish(4, "name=other")
    on_disk.bucket.delete(layout.record(read_registry(on_disk.bucket, "days").version(2).run))
    prune(on_disk.bucket, keep=0)
    assert versions(on_disk.bucket) == [1]
    assert on_disk.finish(5).model.version == 3


@pytest.mark.slow
def test_a_kill_at_any_point_leaves_versions_serving_runs_resumable_and_costs_known(on_disk, home, tmp_path):
    on_disk.finish(1)
    on_disk.finish(1)
    on_disk.fail(2)
    for number in (3, 4):
        on_disk.finish(number)
    resumable = on_disk.fail(5)
    doomed = preview(on_disk.bucket, 1).sizes
    for changes in count():
        root = shutil.copytree(home, tmp_path / f"copy-{changes}")
        try:
            prune(dying(root, changes), 1)
            break
        except Killed:
            bucket = FolderBucket(root)
        assert_whole(bucket)
        assert {2, 3} <= set(versions(bucket))
        assert resumable.run in runs(bucket)
        assert spent(bucket) == pytest.approx(5)
        prune(bucket, 1)
        assert not [key for key in doomed if key in files_of(bucket) or next(bucket.entries(key), None)]
        assert spent(bucket) == pytest.approx(5)
        shutil.rmtree(root)
    assert changes > 20


@pytest.mark.parametrize("moment", [0, 4, 12])
def test_a_run_that_starts_meanwhile_has_all_that_it_needs(on_disk, home, moment, monkeypatch):
    """It has the code and the data of the very run that is being deleted."""
    monkeypatch.setattr(lock, "POLL_SECONDS", 0.01)
    for number in (1, 2, 3):
        on_disk.finish(number)
    starter = threading.Thread(target=lambda: on_disk.train(on_disk.start(1, "gate.max_drift=9", "script.run=date")))

    def before(number):
        if number == moment:
            starter.start()
            starter.join(0.5)

    prune(WatchedBucket(home, before), keep=0)
    starter.join()
    assert read_records(on_disk.bucket)[0].dataset
    assert_whole(on_disk.bucket)


def test_a_prune_between_a_runs_upload_and_its_record_takes_nothing_from_it(on_disk, home):
    on_disk.finish(1)
    pruned = []

    class Interrupted(FolderBucket):
        def save(self, key, document, if_generation=None):
            if isinstance(document, Record) and not pruned:
                pruned.extend(prune(on_disk.bucket, keep=0).sizes)
            super().save(key, document, if_generation)

    run = History(Interrupted(home), on_disk.folder).start(2)
    assert layout.plan(run.plan_digest) in pruned
    assert_startable(on_disk.bucket, run.plan_digest)


def test_a_scheduled_run_waits_for_a_prune(on_disk, monkeypatch):
    monkeypatch.setattr(lock, "POLL_SECONDS", 0.01)
    draft = on_disk.draft(1)
    draft.store(on_disk.bucket)
    step = threading.Thread(target=begin, args=(on_disk.bucket.url, draft.digest, "", "job-1"))
    with lock.BucketLock(on_disk.bucket, "tpuline prune"):
        step.start()
        step.join(0.5)
        assert step.is_alive()
    step.join()


def test_a_run_in_convert_keeps_every_dataset_and_a_later_one_only_its_own(on_disk):
    for number in (1, 2, 3, 4):
        on_disk.finish(number)
    live = on_disk.start(1, "name=other")
    [note] = [note for note in prune(on_disk.bucket, keep=0).notes if live.id in note]
    assert "every dataset" in note
    assert len(on_disk.bucket.folders(layout.DATASETS)) == 4
    on_disk.train(live)
    prune(on_disk.bucket, keep=0)
    assert len(on_disk.bucket.folders(layout.DATASETS)) == 3
    assert_whole(on_disk.bucket)


def test_a_version_that_is_promoted_meanwhile_stays_whole(on_disk, home):
    for number in (1, 2, 3, 4):
        on_disk.finish(number)

    def before(number):
        if number == 1:
            change_registry(on_disk.bucket, "days", lambda registry: registry.promote(1))

    class Unlocked(WatchedBucket):
        """The test's own write must not wait for the folder's lock."""

        def write(self, key, data, if_generation=None):
            FolderBucket(home).write(key, data, if_generation)

    prune(Unlocked(home, before), keep=0)
    assert versions(on_disk.bucket) == [1, 3, 4]
    assert_whole(on_disk.bucket)


def test_a_run_that_is_pruned_as_it_is_resumed_says_so(on_disk, home):
    failed = on_disk.fail(1)

    class Interrupted(FolderBucket):
        def exists(self, key):
            if key == layout.record(failed.run):
                prune(on_disk.bucket, keep=0)
            return super().exists(key)

    site = Site()
    site.bucket = Interrupted(home)
    with pytest.raises(BadInput, match="has just deleted"):
        resumed(site, failed.run, None, (), None)


def test_a_prune_that_has_lost_its_lock_stops(on_disk, monkeypatch):
    for number in (1, 2, 3):
        on_disk.finish(number)
    before = runs(on_disk.bucket)
    monkeypatch.setattr(lock, "TRUSTED_SECONDS", 0)
    with pytest.raises(TpulineError, match="lost its lock"):
        prune(on_disk.bucket, keep=0)
    assert runs(on_disk.bucket) == before


def test_a_pinned_plan_stays_until_its_schedule_is_replaced(history):
    old = history.draft(1, NIGHTLY)
    old.store_pinned(history.bucket, "kfp")
    new = history.draft(2, NIGHTLY)
    new.store_pinned(history.bucket, "kfp")
    assert prune(history.bucket, keep=0).sizes == {}
    new.unpin_others(history.bucket, "kfp")
    assert layout.plan(old.digest) in prune(history.bucket, keep=0).sizes
    assert_startable(history.bucket, new.digest)


def test_a_schedule_of_the_first_release_keeps_its_plan_code_and_data(history):
    draft = history.draft(1, NIGHTLY)
    draft.store(history.bucket)
    unpinned = json.loads(history.bucket.read(layout.plan(draft.digest)))
    unpinned.pop("pins", None)
    history.bucket.write(layout.plan(name := digest(json.dumps(unpinned))), json.dumps(unpinned).encode())
    pruned = prune(history.bucket, keep=0)
    assert list(pruned.sizes) == [layout.plan(draft.digest)]
    assert_startable(history.bucket, name)
    assert layout.plan(name) in pruned.notes[0]


def test_the_code_that_a_declared_node_boots_from_stays(on_disk):
    bucket, node = on_disk.bucket, DeclaredNode(id="lab", zone="us-west4-a", tpu=Tpu())
    bucket.update(layout.DEPLOYMENT, Deployment, lambda deployment: deployment.nodes.update(lab=node))
    for name in ("old", "booted"):
        bucket.write(layout.bundle(digest(name)), name.encode())
    bucket.write(layout.heartbeat("lab", 0), b"{}")
    assert prune(bucket, keep=0).sizes == {}
    bucket.write(f"{layout.STACK_PINS}/{digest('booted')}", b"")
    assert list(prune(bucket, keep=0).sizes) == [layout.bundle(digest("old"))]
