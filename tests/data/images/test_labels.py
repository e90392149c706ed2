import pytest

from support.datasets import ALL_TRAINING, picture
from tpuline.job.data import Data
from tpuline.job.errors import BadInput

NAMES = [f"day {number % 2}/{number:03}.png" for number in range(20)]
HEADER = "file,kind\n"
ROWS = [f"{name},{'odd' if number % 2 else 'even'}\n" for number, name in enumerate(NAMES)]


@pytest.fixture
def labelled(convert, written, tmp_path):
    for number, name in enumerate(NAMES):
        written(picture(number), f"photos/{name}")

    def labelled(table, name="labels.csv", split=ALL_TRAINING, **options):
        return convert(tmp_path / "photos", "images", labels=str(written(table, name)), split=split, **options)

    return labelled


def by_number(dataset, target, *splits):
    numbers = {picture(number): number for number in range(len(NAMES))}
    return {numbers[row["image"]]: row[target] for row in dataset.rows(*splits)}


@pytest.mark.parametrize(
    ("table", "name"),
    [
        (HEADER + "".join(ROWS), "labels.csv"),
        (HEADER + "".join(reversed(ROWS)) + ROWS[0], "photos/labels.csv"),
        ("\ufeffFile_Name;kind\r\n" + "".join(ROWS).replace(",", ";").replace("/", "\\"), "windows.csv"),
        (HEADER + "".join(ROWS).replace(".png", "").replace("day", "./day"), "ids.csv"),
    ],
)
def test_each_image_gets_its_own_row_and_not_its_folder(labelled, table, name):
    dataset = labelled(table, name)
    assert by_number(dataset, "kind") == {number: ("even", "odd")[number % 2] for number in range(20)}
    assert (dataset.manifest.task, dataset.manifest.skipped, dataset.manifest.warnings) == ("classification", 0, [])


def test_a_number_is_predicted_as_one_and_a_column_names_the_splits(labelled):
    rows = (f"{name},{at}.5,x,{'test' if at < 5 else 'train'}\n" for at, name in enumerate(NAMES))
    dataset = labelled("file,age,note,fold\n" + "".join(rows), target="age", split={"column": "fold", "validation": 0})
    assert dataset.manifest.task == "regression"
    assert by_number(dataset, "age", "test") == {number: number + 0.5 for number in range(5)}


def test_numbered_classes_are_classes(labelled):
    dataset = labelled(HEADER + "".join(f"{name},{at % 3}\n" for at, name in enumerate(NAMES)))
    assert dataset.manifest.column("kind").vocabulary == ["0", "1", "2"]


def test_what_is_left_out_is_said(labelled):
    manifest = labelled(HEADER + "".join(ROWS[1:]) + "gone.png,odd\n" + f"{NAMES[1]},even\n").manifest
    assert manifest.examples["train"] == 18
    assert manifest.skipped_notes == [
        "labels.csv, line 21: 'gone.png' is not an image in data.source",
        f"labels.csv, line 22: an earlier row says otherwise of '{NAMES[1]}'",
    ]
    assert "no label to 2 of the images" in str(manifest.warnings[0])


def test_a_changed_label_makes_a_new_dataset(labelled):
    table = HEADER + "".join(ROWS)
    digests = [
        labelled(*each).manifest.digest for each in ([table], [table, "b.csv"], [table.replace("odd", "even", 1)])
    ]
    assert digests[0] == digests[1] != digests[2]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("name,kind\n" + "".join(ROWS), "has no column 'file'"),
        ("file,kind,size\n" + "".join(ROWS).replace("\n", ",1\n"), "name the column to predict in data.target"),
        (HEADER + "".join(f"photos/{row}" for row in ROWS), "relative to data.source"),
    ],
)
def test_a_table_that_does_not_fit_is_refused(labelled, table, message):
    with pytest.raises(BadInput, match=message):
        labelled(table)


def test_a_target_needs_labels():
    with pytest.raises(ValueError, match="table of 'labels'"):
        Data(kind="images", source="photos", target="kind")
