"""Sources on disk, in gs:// and at https://."""

import socket
from http.server import SimpleHTTPRequestHandler

import pytest

from support.datasets import ALL_TRAINING, Dataset, picture, table
from support.files import workbook, zipped
from support.runs import write_files
from support.storage import serve_storage
from tpuline.cloud.storage.opening import open_bucket
from tpuline.data import dataset
from tpuline.data.sources import list_files
from tpuline.job.errors import BadInput, TpulineError


@pytest.fixture(scope="module")
def storage():
    with serve_storage() as storage:
        yield storage


def test_a_missing_file_is_refused_with_the_nearest_name(convert, written):
    with pytest.raises(BadInput, match=r"wether.csv does not exist. Did you mean 'weather.csv'"):
        convert(written("a\n1\n", "weather.csv").with_name("wether.csv"))


@pytest.mark.parametrize(
    ("pattern", "names"),
    [("", ["a.csv", "b [1].txt", "deep/c.csv"]), ("/*.csv", ["a.csv"]), ("/**/*.csv", ["a.csv", "deep/c.csv"])],
)
def test_a_folder_or_a_glob_names_the_same_files_on_disk_and_in_a_bucket(storage, written, tmp_path, pattern, names):
    for name in "a.csv", "b [1].txt", "deep/c.csv", ".hidden.csv", "Thumbs.db":
        written(name, f"set/{name}")
    open_bucket("gs://globs").upload_folder(tmp_path / "set", "set")
    local, remote = (list_files(f"{root}/set{pattern}", tmp_path) for root in (tmp_path, "gs://globs"))
    assert [(file.name, file.size, file.crc32c) for file in local] == [
        (one.name, one.size, one.crc32c) for one in remote
    ]
    assert [file.name for file in remote] == names


@pytest.mark.parametrize("kind", ["table", "images"])
def test_a_source_in_a_bucket_is_recognised_with_no_download(storage, convert, written, tmp_path, kind):
    for number in range(6):
        written(
            *((table(20 + number), f"set/{number}.csv") if kind == "table" else (picture(number), f"set/{number}.png"))
        )
    open_bucket(f"gs://{kind}").upload_folder(tmp_path / "set", "set")
    first = Dataset(tmp_path / "out", f"gs://{kind}/set", kind)
    assert first.manifest == convert(tmp_path / "set", kind).manifest
    storage.journal.clear()
    assert Dataset(tmp_path / "out", f"gs://{kind}/set/", kind).manifest == first.manifest
    assert [call.key for call in storage.journal if call.permission.endswith("get") and call.key != "set"] == []


def test_one_object_takes_no_listing_and_a_glob_lists_only_from_its_fixed_start(storage, tmp_path):
    for key in "train-0", "train-1", "other/a":
        open_bucket("gs://narrow").write(key, b"x")
    storage.journal.clear()
    assert [file.name for file in list_files("gs://narrow/train-0", tmp_path)] == ["train-0"]
    assert [call.permission for call in storage.journal] == ["storage.objects.get"]
    assert [file.name for file in list_files("gs://narrow/train-*", tmp_path)] == ["train-0", "train-1"]
    listed = {call.key for call in storage.journal if call.permission.endswith("list")}
    assert listed == {"train-", "_delta_log/", ".hoodie/"}


@pytest.fixture(params=["folder", "bucket", "archive"])
def placed(request, storage, written, tmp_path):
    """Puts files somewhere, and gives their source."""

    def place(files):
        if request.param == "archive":
            return written(zipped({f"t/{name}": content for name, content in files.items()}), "t.zip")
        folder = write_files(tmp_path / "t", files)
        if request.param == "folder":
            return folder
        open_bucket("gs://placed").upload_folder(folder, tmp_path.name)
        return f"gs://placed/{tmp_path.name}"

    return place


def test_folders_of_partitions_are_columns_and_uncommitted_rows_are_no_data(convert, placed):
    files = {"land=de/0.csv": "x\n1\n", "land=fr/0.csv": "x\n2\n", "_temporary/0/land=it/0.csv": "x\n3\n"}
    rows = convert(placed(files), split=ALL_TRAINING).rows()
    assert sorted((row["x"], row["land"]) for row in rows) == [(1, "de"), (2, "fr")]


def test_what_spark_leaves_is_no_data_of_any_kind(convert, placed):
    files = {"part-0": "ab" * 50, "_temporary/0/part-1": "c", "_committed_12": "d", "_started_12": "e"}
    assert set(convert(placed(files), "text", split=ALL_TRAINING).manifest.column("text").vocabulary) <= set("ab\n")


@pytest.mark.parametrize("log", ["_delta_log/0.json", "deep/.hoodie/0.commit"])
def test_a_table_that_keeps_deleted_rows_is_refused(convert, placed, log):
    with pytest.raises(BadInput, match="table, whose files also hold deleted"):
        convert(placed({"deep/0.csv": table(5), log: "{}"}))


@pytest.mark.parametrize("part", ["land=de", "land=*/*.csv", "land=de/part*"])
def test_so_is_a_part_of_it(storage, tmp_path, part):
    write_files(tmp_path / "t", {"land=de/part-0.csv": table(5), "_delta_log/0.json": "{}"})
    open_bucket("gs://lake").upload_folder(tmp_path / "t", "t")
    for root in tmp_path, "gs://lake":
        with pytest.raises(BadInput, match="Delta Lake table"):
            list_files(f"{root}/t/{part}", tmp_path)


def test_a_partition_that_was_renamed_is_converted_again(written, tmp_path):
    folder = written(table(5), "t/land=de/0.csv").parent
    Dataset(tmp_path, folder.parent, "table", split=ALL_TRAINING)
    folder.rename(folder.with_name("land=fr"))
    assert set(Dataset(tmp_path, folder.parent, "table", split=ALL_TRAINING).values("land")) == {"fr"}


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("a.csv", table(5).encode(), "table"),
        ("a.xlsx", workbook(Sheet=[["a"], [1]]), "table"),
        ("a.zip", zipped({"a.csv": table(5)}), "table"),
        ("a.png", picture(0), "images"),
    ],
    ids=["text", "workbook", "archive", "image"],
)
def test_an_object_that_is_stored_gzipped_gives_what_its_file_gives(storage, convert, written, name, content, kind):
    storage.put_gzipped("packed", f"{name}/{name}", content)
    local = convert(written(content, name), kind, split=ALL_TRAINING).rows()
    for source in f"gs://packed/{name}", f"gs://packed/{name}/{name}":
        assert convert(source, kind, split=ALL_TRAINING).rows() == local


def test_a_long_listing_is_taken_in_pages(storage, tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "page_size", 10)
    bucket = open_bucket("gs://many")
    for number in range(55):
        bucket.write(f"set/{number:02}", b"x")
    storage.journal.clear()
    assert [file.name for file in list_files("gs://many/set", tmp_path)] == [f"{number:02}" for number in range(55)]
    assert sum(call.permission.endswith("list") for call in storage.journal) == 6


@pytest.mark.slow  # It drives openssl.
def test_an_address_gives_what_its_file_gives_and_errors_keep_its_secrets(convert, written, website):
    local = convert(written(table(50)))
    signed_in = website.replace("//", "//ada:secret@")
    assert convert(f"{signed_in}/data.csv?signature=secret").manifest == local.manifest
    fetched = convert(f"{website}/{local.files('train')[0].relative_to(local.scratch.parent)}", "tfrecords")
    assert fetched.values("n") == local.values("n", "train")
    for path, message in ("absent.csv", "answered 404"), ("", "is a web page"):
        with pytest.raises(BadInput, match=message) as refusal:
            convert(f"{signed_in}/{path}?signature=secret")
        assert "secret" not in str(refusal.value)


@pytest.mark.slow  # It drives openssl.
def test_a_download_is_tried_again_after_trouble_that_may_pass(written, website, tmp_path, monkeypatch):
    def cut_off(handler):
        handler.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 99999\r\n\r\nhalf")

    def serve(*answers):
        left = list(answers)
        monkeypatch.setattr(SimpleHTTPRequestHandler, "do_GET", lambda handler: left.pop(0)(handler))
        return list_files(f"{website}/data.csv", tmp_path)

    whole, content = SimpleHTTPRequestHandler.do_GET, written(table(50)).read_bytes()
    busy = [lambda handler, status=status: handler.send_error(status) for status in (503, 429)]
    assert serve(*busy, cut_off, lambda handler: None, whole)[0].read() == content
    with pytest.raises(BadInput, match="answered 403"):
        serve(lambda handler: handler.send_error(403), whole)


def test_a_download_that_keeps_failing_ends_with_the_cause(tmp_path, monkeypatch):
    monkeypatch.setattr("tpuline.data.download.TRIES", 2)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as deaf, pytest.raises(TpulineError, match=r"could not be downloaded \(ConnectionError\)"):
        deaf.bind(("127.0.0.1", 0))
        list_files(f"https://127.0.0.1:{deaf.getsockname()[1]}/data.csv", tmp_path)


@pytest.mark.parametrize("kind", ["table", "timeseries", "text", "images"])
def test_a_source_that_changes_while_it_is_read_is_not_stored_under_its_old_name(written, tmp_path, monkeypatch, kind):
    texts = ["y\n" + "".join(f"{n % 7}.{digit}\n" for n in range(200)) for digit in (1, 2)]
    old, new = (picture(0), picture(1)) if kind == "images" else (text.encode() for text in texts)
    file, kind_of = written(old, "in/source"), dataset.kind_of
    with monkeypatch.context() as patch, pytest.raises(BadInput, match="source changed while it was read"):
        # Called between the listing and the reading.
        patch.setattr(dataset, "kind_of", lambda data: file.write_bytes(new) and kind_of(data))
        Dataset(tmp_path, file, kind, split=ALL_TRAINING)
    assert not list(tmp_path.rglob("manifest.json"))
