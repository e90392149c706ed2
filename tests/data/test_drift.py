from support.datasets import csv_of
from tpuline.data.drift import broken_columns


def test_codes_that_older_readers_took_for_numbers_are_no_broken_column(convert, written):
    file = written(csv_of(zip=["02134", "94110"] * 9))
    old, new = convert(file, types={"zip": "integer"}).manifest, convert(file).manifest
    assert broken_columns(old, new) == ["column 'zip' held numbers and now holds text"]
    assert broken_columns(old.model_copy(update={"revision": 1}), new) == []
