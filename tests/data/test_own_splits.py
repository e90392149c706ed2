"""Splits that the user made, by source or by column."""

import pytest

from support.datasets import csv_of, picture, warned
from tpuline.cloud.storage.folder import FolderBucket
from tpuline.data import dataset
from tpuline.job.data import Data
from tpuline.job.errors import BadInput


def rows(numbers, labels=("no", "yes"), **more):
    return csv_of(n=numbers, y=[labels[number % len(labels)] for number in numbers], **more)


def test_each_source_is_its_split_and_one_left_out_is_cut_from_training(convert, written):
    source = {"test": written(rows(range(1000, 1050)), "b/rows.csv"), "train": written(rows(range(400)), "a/rows.csv")}
    table = convert(source, target="y", types={"n": "integer"})

    assert sorted(table.values("n", "test")) == list(range(1000, 1050))
    assert sorted(table.values("n", "train", "validation")) == list(range(400))
    assert 25 < table.manifest.examples["validation"] < 55
    assert table.manifest.column("n").max < 400


def test_the_same_files_in_other_roles_are_another_dataset(tmp_path, written):
    one, other = str(written(rows(range(40)), "a.csv")), str(written(rows(range(50, 57)), "b.csv"))
    for split in "test", "validation":
        data = Data(kind="table", source={"train": one, split: other})
        assert dataset.convert(data, FolderBucket(tmp_path / "bucket")).examples[split] == 7


@pytest.mark.parametrize("kind", ["table", "text", "images"])
def test_a_file_in_two_splits_is_refused(convert, written, kind):
    file = written(rows(range(40)))
    with pytest.raises(BadInput, match=r"data\.csv is in both train and test"):
        convert({"train": file.parent, "test": file}, kind)


@pytest.mark.parametrize(
    ("words", "validation"), [(["Train", "train", " val", "TEST"], 100), (["train", "train", "train", "test"], None)]
)
def test_a_column_names_each_rows_split_and_is_no_feature(convert, written, words, validation):
    file = written(rows(range(400), Fold=words * 100))
    table = convert(file, target="y", types={"n": "integer"}, split={"column": "fold"})

    assert sorted(table.values("n", "test")) == list(range(3, 400, 4))
    assert table.manifest.examples["validation"] in ([validation] if validation else range(15, 45))
    assert (table.manifest.features, sum(table.manifest.examples.values())) == (["n"], 400)


def test_numbered_folds_are_refused_with_their_place(convert, written):
    with pytest.raises(BadInput, match=r"data\.csv, line 2: '0' in 'fold' .* names no split"):
        convert(written(rows(range(6), fold=[0, 1, 2] * 2)), split={"column": "fold"})


def test_classes_that_end_in_a_full_stop_in_the_test_file_are_the_training_classes(convert, written):
    source = {"train": written(rows(range(60)), "a.csv"), "test": written(rows(range(4), ("no.", "Yes.")), "b.csv")}
    table = convert(source, target="y")

    assert table.manifest.column("y").vocabulary == ["no", "yes"]
    assert sorted(table.values("y", "test")) == ["no", "no", "yes", "yes"]
    assert "'Yes.' is read as 'yes', 'no.' is read as 'no'" in warned(table.manifest, "y")


def test_classes_that_training_lacks_are_named(convert, written):
    def tested_on(*labels):
        source = {"train": written(rows(range(60)), "a.csv"), "test": written(rows(range(6), labels), "b.csv")}
        return convert(source, target="y").manifest

    assert "Training lacks 1 of the 3 classes, such as 'maybe'" in warned(tested_on("no", "maybe"), "y")
    with pytest.raises(BadInput, match="Training lacks 2 of the 4 classes, such as 'ja'"):
        tested_on("ja", "nee")


def test_a_column_that_the_test_file_lacks_is_named(convert, written):
    source = {"train": written(rows(range(60), size=[1.5, 2.5, 4] * 20), "a.csv"), "test": written(rows([1]), "b.csv")}
    assert any(str(each).startswith("b.csv") and "'size'" in each.why for each in convert(source).manifest.warnings)


def test_a_text_takes_its_validation_split_from_a_file_and_its_test_split_from_the_end(convert, written):
    source = {"train": written("a" * 90 + "z" * 10, "a.txt"), "validation": written("held out", "b.txt")}
    text = convert(source, "text", window=4)

    assert [text.values("text", split) for split in text.manifest.shards] == [["a" * 90], ["held out"], ["z" * 10]]
    assert text.manifest.test_start == 98


def test_images_keep_the_split_of_their_folder(convert, written, tmp_path):
    for seed in range(46):
        written(picture(seed), f"{'test' if seed < 6 else 'train'}/{'ab'[seed % 2]}/{seed}.png")
    images = convert({split: tmp_path / split for split in ("train", "test")}, "images", split={"validation": 0.25})

    assert set(images.values("image", "test")) == {picture(seed) for seed in range(6)}
    assert 4 < images.manifest.examples["validation"] == 40 - images.manifest.examples["train"]
    assert images.manifest.column("label").vocabulary == ["a", "b"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"kind": "text", "split": {"column": "fold"}}, "split.column is for a table"),
        ({"source": {"train": "a"}, "split": {"column": "fold"}}, "with one source"),
        ({"features": ["fold"], "split": {"column": "fold"}}, "names the splits"),
        ({"target": "y", "weight": "y"}, "its own weight"),
    ],
)
def test_keys_that_contradict_each_other_are_refused(keys, message):
    with pytest.raises(ValueError, match=message):
        Data(**{"kind": "table", "source": "a.csv"} | keys)
