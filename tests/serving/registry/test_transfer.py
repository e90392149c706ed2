import json
import shutil
from itertools import count

import pytest

from support import tpuline, tpuline_json
from support.history import History, Killed, dying, files_of
from support.storage import serve_storage
from tpuline.client.upkeep.prune import prune
from tpuline.cloud.storage.bundle import keys_of
from tpuline.cloud.storage.folder import FolderBucket
from tpuline.cloud.storage.opening import open_bucket
from tpuline.job import layout
from tpuline.job.documents.deployment import Deployment
from tpuline.job.documents.manifest import Manifest
from tpuline.job.errors import BadInput, TpulineError
from tpuline.serving.registry.transfer import promote_from
from tpuline.serving.registry.versions import read_registry


@pytest.fixture(scope="module")
def two_versions(tmp_path_factory):
    with serve_storage() as storage:
        history = History(open_bucket("gs://dev"), tmp_path_factory.mktemp("job"))
        for number in (1, 2):
            history.finish(number)
        yield storage, dict(storage.objects)


@pytest.fixture
def dev(two_versions):
    storage, objects = two_versions
    storage.objects.clear()
    storage.objects.update(objects)
    return open_bucket("gs://dev")


@pytest.fixture
def prod(home):
    return FolderBucket(home)


def below(bucket, folder):
    return {entry.key.removeprefix(folder): bucket.read(entry.key) for entry in bucket.entries(folder)}


def test_the_copy_is_served_with_its_lineage_and_costs_the_target_nothing(dev, prod, tmp_path):
    original = read_registry(dev, "days").version(2)
    dev.write(f"{layout.dataset(original.dataset)}/anything-else", b"comes too")
    (tmp_path / "dev.json").write_text(json.dumps({"site": dev.load(layout.DEPLOYMENT, Deployment).model_dump()}))
    listed = tpuline_json("promote", "days", 2, "--from", tmp_path / "dev.json")
    [copy] = listed["versions"]
    assert (listed["current"], copy["origin"], copy["run"]) == (1, original.path, original.run)
    assert below(prod, layout.version("days", 1)) == below(dev, layout.version("days", 2))
    assert below(prod, layout.dataset(copy["dataset"])) == below(dev, layout.dataset(original.dataset))
    assert all(map(prod.exists, [layout.plan(copy["plan"]), *keys_of(dev, copy["code"])]))
    assert "versions: 1" in prod.read(layout.serving_config("days")).decode()
    assert prune(prod, keep=0).sizes == {}
    assert tpuline_json("cost")["usd"] == 0

    assert tpuline_json("promote", "days", 2, "--from", dev.url)["versions"] == [copy]
    assert "no version 9" in tpuline("promote", "days", 9, "--from", dev.url, status=2).stderr


def test_the_next_run_there_is_judged_against_the_copy(dev, tmp_path):
    prod = History(open_bucket("gs://prod"), tmp_path / "job")
    promote_from(dev, prod.bucket, "days", 2)
    for entry in list(dev.entries("")):
        dev.delete(entry.key)
    worse = prod.finish(3, loss=9)
    assert (worse.model.version, worse.model.promoted) == (2, False)
    assert "version 1" in worse.model.reason
    assert worse.drift


@pytest.mark.parametrize("part", ["model", "shard", "code", "plan"])
@pytest.mark.parametrize("lost", [False, True])
def test_damage_is_named_and_nothing_is_promoted(dev, prod, part, lost):
    version = read_registry(dev, "days").version(2)
    shard = dev.load(layout.manifest(version.dataset), Manifest).shards["test"][0]
    key = {
        "model": f"{layout.version('days', 2)}/variables/variables.data",
        "shard": f"{layout.dataset(version.dataset)}/{shard.path}",
        "code": keys_of(dev, version.code)[0],
        "plan": layout.plan(version.plan),
    }[part]
    dev.delete(key) if lost else dev.write(key, b"other bytes")
    with pytest.raises(TpulineError, match=f"{key} is missing, or does not match"):
        promote_from(dev, prod, "days", 2)
    assert read_registry(prod, "days").versions == []


def test_a_version_with_no_checksums_is_held_against_its_runs_export_or_else_warned_of(dev, prod):
    for number in (1, 2):
        dev.delete(layout.checksums("days", number))
        dev.write(f"{layout.version('days', number)}/saved_model.pb", b"as the first release's all have")
    assert "unchecked" in promote_from(dev, prod, "days", 1)[0]
    dev.write(f"{layout.export(read_registry(dev, 'days').version(2).run)}/model.pt", b"as it was")
    with pytest.raises(TpulineError, match="does not match"):
        promote_from(dev, prod, "days", 2)


def test_records_that_were_read_in_place_from_the_source_come_along(dev, prod):
    name = read_registry(dev, "days").version(2).dataset
    manifest = dev.load(layout.manifest(name), Manifest)
    shard = manifest.shards["test"][0]
    dev.write("sources/uploaded/test.tfrecord", records := dev.read(f"{layout.dataset(name)}/{shard.path}"))
    shard.path = dev.locate("sources/uploaded/test.tfrecord")
    dev.save(layout.manifest(name), manifest)
    promote_from(dev, prod, "days", 2)
    copy = prod.load(layout.manifest(name), Manifest).shards["test"][0]
    assert prod.read(f"{layout.dataset(name)}/{copy.path}") == records


def test_a_kill_at_any_point_leaves_a_whole_model_in_service_and_a_retry_finishes(dev, prod, home, tmp_path):
    promote_from(dev, prod, "days", 1)
    for changes in count():
        bucket = FolderBucket(shutil.copytree(home, tmp_path / f"copy-{changes}"))
        try:
            promote_from(dev, dying(bucket.root, changes), "days", 2)
            break
        except Killed:
            current = read_registry(bucket, "days").current
        assert [*below(bucket, layout.version("days", current.version)).values()].count(current.run.encode()) == 2
        assert bucket.exists(layout.manifest(current.dataset))
        promote_from(dev, bucket, "days", 2)
        assert [version.origin[-1] for version in read_registry(bucket, "days").versions] == ["1", "2"]
    assert changes > 8


def test_a_bucket_is_not_copied_to_itself(dev):
    before = files_of(dev)
    with pytest.raises(BadInput, match="also the target"):
        promote_from(dev, dev, "days", 1)
    assert files_of(dev) == before


def test_a_target_that_has_the_dataset_gets_what_the_gate_keeps_beside_it(dev, prod):
    folder = layout.dataset(read_registry(dev, "days").version(2).dataset)
    for key, data in below(dev, folder).items():
        prod.write(folder + key, data)
    dev.write(f"{folder}/hashes/train", b"kept")
    promote_from(dev, prod, "days", 2)
    assert below(prod, folder) == below(dev, folder)
