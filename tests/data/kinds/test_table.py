import csv
import os
from collections import Counter

import numpy as np
import pytest

from support import shared_data
from support.datasets import ALL_TRAINING, table
from tpuline.job.documents.manifest import SPLITS
from tpuline.job.errors import BadInput


@pytest.mark.real_files
@pytest.mark.parametrize("name", ["penguins.csv", "penguins_raw.csv"])
def test_every_cell_of_the_penguins_comes_through(convert, name):
    converted = convert(shared_data(f"tables/{name}"))
    readers = {"float": lambda cell: float(np.float32(cell)), "integer": int}
    readers["time"] = lambda cell: int(np.datetime64(cell, "s").astype(int))
    with shared_data(f"tables/{name}").open() as stream:
        expected = [
            tuple(
                None if row[one.name] == "NA" else readers.get(one.type, str)(row[one.name])
                for one in converted.manifest.columns
            )
            for row in csv.DictReader(stream)
        ]
    assert Counter(tuple(row.values()) for row in converted.rows()) == Counter(expected)
    numbers = [one for one in converted.manifest.columns if one.type in ("float", "integer")]
    assert len(numbers) == {"penguins.csv": 5, "penguins_raw.csv": 7}[name]
    assert "Individual ID" not in converted.manifest.features


def test_rows_grouped_by_class_are_mixed_within_and_across_shards(convert, written, small_parts):
    converted = convert(written(table(4000)), target="label")
    labels = np.array(converted.values("label", "train")) == "first"
    assert len(converted.files("train")) > 5
    assert all(0.3 < part.mean() < 0.7 for part in np.array_split(labels, len(labels) // 100))
    assert sorted(converted.values("n")) == list(range(4000))


@pytest.mark.real_files
def test_the_penguins_are_not_written_species_by_species(convert):
    species = convert(shared_data("tables/penguins.csv"), target="species").values("species", "train")
    assert all(len(set(species[start : start + 32])) == 3 for start in range(0, 256, 32))


def test_a_row_keeps_its_split_as_the_data_grows_and_changes_its_form(convert, written):
    before = convert(written(table(300)))
    rows = [line.split(",") for line in table(300).splitlines()] + [["0.5", "1", "third"]]
    # Other order of rows and columns, other letter case in the header, another seed, and 'n' now holds a fraction.
    grown = "LABEL,X,N\n" + "".join(",".join(row[::-1]) + "\n" for row in rows[:0:-1])
    after = convert(written(grown), seed=5)
    for split in SPLITS:
        assert set(before.values("n", split)) == set(after.values("N", split)) - {0.5} != set()


def test_the_shares_hold_and_a_key_keeps_its_rows_together(convert, written):
    text = "a,b,customer\n" + "".join(f"{n % 100},{n // 100},c{n % 50}\n" for n in range(10_000))
    examples = convert(written(text), split={"validation": 0.2, "test": 0.1}).manifest.examples
    assert examples == pytest.approx({"train": 7000, "validation": 2000, "test": 1000}, abs=130)
    keyed = convert(written(text), key=["customer"])
    assert sum(len(set(keyed.values("customer", split))) for split in SPLITS) == 50
    assert "customer" not in keyed.manifest.features


def test_the_bytes_depend_on_the_seed_and_not_on_the_cores(convert, written, small_parts, monkeypatch):
    found = []
    for cores, seed in (1, 0), (7, 0), (7, 1):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _, cores=cores: range(cores), raising=False)
        converted = convert(written(table(3000)), seed=seed)
        found.append(([file.read_bytes() for file in converted.files()], converted.manifest.columns))
    assert found[0] == found[1]
    assert found[1][0] != found[2][0]


def test_statistics_come_from_training_rows_only(convert, written, small_parts):
    converted = convert(written(table(3000)))
    values, column = converted.values("n", "train"), converted.manifest.column("n")
    assert (column.mean, column.std) == pytest.approx((np.mean(values), np.std(values)), rel=1e-12)
    label = converted.manifest.column("label")
    assert dict(zip(label.vocabulary, label.counts, strict=True)) == Counter(converted.values("label", "train"))


def test_missing_values_are_counted_and_a_label_is_never_filled(convert, written):
    converted = convert(written("x,y,label\n1.5,2,a\n2.5, NA,b\n,,\n3.5,4, n/a\n"), target="label", split=ALL_TRAINING)
    assert sorted(converted.rows(), key=str) == [{"x": 1.5, "y": 2, "label": "a"}, {"x": 2.5, "y": None, "label": "b"}]
    assert [(column.missing, column.mean) for column in converted.manifest.columns[:2]] == [(0, 2), (1, 2)]
    assert converted.manifest.skipped_notes == ["data.csv, line 5: 'label' is missing"]


@pytest.mark.parametrize("spelling", ["{}", "{}.0"])
def test_large_whole_numbers_stay_distinct(convert, written, spelling):
    stamps = [1700000000, 1700000001, 2**62 + 1]
    converted = convert(written("at\n" + "".join(spelling.format(at) + "\n" for at in stamps)), split=ALL_TRAINING)
    assert sorted(converted.values("at")) == stamps


@pytest.mark.parametrize(
    ("distinct", "types", "task"),
    [
        (3, {}, "classification"),
        (40, {}, "regression"),
        (3, {"y": "integer"}, "regression"),
        (40, {"y": "category"}, "classification"),
    ],
)
def test_a_target_of_few_whole_numbers_names_classes(convert, written, distinct, types, task):
    text = "x,y\n" + "".join(f"{n},{n % distinct}\n" for n in range(200))
    manifest = convert(written(text), target="y", types=types).manifest
    assert manifest.task == task
    assert len(manifest.column("y").vocabulary) == distinct * (task == "classification")


def test_bad_rows_are_named_and_past_the_share_conversion_stops(convert, written):
    text = table(100) + "100,oops,first\n" * 4 + "101,1\n102,2.5,first\n"
    assert convert(written(text)).manifest.skipped == 5
    with pytest.raises(BadInput, match=r"(?s)5 of 106 rows are bad.*line 102: 'oops' in 'x' is not a number.*max_bad"):
        convert(written(text), max_bad=0.01)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("x,y\n1,\n2,\n", {"target": "y"}, "no usable examples"),
        (table(9), {"features": ["z"]}, r"no column 'z' \(data.features\). Choose from: n, x, label"),
        ("x,y\n1,\n2,\n", {"features": ["y"]}, "'y' has no value in the training split"),
        ("x,y\n" + "".join(f"{n},id{n}\n" for n in range(11_000)), {"target": "y"}, "free text or an id"),
    ],
    ids=["no label", "no column", "empty column", "id as target"],
)
def test_a_table_that_cannot_be_used_is_refused_with_the_cause(convert, written, text, options, message):
    with pytest.raises(BadInput, match=message):
        convert(written(text), split=ALL_TRAINING, **options)


def test_a_rename_joins_files_that_spell_a_column_in_two_ways(convert, tmp_path):
    (folder := tmp_path / "weeks").mkdir()
    (folder / "1.csv").write_text("Hours,y\n1.5,2\n")
    (folder / "2.csv").write_text("hours_per_week,y\n2.5,3\n")
    dataset = convert(folder, rename={"hours": "hours_per_week"}, split={"validation": 0, "test": 0})
    assert sorted(dataset.values("hours_per_week")) == [1.5, 2.5]
    (folder / "3.csv").write_text("hours,hours_per_week,y\n1,2,3\n")
    with pytest.raises(BadInput, match=r"3.csv: data.rename makes 'hours_per_week' of both 'hours' and"):
        convert(folder, rename={"hours": "hours_per_week"})


def test_an_excluded_key_splits_the_rows_and_is_not_stored_and_its_repeats_are_counted(convert, written):
    file = written("patient,x,y\n" + "".join(f"p{min(row, 80 + row % 5)},{row % 7}.5,{row}.5\n" for row in range(100)))
    kept, excluded = (convert(file, target="y", key=["patient"], exclude=each) for each in ([], ["Patient"]))
    assert excluded.values("y", "test") == kept.values("y", "test")
    assert not any(b"patient" in file.read_bytes() for file in excluded.files())
    assert "5 of its 85 keys repeat, in 20 rows" in str(excluded.manifest.warnings[-1])
    with pytest.raises(BadInput, match=r"no column 'patiens'\. Did you mean 'patient'"):
        convert(file, exclude=["patiens"])
