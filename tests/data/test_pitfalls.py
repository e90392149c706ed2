"""Data that converts without fault, and would still mislead."""

import random
from datetime import date, timedelta

import pytest

from support.datasets import ALL_TRAINING, csv_of, warned
from tpuline.job.errors import BadInput

RANDOM = random.Random(0)
NOISE, OTHER = ([round(RANDOM.uniform(20, 90), 1) for _ in range(300)] for _ in range(2))
LABELS = [RANDOM.randrange(2) for _ in range(300)]


def day(n):
    return date(2024, 1, 1) + timedelta(n)


def test_ordinary_data_gives_no_warning(convert, written):
    useful = [label + RANDOM.gauss(0, 0.5) for label in LABELS]
    columns = {"year": range(1700, 2000), "age": map(int, NOISE), "useful": useful, "town": "abc" * 100}
    manifest = convert(written(csv_of(**columns, label=LABELS)), target="label").manifest
    assert (manifest.warnings, manifest.features) == ([], list(columns))


@pytest.mark.parametrize("other", ["BRICK", "brick.", "\uff42rick"])
def test_a_category_that_is_kept_in_two_spellings_is_named(convert, written, other):
    file = written(csv_of(x=NOISE, label=["brick", "grass", other] * 100))
    manifest = convert(file, target="label", types={"label": "category"}).manifest
    assert f"{other!a}" in warned(manifest, "label")
    assert "count as two categories" in warned(manifest, "label")


@pytest.mark.parametrize(
    ("name", "values"),
    [("No", range(1, 301)), ("instant", range(300, 0, -1)), ("PassengerId", RANDOM.sample(range(900), 300))],
)
def test_a_row_counter_is_no_feature_unless_the_job_says_so(convert, written, name, values):
    file = written(csv_of(**{name: values}, fare=NOISE, label=LABELS))
    manifest = convert(file, target="label").manifest
    assert manifest.features == ["fare"] and "numbers the rows" in warned(manifest, name)
    assert convert(file, target="label", types={name: "integer"}).manifest.features == [name, "fare"]


@pytest.mark.parametrize("mark", ["-999", "-9999.0", "9999", "-1", "-99.9", "-200"])
def test_a_sentinel_is_named_with_the_key_that_marks_it(convert, written, mark):
    file = written(csv_of(humidity=[mark if n % 12 == 0 else x for n, x in enumerate(NOISE)], x=OTHER))
    assert f"data.missing to [{float(mark):g}]" in warned(convert(file).manifest, "humidity")
    mended = convert(file, missing=[f"{float(mark):g}"]).manifest
    assert (mended.warnings, mended.column("humidity").missing) == ([], 25)


@pytest.mark.parametrize(
    ("leak", "target"),
    [
        ([["no", "yes"][label] for label in LABELS], LABELS),
        ([label ^ (n % 100 == 0) for n, label in enumerate(LABELS)], LABELS),
        ([label * 100 + x for label, x in zip(LABELS, OTHER, strict=True)], LABELS),
        ([x * 1.2 + RANDOM.gauss(0, 0.3) for x in OTHER], OTHER),
    ],
    ids=["renamed", "nearly", "threshold", "with tax"],
)
def test_a_feature_that_gives_the_target_away_is_named(convert, written, leak, target):
    manifest = convert(written(csv_of(fare=NOISE, alive=leak, y=target)), target="y").manifest
    assert [warning.where for warning in manifest.warnings] == ["column 'alive'"]
    assert "gives away the target 'y'" in warned(manifest, "alive")


def test_free_text_that_repeats_and_a_category_that_is_cut_are_named(convert, written):
    remarks = [f"the parcel came {n % 60} days too late" for n in range(300)]
    file = written(csv_of(remark=remarks, shop=[f"shop {n % 105}" for n in range(300)], x=NOISE))
    manifest = convert(file, split=ALL_TRAINING).manifest
    assert "free text" in warned(manifest, "remark")
    assert "only the 100 commonest" in warned(manifest, "shop")


@pytest.mark.parametrize("shops", [["north", "south", "east"], [7, 8, 9]])
def test_series_that_share_their_times_are_refused_by_the_column_that_names_them(convert, written, shops):
    file = written(csv_of(day=[day(n // 3) for n in range(300)], shop=shops * 100, sold=NOISE))
    with pytest.raises(BadInput, match="column 'shop'"):
        convert(file, "timeseries", target="sold")


@pytest.mark.parametrize("dated", [True, False])
def test_series_that_take_turns_are_named(convert, written, dated):
    columns = {"river": ["Aare", "Rhine"] * 150, "level": [x / 10 + n % 2 * 500 for n, x in enumerate(NOISE)]}
    file = written(csv_of(**columns, **({"day": map(day, range(300))} if dated else {})))
    assert "several series" in warned(convert(file, "timeseries").manifest, "river")
