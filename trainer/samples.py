"""A picture of what a generative model has learnt."""

import keras
import numpy as np

from tpuline.trainer.picture import grid

SAMPLES = 64


def image_generator(model: keras.Model) -> keras.Model | None:
    """The model's attribute `generator`, if that turns one tensor of noise into images."""
    generator = getattr(model, "generator", None)
    inputs, outputs = getattr(generator, "inputs", []), getattr(generator, "outputs", [])
    draws = len(inputs) == len(outputs) == 1 and outputs[0].shape[3:] in ((1,), (3,))
    return generator if draws and None not in inputs[0].shape[1:] else None


def sample_grid(generator: keras.Model, seed: int) -> bytes:
    """A PNG of 8 by 8 generated images."""
    noise = np.random.default_rng(seed).standard_normal((SAMPLES, *generator.input_shape[1:]), np.float32)
    images = np.asarray(generator(noise, training=False), np.float32)
    return grid((images.clip(0, 1) * 255).round().astype(np.uint8))
