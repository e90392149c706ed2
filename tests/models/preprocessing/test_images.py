import io
from functools import cache

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image

from support.datasets import decoded
from support.serving import converted, example, write_records
from tpuline.data.images.pixels import normalised
from tpuline.job.documents.manifest import Column
from tpuline.models.preprocessing.images import as_converted
from tpuline.models.preprocessing.preprocess import Preprocessor
from tpuline.models.spec import INPUT
from tpuline.models.tasks import task_of

SIDES = st.integers(1, 300)


@cache
def exported(shape):
    return tf.function(lambda files: as_converted(files, shape), [tf.TensorSpec([None], tf.string)], autograph=False)


@pytest.mark.parametrize("shape", [(28, 21, 1), (17, 32, 3)])
@settings(max_examples=60)
@given(st.none() | st.tuples(SIDES, SIDES), st.sampled_from(["L", "RGB"]), st.sampled_from(["JPEG", "PNG", "GIF"]))
def test_an_export_sees_in_a_file_the_very_pixels_that_training_saw(shape, size, mode, kind):
    noise = np.random.default_rng(0).integers(0, 256, (*(size or shape[:2]), 3), np.uint8)
    Image.fromarray(noise).convert(mode).save(file := io.BytesIO(), kind)
    record = tf.constant([normalised(file.getvalue(), shape)[0]])
    trained_on = Preprocessor([Column(name="image", type="image")], [], shape).encode({"image": record})[INPUT]

    np.testing.assert_array_equal(exported(shape)([file.getvalue()]), trained_on)


def saved(kind, mode="RGB", size=(21, 28), turn=None, **options):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (size[1], size[0], 4), np.uint8))
    image = Image.fromarray(np.asarray(image)[..., 0] * np.uint16(251)) if mode == "I;16" else image.convert(mode)
    if turn:
        options["exif"] = exif = Image.Exif()
        exif[ExifTags.Base.Make], exif[ExifTags.Base.Orientation] = "camera", turn
        exif.endian = "<>"[turn % 2]
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


VIEWED = {
    **{f"JPEG turned {turn}": saved("JPEG", turn=turn) for turn in range(1, 9)},
    "large JPEG turned": saved("JPEG", size=(300, 90), turn=6, icc_profile=bytes(70_000), comment=b"Exif\0\0"),
    "PNG turned": saved("PNG", "RGBA", turn=8),
    "WebP turned": saved("WEBP", turn=6, lossless=True),
    "WebP with alpha": saved("WEBP", "RGBA", lossless=True),
    "PNG with alpha": saved("PNG", "RGBA", size=(50, 40)),
    "gray PNG with alpha": saved("PNG", "LA"),
    "PNG with a palette's alpha": saved("PNG", "P"),
    "PNG with a transparent gray": saved("PNG", "L", transparency=128),
    "PNG of 16 bits": saved("PNG", "I;16"),
    "GIF with a transparent colour": saved("GIF", "L", transparency=128, comment=b"!" * 300),
    "GIF with its own palette": saved("GIF", "P", transparency=12, include_color_table=True),
    "BMP of four bytes": saved("BMP", "RGBA"),
}


@pytest.mark.parametrize("shape", [(28, 21, 1), (17, 32, 3)])
@pytest.mark.parametrize("name", VIEWED)
def test_an_export_turns_an_image_upright_and_lays_it_on_white_as_conversion_does(shape, name):
    record = tf.constant([normalised(VIEWED[name], shape).content])
    trained_on = Preprocessor([Column(name="image", type="image")], [], shape).encode({"image": record})[INPUT]
    np.testing.assert_array_equal(exported(shape)([VIEWED[name]]), trained_on)


def test_a_users_own_records_are_viewed_in_training_as_the_export_views_them(tmp_path):
    file = write_records(tmp_path / "train", [example(image=[VIEWED["PNG turned"]])])
    manifest = converted(tmp_path, "tfrecords", file).manifest
    trained_on = task_of(manifest).preprocessor.encode({"image": tf.constant([VIEWED["PNG turned"]])})[INPUT]
    np.testing.assert_array_equal(trained_on[0], decoded(normalised(VIEWED["PNG turned"], (21, 28, 3)).content))
