"""A dataset is known by its content and options, and is made once."""

import os

import pytest

from support.datasets import Dataset, table
from tpuline.cloud.storage.folder import FolderBucket
from tpuline.data import dataset
from tpuline.job.data import Data


def stamps(converted):
    return [(file.stat().st_ino, file.stat().st_mtime_ns) for file in converted.files()]


def test_unchanged_data_is_not_converted_again_wherever_it_lies(written, tmp_path):
    first = Dataset(tmp_path / "out", written(table(100)), "table")
    before = stamps(first)
    again = Dataset(tmp_path / "out", written(table(100), "moved/renamed.csv"), "table")
    assert (again.manifest, stamps(again)) == (first.manifest, before)


def test_one_changed_cell_or_option_makes_another_dataset(convert, written):
    file = written(table(100))
    digests = [convert(file, **options).manifest.digest for options in ({}, {"seed": 1}, {"target": "x"})]
    times = file.stat().st_atime_ns, file.stat().st_mtime_ns
    os.utime(written(table(100).replace("3.25", "4.25", 1)), ns=times)
    assert len({*digests, convert(file).manifest.digest}) == 4


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-5], lambda data: b"!" + data[1:], None], ids=["cut", "altered", "gone"]
)
def test_a_damaged_shard_is_written_again(written, tmp_path, damage):
    (shard,) = Dataset(tmp_path / "out", written(table(100)), "table").files("train")
    whole = shard.read_bytes()
    shard.write_bytes(damage(whole)) if damage else shard.unlink()
    Dataset(tmp_path / "out", written(table(100)), "table")
    assert shard.read_bytes() == whole


def test_an_interrupted_conversion_is_not_taken_for_a_whole_one(written, tmp_path, small_parts):
    def interrupt(phrase):
        if phrase.startswith("wrote"):
            raise KeyboardInterrupt

    file, out = written(table(4000)), tmp_path / "out"
    with pytest.raises(KeyboardInterrupt):
        dataset.convert(Data(kind="table", source=str(file)), FolderBucket(out / "bucket"), progress=interrupt)
    assert {file.suffix for file in out.rglob("*.*")} == {".tfrecord"}
    assert sorted(Dataset(out, file, "table").values("n")) == list(range(4000))
