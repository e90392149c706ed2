"""Real agents whose disk runs full. The bucket lies elsewhere, as in the cloud."""

import pytest

from support.datasets import Dataset, table
from support.disks import small_disk
from support.node import running_node, store_plan
from support.wheels import ONLY_WHEELS, wheel
from tpuline.cloud.storage.folder import FolderBucket
from tpuline.job import layout
from tpuline.job.documents.record import Record

pytestmark = pytest.mark.slow


@pytest.fixture
def disk(tmp_path):
    with small_disk(tmp_path / "disk", 4) as disk:
        yield disk


@pytest.fixture
def bucket(tmp_path):
    return FolderBucket(tmp_path / "bucket")


def assert_final(progress, words="The disk of host 0 of the node ran full"):
    assert (progress.phase, progress.retry) == ("failed", False)
    assert words in progress.error


@pytest.mark.parametrize(
    "command",
    [
        "cat /dev/zero > $TPULINE_OUTPUT/large",
        "cat /dev/zero > ../large 2> /dev/null || sleep 900",
        "head -c 2500K /dev/zero > $TPULINE_CHECKPOINTS/fits-once; sleep 900",
    ],
)
def test_a_script_that_fills_the_disk_is_ended_and_the_node_can_work_again(disk, bucket, command):
    with running_node(disk.folder, enter=disk.enter, bucket=bucket, stand_in=None) as node:
        node.assign_script(command)
        assert_final(node.wait_for())
        assert len(node.processes()) == 1
        assert "Traceback" not in node.log()
        node.assign(store_plan(bucket, bucket.root / "job", script={"run": "true"})[0], run="run-2")
        assert node.wait_for().phase == "finished"


def test_a_trial_that_found_no_room_ends_the_sweep(bucket, tmp_path):
    sections = {"script": {"run": "echo 1 > /dev/full"}, "sweep": {"space": {"script.env.Rate": [1, 2]}}}
    with running_node(tmp_path, bucket=bucket) as node:
        node.assign(store_plan(bucket, tmp_path / "job", **sections)[0])
        assert_final(node.wait_for(), "A disk ran full")
    assert not bucket.exists(layout.trials("run-1"))


def test_packages_that_do_not_fit_are_not_blamed_on_the_requirements(disk, bucket, tmp_path):
    files = wheel("vast", padding=2**23) | {"requirements.txt": ONLY_WHEELS + "vast"}
    plan, _ = store_plan(bucket, tmp_path / "job", files, script={"run": "true", "requirements": "requirements.txt"})
    with running_node(tmp_path, enter=disk.enter, bucket=bucket, stand_in=None, UV_CACHE_DIR=str(disk.folder)) as node:
        node.assign(plan)
        assert_final(node.wait_for())


@pytest.mark.parametrize(("engine", "rows", "units"), [("tensorflow", 40, 900), ("jax", 40, 900), ("jax", 150_000, 2)])
def test_a_models_checkpoint_or_input_that_does_not_fit_ends_the_work(disk, tmp_path, engine, rows, units):
    (tmp_path / "rows.csv").write_text(table(rows))
    data = Dataset(tmp_path, tmp_path / "rows.csv", "table", target="x")
    model = {"recipe": "mlp", "options": {"units": [units] * 2}}
    train = {"engine": engine, "steps": 3, "batch_size": 4, "checkpoint_steps": 1}
    plan, _ = store_plan(data.bucket, tmp_path / "job", data=data.data, model=model, train=train)
    data.bucket.save(layout.record("run-1"), Record(run="run-1", name="test", plan=plan))
    with running_node(disk.folder, enter=disk.enter, bucket=data.bucket) as node:
        node.assign(plan, dataset=data.manifest.digest)
        assert_final(node.wait_for(), "A disk ran full")
