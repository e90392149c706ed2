import tempfile
from pathlib import Path
from threading import Event

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tpuline.cloud.folder import FolderBucket
from tpuline.job import layout
from tpuline.trainer.checkpoints import Checkpoint, Checkpoints
from tpuline.trainer.history import History
from tpuline.trainer.strategy import NodeFault


def at(step):
    history = History()
    history.add_steps(np.ones((step, 1)), 100)
    return Checkpoint(history, [np.full((3, 2), step, np.float32), np.array(step)], [np.zeros(2)])


def saved(bucket, *steps):
    checkpoints = Checkpoints(bucket, "run", "data")
    for step in steps:
        checkpoints.save(at(step), lambda: None)
    checkpoints.wait()
    return Checkpoints(bucket, "run", "data")


def key(step, name):
    return f"{layout.checkpoints('run')}/{step:012d}/{name}"


def test_the_newest_two_are_kept_and_the_newest_comes_back_whole(tmp_path):
    bucket = FolderBucket(tmp_path)
    found = saved(bucket, 9, 10, 11).newest()
    assert [int(name) for name in bucket.folders(layout.checkpoints("run"))] == [10, 11]
    np.testing.assert_equal([found.variables, found.best], [at(11).variables, at(11).best])
    assert found.history.step == 11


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
        assert checkpoints.newest().history.step == checkpoints.step == 1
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
    assert checkpoints.newest().history.step == 1
    assert len(bucket.folders(layout.checkpoints("run"))) == 1


def test_a_checkpoint_of_other_data_is_not_resumed(tmp_path):
    saved(FolderBucket(tmp_path), 1)
    checkpoints = Checkpoints(FolderBucket(tmp_path), "run", "other data")
    assert checkpoints.newest() is None
    assert "the data has changed" in checkpoints.warnings[0]


def test_training_goes_on_during_the_upload_and_the_checkpoint_counts_only_after_it(tmp_path):
    gate = Event()

    class Slow(FolderBucket):
        def upload(self, file, key):
            gate.wait()
            super().upload(file, key)

    checkpoints = Checkpoints(Slow(tmp_path), "run", "data")
    checkpoints.save(at(3), lambda: None)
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
