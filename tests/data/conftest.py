import itertools

import pytest

from support.datasets import Dataset


@pytest.fixture
def convert(tmp_path):
    """Converts a source into a bucket of its own."""
    numbers = itertools.count()
    return lambda source, kind="table", **options: Dataset(tmp_path / f"out{next(numbers)}", source, kind, **options)


@pytest.fixture
def written(tmp_path):
    def write(content, name="data.csv"):
        file = tmp_path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return file

    return write


@pytest.fixture
def small_parts(monkeypatch):
    """Lowers the sizes of blocks and shards, so that a small file takes a large one's path."""
    for name in "rows.delimited.BLOCK", "rows.jsonlines.BLOCK", "rows.parquet.BLOCK":
        monkeypatch.setattr(f"tpuline.data.{name}", 4096)
    for name in "shuffle.SHARD_BYTES", "series.single.SHARD_BYTES":
        monkeypatch.setattr(f"tpuline.data.{name}", 20_000)
