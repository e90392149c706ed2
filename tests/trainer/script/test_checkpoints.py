import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tpuline.cloud.folder import FolderBucket
from tpuline.trainer.script.checkpoints import OVERDUE_SECONDS, Mirror
from tpuline.trainer.script.leaks import Leaks


def mirror(root, worker=0, bucket=None):
    """A host that has just started, with what it was given back."""
    return Mirror(bucket or FolderBucket(root / "bucket"), "home", worker, Path(tempfile.mkdtemp(dir=root)), Leaks())


def content(host):
    return {str(file.relative_to(host.folder)): file.read_bytes() for file in host.folder.rglob("*") if file.is_file()}


def write(host, name, data):
    (host.folder / name).parent.mkdir(exist_ok=True)
    (host.folder / name).write_bytes(data)


@settings(max_examples=25)
@given(st.lists(st.tuples(st.sampled_from(["a", "b/c", "é #?"]), st.none() | st.binary(max_size=3)), max_size=8))
def test_the_next_node_gets_the_folder_as_it_was_and_the_bucket_keeps_no_more(changes):
    with tempfile.TemporaryDirectory() as root:
        host = mirror(Path(root))
        for step, (name, data) in enumerate(changes):
            if data is None:
                (host.folder / name).unlink(missing_ok=True)
            else:
                write(host, name, data)
                os.utime(host.folder / name, (step, step))
            host.save(step)
        assert content(mirror(Path(root))) == content(host)
        assert len(list(host.bucket.entries("home/host-0"))) == len(content(host))


def test_a_node_lost_in_mid_upload_leaves_the_snapshot_before(tmp_path):
    class Failing(FolderBucket):
        def upload(self, file, key):
            if file.read_bytes() == b"new index":
                raise ConnectionError
            super().upload(file, key)

    host = mirror(tmp_path, bucket=Failing(tmp_path / "bucket"))
    write(host, "weights", b"old")
    write(host, "index", b"old")
    host.save(1)
    write(host, "weights", b"new weights")
    write(host, "index", b"new index")
    with pytest.raises(ConnectionError):
        host.save(2)
    assert content(mirror(tmp_path)) == {"weights": b"old", "index": b"old"}


def test_a_file_is_not_saved_while_it_grows(tmp_path):
    host = mirror(tmp_path)
    for size in (1, 2, 3):
        write(host, "weights", b"w" * size)
        host.poll(size)
        assert content(mirror(tmp_path)) == {}
    host.poll(4)
    assert content(mirror(tmp_path)) == {"weights": b"www"}


def test_a_folder_that_never_stands_still_is_saved_in_the_end(tmp_path):
    host = mirror(tmp_path)
    write(host, "events", b"more")
    host.current_at -= OVERDUE_SECONDS + 1
    host.poll(1)
    assert content(mirror(tmp_path)) == {"events": b"more"}


def test_a_host_gets_its_own_files_and_the_newest_of_host_0(tmp_path):
    first = mirror(tmp_path)
    write(first, "shared", b"old")
    first.save(1)
    second = mirror(tmp_path, worker=1)
    write(second, "shard-1", b"mine")
    second.save(2)
    write(first, "shared", b"newer")
    first.save(2)
    assert content(mirror(tmp_path, worker=1)) == {"shared": b"newer", "shard-1": b"mine"}


def test_files_come_back_with_the_times_at_which_they_were_written(tmp_path):
    host = mirror(tmp_path)
    times = {"epoch-9": 1000, "epoch-10": 2000}
    for name, time in times.items():
        write(host, name, b"weights")
        os.utime(host.folder / name, (time, time))
        host.save(time)
    assert {file.name: file.stat().st_mtime for file in mirror(tmp_path).folder.iterdir()} == times
