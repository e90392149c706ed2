import csv
import random
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from support import shared_data
from tpuline.job.errors import BadInput


def days(count):
    return [f"{datetime(2020, 1, 1) + timedelta(day):%F},{day}.5,site{day % 3}\n" for day in range(count)]


def series(lines):
    return "date,temp,site\n" + "".join(lines)


@pytest.mark.real_files
@pytest.mark.parametrize(
    ("name", "marked"),
    [("daily-min-temperatures", []), ("melbourne-dd-mm-yy", []), ("melbourne-raw-export", [567, 568, 1292])],
)
def test_the_three_melbourne_files_give_one_series_but_for_the_marked_cells(convert, name, marked):
    with shared_data("timeseries/daily-min-temperatures.csv").open() as stream:
        _, *rows = csv.reader(stream)
    expected = [
        (datetime.fromisoformat(day).replace(tzinfo=UTC).timestamp(), None if line in marked else np.float32(value))
        for line, (day, value) in enumerate(rows, 2)
    ]
    converted = convert(shared_data(f"timeseries/{name}.csv"), "timeseries")
    manifest = converted.manifest
    assert [(row["Date"], row[manifest.target]) for row in converted.rows()] == expected
    assert [note.partition(": '?")[0] for note in manifest.skipped_notes] == [f"{name}.csv, line {n}" for n in marked]
    assert manifest.skipped == len(marked)
    assert "Gaps in time: 2," in manifest.notes[0]


def test_rows_are_put_in_time_order_across_blocks_and_the_newest_are_the_test_split(convert, written, small_parts):
    lines = days(2000)
    random.Random(0).shuffle(lines)
    converted = convert(written(series(lines)), "timeseries", target="temp")
    assert len(converted.files("train")) > 3
    assert [(row["temp"], row["site"]) for row in converted.rows()] == [(n + 0.5, f"site{n % 3}") for n in range(2000)]
    assert converted.manifest.examples == {"train": 1600, "validation": 200, "test": 200}
    assert converted.manifest.test_start == converted.values("date", "test")[0]


def test_statistics_come_from_training_rows_only(convert, written):
    lines = [*days(99), "2021-01-01,1000000,unseen\n"]
    manifest = convert(written(series(lines)), "timeseries", target="temp").manifest
    temp = manifest.column("temp")
    assert (temp.mean, temp.max, temp.std) == (40, 79.5, pytest.approx(np.arange(80).std()))
    assert manifest.column("site").vocabulary == ["site0", "site1", "site2"]


def test_disk_use_does_not_grow_with_the_window(convert, written):
    short, long = (convert(written(series(days(200))), "timeseries", window=window) for window in (2, 100))
    assert short.manifest.shards == long.manifest.shards


def test_a_repeated_or_missing_time_is_skipped_and_named(convert, written):
    converted = convert(written(series([*days(30), "2020-01-02,99,site0\n", ",98,site0\n"])), "timeseries")
    assert max(converted.values("temp")) == 29.5
    assert converted.manifest.skipped_notes == [
        "data.csv, line 33: 'date' is missing",
        "data.csv, line 32: an earlier row has the same 'date'",
    ]


def test_a_series_with_no_dates_keeps_the_order_of_its_file(convert, written, small_parts):
    values = [n * 37 % 1000 for n in range(5000)]
    converted = convert(written("level\n" + "".join(f"{value}\n" for value in values)), "timeseries")
    assert converted.values("level") == values


@pytest.mark.parametrize(
    ("lines", "options", "message"),
    [
        (days(5), {}, "window of 8 needs at least 9. Lower data.window"),
        (days(50), {"window": 40}, "window of 40 needs at least 41. Lower data.window"),
        (days(50), {"target": "tmep"}, r"no column 'tmep' \(data.target\). Did you mean 'temp'"),
        (days(50), {"target": "site"}, "must be numbers. Change data.target"),
        (days(50), {"time": "site"}, "must be dates or numbers. Change data.time"),
        (days(50) * 2, {}, "one row for each time"),
    ],
)
def test_a_series_that_cannot_be_used_is_refused_with_the_fix(convert, written, lines, options, message):
    with pytest.raises(BadInput, match=message):
        convert(written(series(lines)), "timeseries", **options)
