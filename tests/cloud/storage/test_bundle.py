import io
import os
import zipfile

import pytest

from support import store_bundle, store_code
from support.runs import write_files
from support.storage import serve_storage
from tpuline.cloud.storage import bundle
from tpuline.cloud.storage.opening import local_bucket, open_bucket
from tpuline.job import layout
from tpuline.job.errors import TpulineError
from tpuline.trainer.cache import fetch_code


def test_the_same_content_has_the_same_name_anywhere_at_any_time(tmp_path):
    one, other = (write_files(tmp_path / name, {"a.py": "a", "b.py": "b"}) for name in ("one", "other"))
    os.utime(other / "a.py", (0, 0))
    assert store_code(local_bucket(), one) == store_code(local_bucket(), other)
    (other / "a.py").write_text("changed")
    assert store_code(local_bucket(), one) != store_code(local_bucket(), other)


def test_code_unpacks_with_its_programs_empty_files_and_kept_folders(tmp_path):
    folder = write_files(tmp_path / "code", {"run.sh": "true", "lib/__init__.py": "", "logs/.gitkeep": ""})
    (folder / "run.sh").chmod(0o700)
    node = bundle.unpack(local_bucket(), store_code(local_bucket(), folder), tmp_path / "node")
    assert sorted(str(path.relative_to(node)) for path in node.rglob("*")) == [
        "lib",
        "lib/__init__.py",
        "logs",
        "run.sh",
    ]
    assert (os.access(node / "run.sh", os.X_OK), (node / "logs").is_dir()) == (True, True)


def test_an_edit_moves_that_file_alone_to_the_bucket_and_to_the_node(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    folder = write_files(tmp_path / "code", {"train.py": "first", "weights.bin": "w" * 9999})
    with serve_storage() as storage:
        bucket = open_bucket("gs://bucket")
        fetch_code(bucket, store_code(bucket, folder), tmp_path / "before")
        (folder / "train.py").write_text("second")
        storage.journal.clear()
        after = fetch_code(bucket, store_code(bucket, folder), tmp_path / "after")
        moved = [call for call in storage.journal if call.key.startswith("files/") and "list" not in call.permission]
        assert [(call.writes, bucket.read(call.key)) for call in moved] == [(True, b"second"), (False, b"second")]
    assert (after / "weights.bin").read_text() == "w" * 9999


def test_a_damaged_file_is_named_and_never_run(tmp_path):
    name = store_code(bucket := local_bucket(), write_files(tmp_path / "code", {"train.py": "whole"}))
    bucket.write(next(bucket.entries(layout.FILES)).key, b"who")
    with pytest.raises(TpulineError, match=r"not the train\.py that was sent"):
        bundle.unpack(bucket, name, tmp_path / "node")


def test_the_first_releases_zip_opens_and_compares_with_todays_code(tmp_path):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("train.py", "same")
    bucket = local_bucket()
    old, new = (
        store_bundle(bucket, packed.getvalue()),
        store_code(bucket, write_files(tmp_path / "a", {"train.py": "same"})),
    )
    assert (bundle.unpack(bucket, old, tmp_path / "node") / "train.py").read_text() == "same"
    assert bundle.checksums(bucket, old) == bundle.checksums(bucket, new)


def test_tpulines_bundle_has_the_pins_of_nodes_and_not_those_of_development():
    names = set(zipfile.ZipFile(io.BytesIO(bundle.pack_tpuline())).namelist())
    assert {"tpuline/requirements/tpu-vm.txt", "tpuline/trainer/script/strict.sh"} <= names
    assert [name for name in names if name.endswith(("dev.txt", ".in", ".pyc"))] == []
