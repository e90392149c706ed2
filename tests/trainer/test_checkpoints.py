import functools
import tempfile
from pathlib import Path
from threading import Event

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tpuline.cloud.storage.folder import FolderBucket
from tpuline.job import layout
from tpuline.job.schema import Job
from tpuline.models.spec import Field, Spec
from tpuline.models.tasks.classification import cross_entropy
from tpuline.trainer.checkpoints import Checkpoints
from tpuline.trainer.engine import Devices, NodeFault, Sizes, open_engine
from tpuline.trainer.history import History


@functools.cache
def engine():
    job = Job(name="test", data={"kind": "table", "source": "-"}, model={"recipe": "mlp", "options": {"units": [2]}})
    built = open_engine(job, Devices(virtual=1))
    built.build(job, Spec({"x": Field((3,))}, {"y": Field((), "int32", 2)}, "", cross_entropy), None, Sizes(1))
    return built


def save(checkpoints, step):
    """Every weight is the step, and every best weight its negative."""
    history = History()
    history.add_steps(np.ones((step, 1)), 100)
    for weight in engine().model.weights:
        weight.assign(np.full(weight.shape, step))
    checkpoints.save(history, {path: -array for path, array in engine().weights().items()}, lambda: None)


def saved(bucket, *steps):
    checkpoints = Checkpoints(bucket, "run", "data", engine())
    for step in steps:
        save(checkpoints, step)
    checkpoints.wait()
    return Checkpoints(bucket, "run", "data", engine())


def key(step, name):
    return f"{layout.checkpoints('run')}/{step:012d}/{name}"


def test_the_newest_two_are_kept_and_the_newest_comes_back_whole(tmp_path):
    bucket = FolderBucket(tmp_path)
    checkpoints = saved(bucket, 9, 10, 11)
    save(Checkpoints(bucket, "another", "data", engine()), 99)
    history, best = checkpoints.restore()
    assert [int(name) for name in bucket.folders(layout.checkpoints("run"))] == [10, 11]
    assert history.step == 11
    assert best.keys() == engine().weights().keys()
    assert all((array == 11).all() and (best[path] == -11).all() for path, array in engine().weights().items())


@settings(max_examples=40)
@given(share=st.floats(0, 1, exclude_max=True), cut=st.booleans())
def test_arrays_cut_or_changed_anywhere_fall_back_to_the_checkpoint_before(share, cut):
    with tempfile.TemporaryDirectory() as folder:
        bucket = FolderBucket(Path(folder))
        checkpoints = saved(bucket, 1, 2)
        content = bytearray(bucket.read(key(2, "arrays.npz")))
        place = int(share * len(content))
        content[place] ^= 1
        bucket.write(key(2, "arrays.npz"), content[:place] if cut else content)
        assert checkpoints.restore()[0].step == checkpoints.step == 1
        assert checkpoints.warnings == ["The checkpoint of step 2 was passed over: it is damaged."]


@pytest.mark.parametrize(
    "damage",
    [
        lambda bucket: bucket.delete(key(2, "marker.json")),
        lambda bucket: bucket.delete(key(2, "arrays.npz")),
        lambda bucket: bucket.write(key(2, "marker.json"), b'{"format": 1, "dat'),
        lambda bucket: bucket.write(key(2, "marker.json"), b"\xff\x00"),
    ],
)
def test_a_checkpoint_with_a_part_missing_is_passed_over_and_removed(tmp_path, damage):
    bucket = FolderBucket(tmp_path)
    checkpoints = saved(bucket, 1, 2)
    damage(bucket)
    assert checkpoints.restore()[0].step == 1
    assert len(bucket.folders(layout.checkpoints("run"))) == 1


def test_a_checkpoint_of_other_data_is_not_resumed(tmp_path):
    saved(FolderBucket(tmp_path), 1)
    checkpoints = Checkpoints(FolderBucket(tmp_path), "run", "other data", engine())
    assert checkpoints.restore() == (History(), {})
    assert "the data has changed" in checkpoints.warnings[0]


def test_training_goes_on_during_the_upload_and_the_checkpoint_counts_only_after_it(tmp_path):
    gate = Event()

    class Slow(FolderBucket):
        def upload(self, file, key):
            gate.wait()
            super().upload(file, key)

    checkpoints = Checkpoints(Slow(tmp_path), "run", "data", engine())
    save(checkpoints, 3)
    during = checkpoints.step, checkpoints.bucket.exists(key(3, "marker.json"))
    gate.set()
    checkpoints.wait()
    assert during == (0, False)
    assert checkpoints.step == 3


def test_an_upload_that_vanishes_is_an_error_and_gets_no_marker(tmp_path):
    class Forgetful(FolderBucket):
        def upload(self, file, key):
            pass

    with pytest.raises(NodeFault, match="was uploaded, and is not there"):
        saved(Forgetful(tmp_path), 1)
    assert not FolderBucket(tmp_path).exists(key(1, "marker.json"))
