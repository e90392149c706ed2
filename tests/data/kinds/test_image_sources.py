"""Images as people keep them: in deep TIFFs and HEIC, in folders of splits, and more than once."""

import io
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from support.datasets import ALL_TRAINING, decoded, picture
from tpuline.data.prediction.inputs import read_image
from tpuline.job.errors import BadInput

RAMP = np.linspace(0, 1, 96).reshape(8, 12)


def tiff(numbers, **options):
    Image.fromarray(numbers).save(stream := io.BytesIO(), "TIFF", **options)
    return stream.getvalue()


def signed(numbers):
    return tiff(numbers.astype(np.int16).view(np.uint16), tiffinfo={339: 2})


@pytest.mark.parametrize(
    ("save", "low", "high"),
    [
        (lambda numbers: tiff(numbers.astype(np.float32)), 0, 5000),
        (lambda numbers: tiff(numbers.astype(np.float32)), 0, 0.02),
        (lambda numbers: tiff(numbers.astype(np.int32)), 0, 2e6),
        (signed, -1000, 3000),
    ],
    ids=["floats", "small floats", "32 bits", "signed"],
)
def test_one_scale_holds_for_all_images_and_for_predict(convert, written, save, low, high):
    files = [written(save(low + RAMP * (high - low) * share), f"set/{share}/a.tif") for share in (0.2, 1)]
    converted = convert(files[0].parents[1], "images", split=ALL_TRAINING)
    faint, bright = (row["image"] for row in sorted(converted.rows(), key=lambda row: row["label"]))
    np.testing.assert_allclose([decoded(faint), decoded(bright)], [RAMP * 51, RAMP * 255], atol=1)
    assert read_image(files[0], converted.manifest) == faint


def test_what_marks_no_data_does_not_set_the_scale(convert, written):
    numbers = (RAMP * 600).astype(np.float32)
    numbers[0, :3] = np.nan, -3.4e38, -9999
    file = written(tiff(numbers, tiffinfo={42113: "-9999"}), "a.tif")
    assert convert(file, "images", split=ALL_TRAINING).manifest.image_levels == (0, 600)


def test_images_far_from_zero_keep_their_detail_and_one_that_would_flatten_the_rest_is_named(convert, written):
    files = [written(tiff((290 + RAMP * n).astype(np.float32)), f"set/{n}.tif") for n in (1, 2, 3)]
    assert convert(files[0].parent, "images", split=ALL_TRAINING).manifest.image_levels == pytest.approx((290, 293))
    with pytest.raises(BadInput, match=r"odd.tif holds numbers from 0 to 1e\+06"):
        convert(written(tiff((RAMP * 1e6).astype(np.float32)), "set/odd.tif").parent, "images")


def test_heic_is_read(convert, written):
    converted = convert(written(picture(0), "a.png"), "images", split=ALL_TRAINING)
    Image.new("RGB", (32, 16), (200, 40, 40)).save(stream := io.BytesIO(), "HEIF")
    file = written(stream.getvalue(), "IMG_1.HEIC")
    np.testing.assert_allclose(decoded(read_image(file, converted.manifest)).mean((0, 1)), (200, 40, 40), atol=4)
    assert convert(file, "images", split=ALL_TRAINING).manifest.image_shape == (16, 32, 3)


@pytest.fixture
def folders(convert, written, tmp_path):
    def of(*folders):
        for place, folder in enumerate(folders):
            for number in range(3):
                written(picture(10 * place + number), f"set/{folder}/{number}.png")
        return convert(tmp_path / "set", "images", split=ALL_TRAINING)

    return of


@pytest.mark.parametrize(
    ("training", "testing"),
    [
        ("train", "test"),
        ("TrainingSet", "Test Data"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("archive/pets_train2017", "archive/pets_testset"),
    ],
)
def test_folders_that_name_splits_are_the_splits(folders, training, testing):
    converted = folders(f"{training}/cat", f"{training}/dog", f"{testing}/cat")
    assert [Counter(converted.values("label", split)) for split in ("train", "test")] == [
        {"cat": 3, "dog": 3},
        {"cat": 3},
    ]


def test_folders_of_splits_with_no_classes_give_no_target(folders):
    manifest = folders("train", "val").manifest
    assert (manifest.target, manifest.examples) == (None, {"train": 3, "validation": 3, "test": 0})


@pytest.mark.parametrize(
    ("names", "classes"),
    [
        (["car", "train"], ["car", "train"]),
        (["steam_train", "test_tube"], ["steam_train", "test_tube"]),
        (["download/pets/cat", "download/pets/dog"], ["cat", "dog"]),
        (["cat/2020", "cat/2021", "dog"], ["cat", "dog"]),
    ],
)
def test_the_classes_are_the_first_folders_that_differ(folders, names, classes):
    assert folders(*names).manifest.column("label").vocabulary == classes


def test_a_test_folder_with_no_classes_is_left_out(folders):
    manifest = folders("train/cat", "train/dog", "test/unknown").manifest
    assert (manifest.column("label").vocabulary, manifest.skipped) == (["cat", "dog"], 3)


def test_splits_beside_other_folders_are_refused(folders):
    with pytest.raises(BadInput, match=r"\(test, train\) name splits, not classes"):
        folders("train/cat", "test/cat", "spare/cat")


def test_copies_of_a_picture_in_other_formats_share_a_split(convert, written, tmp_path):
    for number in range(30):
        for form in "PNG", "BMP":
            written(picture(number, form), f"set/{'ab'[number % 2]}/{number}.{form}")
    converted = convert(tmp_path / "set", "images", split={"test": 0.3})
    train, test = (
        {decoded(each).tobytes() for each in converted.values("image", split)} for split in ("train", "test")
    )
    assert len(converted.rows()) == 60 and test and not train & test
    assert "test images had a twin in training" in str(converted.manifest.warnings[0])


def test_a_copy_in_the_users_test_split_or_in_another_class_is_left_out(folders, written):
    written(picture(0, "BMP"), "set/test/cat/copy.bmp")
    written(picture(1, "BMP"), "set/train/dog/copy.bmp")
    manifest = folders("train/cat", "train/dog", "test/cat").manifest
    assert (manifest.examples["train"], manifest.examples["test"]) == (5, 3)
    assert sorted(manifest.skipped_notes) == [
        "test/cat/copy.bmp: the same picture is in the train split",
        "train/cat/1.png: the same picture is in another class too",
        "train/dog/copy.bmp: the same picture is in another class too",
    ]
