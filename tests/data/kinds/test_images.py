import gzip
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from support import shared_data
from support.datasets import ALL_TRAINING, decoded, picture
from tpuline.job.documents.manifest import SPLITS
from tpuline.job.errors import BadInput


@pytest.mark.real_files
def test_each_photo_is_resized_and_keeps_its_class(convert):
    source = shared_data("images/photos")
    converted = convert(source, "images", size=[32, 48])
    files = sorted(source.glob("*/*.jpg"))
    originals = np.array([Image.open(file).resize((48, 32), Image.Resampling.BILINEAR) for file in files])
    matched = set()
    for row in converted.rows():
        errors = abs(originals - decoded(row["image"])).mean(axis=(1, 2, 3))
        assert errors.min() < 8
        assert files[errors.argmin()].parent.name == row["label"]
        matched.add(errors.argmin())
    assert len(matched) == 72


@pytest.mark.slow
@pytest.mark.real_files
def test_mnist_is_read_from_its_idx_files(convert):
    source = shared_data("images/mnist")
    pixels = gzip.decompress((source / "t10k-images-idx3-ubyte.gz").read_bytes())[16:]
    labels = gzip.decompress((source / "t10k-labels-idx1-ubyte.gz").read_bytes())[8:]
    expected = Counter((pixels[784 * n :][:784], str(label)) for n, label in enumerate(labels))
    converted = convert(source, "images")
    assert converted.manifest.image_shape == (28, 28, 1)
    assert (
        Counter((decoded(row["image"]).astype(np.uint8).tobytes(), row["label"]) for row in converted.rows())
        == expected
    )


def test_images_are_known_by_content_and_an_unreadable_one_is_named(convert, written):
    written(picture(0, "BMP"), "set/cats/bitmap.jpg")
    written(bytes(5000), "set/cats/zeros.jpg")
    written(picture(1, "JPEG", (200, 200))[:-4000], "set/dogs/cut.jpg")
    written("Taken in May.", "set/README.txt")
    converted = convert(written(picture(2, "JPEG"), "set/dogs/good.JPG").parents[1], "images", split=ALL_TRAINING)
    images = {row["label"]: row["image"] for row in converted.rows()}
    assert (decoded(images["cats"]) == decoded(picture(0))).all()
    assert images["dogs"] == picture(2, "JPEG")
    assert [note.partition(":")[0] for note in converted.manifest.skipped_notes] == [
        "cats/zeros.jpg",
        "dogs/cut.jpg",
        "README.txt",
    ]


def test_too_many_bad_images_stop_the_conversion(convert, written):
    for number in range(10):
        file = written(picture(number) if number < 6 else b"no", f"set/a/{number}.png")
    with pytest.raises(BadInput, match=r"(?s)4 of 10 images are bad.*a/6.png: it is not a JPEG"):
        convert(file.parents[1], "images")


@pytest.mark.real_files
def test_the_orientation_tag_is_applied_before_resizing(convert):
    converted = convert(shared_data("images/exif"), "images", split=ALL_TRAINING)
    upright, turned = map(decoded, converted.values("image"))
    assert upright.shape == (512, 341, 3)
    assert abs(upright - turned).mean() < 4
    assert converted.manifest.task == "unlabelled"


@pytest.mark.real_files
def test_every_kind_of_png_becomes_8_bit_colour_on_white(convert):
    files = sorted(shared_data("images/pngsuite").glob("*.png"))
    expected = []
    for file in files:
        image = Image.open(file)
        if image.mode == "I;16":
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        layers = np.asarray(image.convert("RGBA")).astype(float)
        expected.append(layers[..., :3] * layers[..., 3:] / 255 + 255 - layers[..., 3:])
    found = np.array(list(map(decoded, convert(files[0].parent, "images").values("image"))))
    assert found.shape == (14, 32, 32, 3)
    assert all(abs(found - image).max(axis=(1, 2, 3)).min() <= 1.5 for image in expected)


@pytest.mark.real_files
def test_a_16_bit_gray_ramp_does_not_turn_white(convert):
    (image,) = convert(shared_data("images/pngsuite/basn0g16.png"), "images", split=ALL_TRAINING).values("image")
    assert decoded(image).shape == (32, 32)
    assert (decoded(image) == 255).mean() < 0.02


def test_classes_are_mixed_across_shards_and_no_image_changes_its_split(convert, written, small_parts):
    for number in range(600):
        folder = written(picture(number), f"set/{'ab'[number // 300]}/{number}.png").parents[1]
    before = convert(folder, "images")
    assert len(before.files("train")) > 5
    labels = np.array(before.values("label", "train")) == "a"
    assert all(0.25 < part.mean() < 0.75 for part in np.array_split(labels, 8))
    (folder / "a").rename(folder / "z")
    written(picture(600), "set/b/0.png")
    after = convert(folder, "images")
    assert all(
        set(before.values("image", split)) == set(after.values("image", split)) - {picture(600)} for split in SPLITS
    )


def test_one_colour_image_among_gray_ones_is_not_made_gray(convert, written):
    for number in range(100):
        folder = written(picture(number, mode="RGB" if number == 1 else "L"), f"set/{number:03}.png").parent
    assert convert(folder, "images").manifest.image_shape == (8, 12, 3)
    assert convert(folder, "images", channels=1).manifest.image_shape == (8, 12, 1)


def test_a_source_with_no_image_says_so(convert, written):
    with pytest.raises(BadInput, match=r"(?s)no usable examples.*data.kind.*data.csv: it is not a JPEG"):
        convert(written("a,b\n1,2\n"), "images")
