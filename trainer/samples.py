"""A picture of what a generative model has learnt."""

import io

import keras
import numpy as np
from PIL import Image

SIDE = 8


def sample_grid(generator: keras.Model, seed: int) -> bytes:
    """A PNG of 8 by 8 generated images."""
    noise = np.random.default_rng(seed).standard_normal((SIDE * SIDE, *generator.input_shape[1:]), np.float32)
    images = np.asarray(generator(noise, training=False), np.float32)
    grid = np.vstack([np.hstack(row) for row in np.split(images, SIDE)])
    file = io.BytesIO()
    Image.fromarray((grid.clip(0, 1) * 255).round().astype(np.uint8).squeeze()).save(file, "PNG")
    return file.getvalue()
