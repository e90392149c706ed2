"""Columns that are not what their cells say at face value."""

import json
import unicodedata
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.datasets import ALL_TRAINING, csv_of, read_rows, warned
from tpuline.data.splits import split_by_hash
from tpuline.job.documents.manifest import SPLITS
from tpuline.job.errors import BadInput

NOISE = [n * 37 % 101 + 0.5 for n in range(60)]


def moments(seconds):
    return [f"{datetime.fromtimestamp(one, UTC):%Y-%m-%d %H:%M}" for one in seconds]


@pytest.mark.parametrize("codes", [["02134", "00501", "94110"], ["001", "01", "1"]])
def test_codes_keep_their_leading_zeros(convert, written, codes):
    manifest = convert(written(csv_of(code=codes * 20, x=NOISE))).manifest
    assert (manifest.column("code").type, sorted(manifest.column("code").vocabulary)) == ("category", sorted(codes))
    assert "leading zeros" in warned(manifest, "code")
    assert read_rows(written(f"code,x\n{codes[2]},1\n", "new.csv"), manifest)["code"] == [codes[2]]


def test_a_leading_zero_deep_in_a_file_is_seen(convert, written, small_parts):
    codes = [str(10_000 + n % 7) for n in range(4000)]
    codes[2500] = "02134"
    assert "02134" in convert(written(csv_of(code=codes, x=[1.5] * 4000))).values("code")


def test_a_row_keeps_the_split_that_its_code_gave_as_a_number(convert, written):
    converted = convert(written(csv_of(zip=[f"{n:05}" for n in range(200)])))
    expected = split_by_hash({"zip": pa.array(range(200))}, converted.manifest.split)
    for number, split in enumerate(SPLITS):
        assert sorted(map(int, converted.values("zip", split))) == [n for n in range(200) if expected[n] == number]


def test_a_padded_month_and_a_given_type_stay_numbers(convert, written):
    file = written(csv_of(month=["01", "02", "11"] * 20, code=["007", "010"] * 30))
    manifest = convert(file, types={"code": "integer"}).manifest
    assert ([column.type for column in manifest.columns], manifest.warnings) == (["integer", "integer"], [])


@pytest.mark.parametrize("prefix", ["PC ", "A/5. ", "SOTON/O.Q. "])
def test_codes_that_are_mostly_digits_lose_no_row(convert, written, prefix):
    tickets = [f"{prefix * (n % 4 == 0)}{17_000 + 13 * n}" for n in range(60)]
    converted = convert(written(csv_of(ticket=tickets, x=NOISE)))
    assert sorted(converted.values("ticket")) == sorted(tickets)
    assert "holds codes" in warned(converted.manifest, "ticket")


def test_namibia_is_a_class_among_countries(convert, written):
    converted = convert(written(csv_of(x=NOISE, country=["NA", "ZA", "BW"] * 20)), target="country")
    assert (converted.values("country").count("NA"), converted.manifest.skipped) == (20, 0)
    assert "Namibia" in warned(converted.manifest, "country")


def test_na_among_other_classes_is_missing_and_is_pointed_out(convert, written):
    file = written(csv_of(x=NOISE, kind=["NA", "cat", "dog"] * 20))
    manifest = convert(file, target="kind").manifest
    assert manifest.skipped == 20 and "data.missing" in warned(manifest, "kind")
    assert convert(file, target="kind", missing=[]).values("kind").count("NA") == 20


def test_predict_keeps_namibia_in_a_file_of_one_row(convert, written):
    manifest = convert(written(csv_of(x=NOISE, country=["NA", "ZA", "BW"] * 20))).manifest
    assert read_rows(written("x,country\n1,NA\n", "new.csv"), manifest)["country"] == ["NA"]


@pytest.mark.parametrize("every", [2, 4, 10])
def test_a_column_with_many_infinities_stays_numbers(convert, written, every):
    converted = convert(written(csv_of(ratio=["-inf" if n % every == 0 else x for n, x in enumerate(NOISE)], x=NOISE)))
    column = converted.manifest.column("ratio")
    assert (column.type, column.missing, len(converted.rows())) == ("float", 60 // every, 60)
    assert f"{60 // every} of its numbers are infinite" in warned(converted.manifest, "ratio")
    assert read_rows(written("ratio,x\ninf,1\n2.5,1\n", "new.csv"), converted.manifest)["ratio"] == [None, 2.5]


def test_accents_composed_in_two_ways_are_one_category(convert, written):
    apart = unicodedata.normalize("NFD", "Zürich")
    manifest = convert(written(csv_of(town=["Zürich", apart, "Bern"] * 20, x=NOISE))).manifest
    assert sorted(manifest.column("town").vocabulary) == ["Bern", "Zürich"]
    assert read_rows(written(f"town,x\n{apart},1\n", "new.csv"), manifest)["town"] == ["Zürich"]


@pytest.mark.parametrize("form", ["parquet", "jsonl"])
def test_a_list_of_floats_is_a_vector(convert, written, form):
    rows = [{"v": [x, -1e-7, 2.0], "x": x} for x in NOISE]
    file = written("\n".join(map(json.dumps, rows)), f"rows.{form}")
    if form == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), file)
    converted = convert(file)
    assert (converted.manifest.column("v").length, "v" in converted.manifest.features) == (3, True)
    assert all(row["v"] == pytest.approx([row["x"], -1e-7, 2]) for row in converted.rows())
    assert read_rows(file, converted.manifest)["v"] == [row["v"] for row in rows]


def test_lists_of_many_lengths_are_pointed_out(convert, written):
    text = "\n".join(json.dumps({"v": [x] * (1 + n % 3), "x": x}) for n, x in enumerate(NOISE))
    assert "one length" in warned(convert(written(text, "rows.jsonl")).manifest, "v")


@pytest.mark.parametrize(
    ("spell", "second"),
    [
        (lambda n: f"{1995 + n // 4}Q{n % 4 + 1}", "1995-04-01 00:00"),
        (lambda n: f"Q{n % 4 + 1} {1995 + n // 4}", "1995-04-01 00:00"),
        (lambda n: f"{1995 + n // 12}M{n % 12 + 1:02}", "1995-02-01 00:00"),
        (lambda n: f"{2020 + n // 50}-W{n % 50 + 1:02}", "2020-01-06 00:00"),
        (lambda n: 45_000 + n, "2023-03-16 00:00"),
        (lambda n: 45_000 + n / 4, "2023-03-15 06:00"),
    ],
)
def test_periods_and_date_serials_are_times(convert, written, spell, second):
    file = written(csv_of(date=[spell(n) for n in reversed(range(60))], y=NOISE[::-1]))
    converted = convert(file, "timeseries")
    assert (moments(converted.values("date"))[1], converted.values("y")) == (second, NOISE)
    assert read_rows(file, converted.manifest) == {"date": converted.values("date"), "y": NOISE}


@pytest.mark.parametrize(
    ("parts", "first"),
    [
        ({"year": [2021] * 24, "month": [12] * 24, "day": [31] * 24, "hour": range(24)}, "2021-12-31 00:00"),
        ({"Date": ["16/12/2006"] * 24, "Time": [f"{n}:24:00" for n in range(24)]}, "2006-12-16 00:24"),
        ({"month": ["Mar"] * 24, "year": range(1990, 2014)}, "1990-03-01 00:00"),
    ],
)
def test_a_time_may_be_spread_over_columns(convert, written, parts, first):
    file = written(csv_of(**{name: list(cells)[::-1] for name, cells in (parts | {"y": NOISE[:24]}).items()}))
    converted = convert(file, "timeseries", time=list(parts), window=2, split=ALL_TRAINING)
    assert (moments(converted.values(converted.manifest.time))[0], converted.values("y")) == (first, NOISE[:24])
    assert read_rows(file, converted.manifest, converted.data)["y"] == NOISE[:24]


def test_a_lost_part_of_the_time_is_named(convert, written):
    with pytest.raises(BadInput, match="no column 'month'"):
        convert(written(csv_of(year=range(1950, 2010), y=NOISE)), "timeseries", time=["year", "month"])


def test_a_hive_partition_is_a_column_and_moves_no_row(convert, written):
    for year, values in (2023, NOISE[:30]), (2024, NOISE[30:]):
        file = written(csv_of(x=values), f"hive/year={year}/city=New%20York/part.csv")
    converted, flat = convert(file.parents[2]), convert(written(csv_of(x=NOISE)))
    assert {row["x"]: (row["year"], row["city"]) for row in converted.rows()} == {
        x: (2023 + n // 30, "New York") for n, x in enumerate(NOISE)
    }
    assert sorted(converted.values("x", "test")) == sorted(flat.values("x", "test")) != []
    last = convert(file.parents[2] / "*/*/*.csv").manifest
    assert read_rows(file, last)["year"] == [2024] * 30
