import io
from functools import cache

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tpuline.data.pixels import normalised
from tpuline.job.manifest import Column
from tpuline.models.images import as_converted
from tpuline.models.preprocess import Preprocessor
from tpuline.models.spec import INPUT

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
