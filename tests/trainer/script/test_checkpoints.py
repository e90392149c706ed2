import os
import tempfile
import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.disks import small_disk
from support.storage import serve_storage
from tpuline.cloud.storage.folder import FolderBucket
from tpuline.cloud.storage.opening import open_bucket
from tpuline.trainer.node.host import Host
from tpuline.trainer.script.checkpoints import OVERDUE_SECONDS, RENEW_SECONDS, Mirror
from tpuline.trainer.script.delivery import Delivery
from tpuline.trainer.script.leaks import Leaks
from tpuline.trainer.script.results import Results


def mirror(root, worker=0, bucket=None, hosts=1, code=None):
    """A host that has just started, with what it was given back. `code` holds the job's own files."""
    work = Path(tempfile.mkdtemp(dir=root))
    for name in ("checkpoints", "output", "code"):
        (work / name).mkdir()
    for name, data in (code or {}).items():
        (work / "code" / name).write_bytes(data)
    host = Host("node", worker, ("127.0.0.1",) * hosts, stand_in=0)
    return Mirror(bucket or FolderBucket(root / "bucket"), "run", host, repr(code), Results(work), Leaks())


def content(host, part="checkpoints"):
    folder = host.folder.with_name(part)
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def write(host, name, data, part="checkpoints"):
    (file := host.folder.with_name(part) / name).parent.mkdir(exist_ok=True)
    file.write_bytes(data)


def look(host, step, after=0):
    """As the node does, so many seconds later."""
    host.watch()
    for clock in ("changed_at", "current_at", "written_at", "asked_at"):
        setattr(host, clock, getattr(host, clock) - after)
    host.poll(step)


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
        assert len(list(host.bucket.entries("checkpoints/run/host-0"))) == len(content(host))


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
        look(host, size, after=0.8)
        assert content(mirror(tmp_path)) == {}
    look(host, 4, after=0.8)
    assert content(mirror(tmp_path)) == {"weights": b"www"}


def test_a_folder_that_never_stands_still_is_saved_in_the_end(tmp_path):
    host = mirror(tmp_path)
    write(host, "events", b"more")
    host.current_at -= OVERDUE_SECONDS
    host.written_at -= OVERDUE_SECONDS
    look(host, 1, after=0.1)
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
    for name, written in times.items():
        write(host, name, b"weights")
        os.utime(host.folder / name, (written, written))
        host.save(written)
    assert {file.name: file.stat().st_mtime for file in mirror(tmp_path).folder.iterdir()} == times


def test_results_come_back_as_they_were_just_after_the_checkpoint(tmp_path):
    host = mirror(tmp_path)
    write(host, "best-1", b"w", "output")
    write(host, "epoch", b"1")
    host.watch()
    write(host, "history", b"1,", "output")
    write(host, "plot", b"p", "code")
    host.watch()
    write(host, "history", b"1,2,", "output")
    (host.results.work / "output/best-1").rename(host.results.work / "output/best-2")
    look(host, 1, after=2)
    later = mirror(tmp_path)
    assert (content(later, "output"), content(later, "code")) == ({"best-1": b"w", "history": b"1,"}, {"plot": b"p"})


def test_a_lost_node_leaves_in_the_output_what_came_after_its_checkpoint_and_nothing_that_was_deleted(tmp_path):
    def start():
        host = mirror(tmp_path)
        return host, Delivery(host.bucket, "run", 0, host.results)

    def epoch(host, number):
        (host.results.work / f"output/best-{number - 1}").unlink(missing_ok=True)
        write(host, f"best-{number}", b"w", "output")
        write(host, "epoch", bytes(number))
        host.save(number)

    host, delivery = start()
    epoch(host, 1)
    for name in ("sample", "best-3"):
        write(host, name, b"later", "output")
    delivery.finish(Leaks())
    for name in ("best-1", "sample", "best-3"):
        assert host.bucket.exists(f"runs/run/output/{name}")
    host, _ = start()
    epoch(host, 2)
    host, delivery = start()
    for number in (3, 4):
        epoch(host, number)
    delivery.finish(Leaks())
    assert [entry.key.rpartition("/")[2] for entry in host.bucket.entries("runs/run/output")] == ["best-4", "sample"]


def test_a_checkpoint_that_is_caught_empty_as_it_is_rewritten_is_not_saved(tmp_path):
    host = mirror(tmp_path)
    for step, data in enumerate((b"1", b"")):
        write(host, "epoch", data)
        host.finish(step, halted=True)
    assert content(mirror(tmp_path)) == {"epoch": b"1"}


@pytest.mark.slow  # It drives unshare.
def test_nor_is_one_that_a_full_disk_left_empty(tmp_path):
    with small_disk(tmp_path / "disk", 2) as disk:
        host = mirror(disk.from_outside, bucket=FolderBucket(tmp_path / "bucket"))
        write(host, "epoch", b"1")
        host.save(1)
        write(host, "epoch", b"")
        disk.fill()
        host.finish(2, halted=False)
    assert content(mirror(tmp_path)) == {"epoch": b"1"}


def test_a_file_that_the_script_changed_gives_way_to_the_users_edit(tmp_path):
    host = mirror(tmp_path, code={"config": b"given"})
    write(host, "config", b"the script's", "code")
    write(host, "epoch", b"1")
    host.save(1)
    assert content(mirror(tmp_path, code={"config": b"given"}), "code") == {"config": b"the script's"}
    assert content(mirror(tmp_path, code={"config": b"edited"}), "code") == {"config": b"edited"}


def test_a_checkpoint_counts_once_every_host_has_saved_and_one_with_none_follows_host_0(tmp_path):
    first, second = (mirror(tmp_path, worker, hosts=2) for worker in (0, 1))
    write(first, "epoch", b"1")
    write(second, "history", b"1,", "output")
    first.save(1)
    assert content(mirror(tmp_path, hosts=2)) == {}
    look(second, 1, after=2)
    write(second, "history", b"1,2,", "output")
    look(second, 2, after=2)
    later = mirror(tmp_path, 1, hosts=2)
    assert (content(later), content(later, "output")) == ({"epoch": b"1"}, {"history": b"1,"})


def test_a_snapshot_of_the_first_release_comes_back_on_every_host(tmp_path):
    bucket = FolderBucket(tmp_path / "bucket")
    bucket.write("checkpoints/run/host-0/a-0", b"7")
    stored = b'{"format": 1, "step": 3, "objects": {"epoch": "checkpoints/run/host-0/a-0"}, "times": {"epoch": 5}}'
    bucket.write("checkpoints/run/host-0.json", stored)
    assert [content(mirror(tmp_path, worker, hosts=2)) for worker in (0, 1)] == [{"epoch": b"7"}] * 2


def test_a_file_that_never_changes_is_stored_again_before_the_bucket_deletes_it_for_its_age(tmp_path):
    with serve_storage() as storage:
        host = mirror(tmp_path, bucket=open_bucket("gs://bucket"))
        write(host, "vocabulary", b"once")
        write(host, "plan", b"once", "output")
        host.save(1)
        storage.journal.clear()
        look(host, 1)
        assert not any(call.writes for call in storage.journal)
        host.snapshot.oldest -= RENEW_SECONDS
        first_day = time.time()
        write(host, "epoch", b"2")
        host.save(2)
        look(host, 2)
        storage.expire(created_before=first_day)
        later = mirror(tmp_path, bucket=host.bucket)
    assert (content(later), content(later, "output")) == ({"vocabulary": b"once", "epoch": b"2"}, {"plan": b"once"})


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_checkpoint_that_lacks_an_object_is_none_on_every_host_with_a_warning(tmp_path, order):
    for worker in (0, 1):
        write(host := mirror(tmp_path, worker, hosts=2), f"part-{worker}", b"w")
        host.save(1)
    host.bucket.delete(host.snapshot.objects["part-1"])
    later = {worker: mirror(tmp_path, worker, hosts=2) for worker in order}
    assert [(content(host), host.step) for host in later.values()] == [({}, 0)] * 2
    assert "started over" in later[0].warnings[0]
