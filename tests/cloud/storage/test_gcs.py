"""The real storage client against the stand-in. What a folder does as a bucket, gs:// must do too."""

import pickle
import random
import time

import google_crc32c
import pytest
from google.cloud.storage import Client

from support.storage import serve_storage
from tpuline.cloud.storage import gcs
from tpuline.cloud.storage.bucket import Conflict, Entry, in_parallel
from tpuline.cloud.storage.opening import open_bucket
from tpuline.job.base import Stored
from tpuline.job.errors import BadInput, TpulineError


class Counter(Stored):
    count: int = 0


def count(counter):
    counter.count += 1


@pytest.fixture
def storage():
    with serve_storage() as storage:
        yield storage


@pytest.fixture
def remote(storage):
    return open_bucket("gs://results")


@pytest.fixture(params=["gs://results", "gs://results/team/a/", "folder"])
def bucket(request, storage, tmp_path):
    return open_bucket(request.param if request.param != "folder" else str(tmp_path / "bucket"))


@pytest.mark.parametrize("key", ["plain", "a/b c/ü?#%2F+&.txt"])
@pytest.mark.parametrize("data", [b"", b"\r\n\r\n--line\r\n\x00\xff"])
def test_an_object_comes_back_as_written_until_it_is_deleted(bucket, key, data):
    bucket.write(key, data)
    assert bucket.exists(key)
    assert bucket.read(key) == data
    bucket.delete(key)
    bucket.delete(key)
    assert not bucket.exists(key)
    with pytest.raises(FileNotFoundError):
        bucket.read(key)


def test_a_write_needs_the_generation_that_it_names(bucket):
    bucket.write("key", b"first", if_generation=0)
    generation = bucket.read_with_generation("key")[1]
    with pytest.raises(Conflict):
        bucket.write("key", b"first", if_generation=0)
    bucket.write("key", b"second", if_generation=generation)
    with pytest.raises(Conflict):
        bucket.write("key", b"third", if_generation=generation)
    assert bucket.read("key") == b"second"


def test_updates_at_the_same_time_lose_nothing(bucket):
    with pytest.raises(FileNotFoundError):
        bucket.update("counter", Counter, count)
    in_parallel(lambda _: bucket.update("counter", Counter, count, create=True), range(16))
    assert bucket.load("counter", Counter).count == 16


def test_listings_cross_pages_and_stay_inside_their_folder(bucket, storage):
    storage.page_size = 2
    keys = ["runs/a/1", "runs/a/2", "runs/b/1", "runs/c/deep/1", "runs/file"]
    for key in [*keys, "runs-other/1"]:
        bucket.write(key, key.encode())
    assert [(entry.key, entry.size) for entry in bucket.entries("runs")] == [(key, len(key)) for key in keys]
    assert bucket.folders("runs") == ["a", "b", "c"]
    assert bucket.folders("") == ["runs", "runs-other"]
    bucket.delete_folder("runs")
    assert [entry.key for entry in bucket.entries("")] == ["runs-other/1"]


def test_one_object_is_described_as_a_listing_would_and_a_folder_is_no_object(bucket):
    bucket.write("data/rows.csv", b"a,b")
    assert [bucket.entry("data/rows.csv")] == list(bucket.entries("data"))
    assert [bucket.entry(key) for key in ("", "data", "data/rows", "data/rows.csv/more")] == [None] * 4


@pytest.mark.parametrize("folder", ["", "logs"])
def test_a_listing_can_be_narrowed_by_how_names_begin_and_where_they_start(bucket, folder):
    inside = folder and f"{folder}/"
    for name in ("a1", "b/1", "b1", "b2", "c/b"):
        bucket.write(inside + name, b"")

    def names(**limits):
        return [entry.key.removeprefix(inside) for entry in bucket.entries(folder, **limits)]

    assert names(begins="b") == ["b/1", "b1", "b2"]
    assert names(since="b2") == ["b2", "c/b"]
    assert names(begins="b", since="b1") == ["b1", "b2"]


def test_a_folder_goes_up_and_comes_down_whole(bucket, tmp_path):
    files = {f"part {number % 3}/{number}": bytes([number]) * number for number in range(20)}
    for name, data in files.items():
        (tmp_path / "up" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "up" / name).write_bytes(data)
    bucket.upload_folder(tmp_path / "up", "copy")
    bucket.download_folder("copy", tmp_path / "down")
    assert {name: (tmp_path / "down" / name).read_bytes() for name in files} == files


def test_a_failed_download_leaves_no_file(bucket, tmp_path):
    with pytest.raises(FileNotFoundError):
        bucket.download("absent", tmp_path / "down" / "file")
    assert list((tmp_path / "down").iterdir()) == []


def test_a_lost_reply_does_not_turn_a_success_into_a_conflict(remote, storage):
    remote.save("counter", Counter())
    storage.lose_replies = 1
    remote.update("counter", Counter, count)
    assert storage.lose_replies == 0
    assert remote.load("counter", Counter).count == 1


def test_an_update_that_changes_nothing_writes_nothing(remote, storage):
    remote.save("counter", Counter())
    storage.journal.clear()
    remote.update("counter", Counter, lambda counter: None)
    assert not any(call.writes for call in storage.journal)


def test_an_update_that_comes_too_soon_after_another_is_made_once_all_the_same(remote, storage):
    storage.write_gap = 0.2
    remote.save("counter", Counter())
    first = storage.objects["results", "counter"].created
    remote.update("counter", Counter, count)
    assert remote.load("counter", Counter).count == 1
    assert storage.objects["results", "counter"].created >= first + storage.write_gap


def test_an_update_that_loses_to_a_rival_pauses_before_it_tries_again(tmp_path):
    bucket, tries = open_bucket(str(tmp_path)), []

    def lose_three_times(counter):
        tries.append(time.monotonic())
        count(counter)
        if len(tries) <= 3:
            bucket.save("counter", Counter(count=10 * len(tries)))

    assert bucket.update("counter", Counter, lose_three_times, create=True).count == 31
    assert tries[-1] - tries[0] > 0.2


@pytest.mark.parametrize("as_file", [False, True])
def test_a_slow_link_has_time_for_a_large_object(remote, storage, tmp_path, monkeypatch, as_file):
    monkeypatch.setattr(gcs, "TIMEOUT_SECONDS", 0.1)
    (tmp_path / "large").write_bytes(data := bytes(9 * 2**20))
    storage.uplink = 2**25
    remote.upload(tmp_path / "large", "large") if as_file else remote.write("large", data)
    assert remote.read("large") == data


def test_a_small_write_that_stalls_is_given_up_soon(remote, storage, monkeypatch):
    monkeypatch.setattr(gcs, "TIMEOUT_SECONDS", 0.05)
    storage.uplink = 100
    with pytest.raises(TpulineError, match="gs://results/heartbeat"):
        remote.write("heartbeat", b"{}")


def test_a_listing_gives_checksums_and_omits_folder_markers(remote):
    remote.write("data/", b"")
    remote.write("data/rows.csv", b"a,b")
    assert list(remote.entries("data")) == [Entry("data/rows.csv", 3, google_crc32c.value(b"a,b"))]


def test_a_large_file_goes_up_in_chunks_and_can_be_read_by_range(remote, tmp_path):
    data = random.Random(0).randbytes(9 * 2**20)
    (tmp_path / "large").write_bytes(data)
    remote.upload(tmp_path / "large", "large")
    assert remote.read("large") == data
    assert Client().bucket("results").blob("large").download_as_bytes(start=5, end=9) == data[5:10]


def test_a_download_that_was_damaged_on_the_way_is_refused(remote, storage):
    remote.write("key", b"whole")
    storage.objects["results", "key"].data = b"wh0le"
    with pytest.raises(TpulineError, match="gs://results/key"):
        remote.read("key")


def test_a_denied_write_names_the_permission_and_the_role(remote, storage):
    remote.write("key", b"readable")
    storage.deny = lambda call: call.writes
    assert remote.read("key") == b"readable"
    with pytest.raises(TpulineError, match=r"storage.objects.create on gs://results/key.*objectUser.*does not have"):
        remote.write("key", b"")


def test_a_missing_bucket_is_named(remote, storage):
    storage.missing.add("results")
    with pytest.raises(TpulineError, match="no bucket gs://results"):
        list(remote.entries(""))


def test_a_requester_pays_bucket_is_refused_with_the_way_round(remote, storage):
    storage.requester_pays.add("results")
    for ask in (remote.entry, remote.read, remote.folders):
        with pytest.raises(BadInput, match=r"gs://results is a Requester Pays bucket.*--billing-project"):
            ask("data")


def test_without_credentials_the_message_says_how_to_sign_in(tmp_path, monkeypatch):
    monkeypatch.delenv("STORAGE_EMULATOR_HOST", raising=False)
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "absent.json"))
    with pytest.raises(TpulineError, match="application-default login"):
        open_bucket("gs://results")


@pytest.mark.parametrize("url", ["gs://", "gs://My Bucket", "gs://-x-"])
def test_a_bad_bucket_name_is_bad_input(url):
    with pytest.raises(BadInput, match="gs://NAME"):
        open_bucket(url)


def test_a_bucket_can_be_handed_to_another_process(remote):
    remote.write("key", b"data")
    assert pickle.loads(pickle.dumps(remote)).read("key") == b"data"
