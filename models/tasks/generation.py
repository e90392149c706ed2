"""Images from noise. It is the task of any model that holds a `generator`, whatever labels its data has."""

import base64
import io
import math
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from tpuline.job.documents.card import Card
from tpuline.job.documents.figure import Figure
from tpuline.job.errors import BadInput
from tpuline.models.spec import INPUT
from tpuline.models.tasks.base import Answer, Arrays, Examples, Request, Served
from tpuline.models.tasks.reconstruction import MAX_SAMPLES, Reconstruction, nearest
from tpuline.models.tasks.scores import NotComparable, Scores
from tpuline.models.tasks.totals import Outcomes

if TYPE_CHECKING:
    import keras

    from tpuline.models.preprocessing.preprocess import Raw
    from tpuline.models.preprocessing.signatures import Signature

SHOWN = 64
SAMPLE_VALUES = 2**24


class Generation(Reconstruction):
    options = ("count", "seed", "out")
    _drawn: np.ndarray | None = None

    def fits(self) -> bool:
        return self.noise_shape is not None

    def signatures(self, model: "keras.Model") -> dict[str, "Signature"]:
        import tensorflow as tf

        from tpuline.models.preprocessing.signatures import Signature

        def answer(raw: "Raw") -> dict[str, tf.Tensor]:
            images = tf.cast(model.generator(raw["noise"], training=False), tf.float32)
            return {"image": tf.saturate_cast(tf.round(images * 255), tf.uint8)}

        noise = tf.TensorSpec((None, *model.generator.input_shape[1:]), name="noise")
        return {"serving_default": Signature({"noise": noise}, answer)}

    def exported(self, model: "keras.Model") -> "keras.Model":
        return model.generator

    def output_files(self, model: "keras.Model", seed: int) -> dict[str, bytes]:
        answer = self.signatures(model)["serving_default"].answer
        return {"samples.png": grid(np.asarray(answer({"noise": self._noise(SHOWN, seed)})["image"]))}

    def score(self, served: Served, examples: Examples) -> Scores:
        """How far each test image is from the nearest sample."""
        shape = examples.task.spec.input_shape
        images = self._candidates(served)
        if images.shape[1:] != shape:
            raise NotComparable(f"The generator makes images of shape {images.shape[1:]}, not {shape}.")
        losses = self.distances(examples, images.reshape(len(images), -1) / np.float32(255))
        figure = Figure(samples=base64.b64encode(grid(images[:SHOWN])).decode())
        return Scores("loss", float(losses.mean()), self.baseline(examples), "the mean training image", losses, figure)

    def outcomes(self, served: Served, columns: Arrays, added: np.ndarray) -> Outcomes:
        import tensorflow as tf

        images, files = self._candidates(served), self.features[0].name
        pixels = np.asarray(self._encode({files: tf.constant(columns[files])})[INPUT])
        return Outcomes(
            {"loss": (nearest(pixels / np.float32(255), images.reshape(len(images), -1) / np.float32(255)), added)}
        )

    @cached_property
    def _encode(self) -> Callable[["Raw"], "Raw"]:
        import tensorflow as tf

        return tf.function(self.preprocessor.encode, autograph=False)

    def _candidates(self, served: Served) -> np.ndarray:
        if self._drawn is None:
            count = min(MAX_SAMPLES, max(SHOWN, SAMPLE_VALUES // math.prod(self.spec.input_shape)))
            self._drawn = self._samples(served, count, 0)
        return self._drawn

    def predict(self, load: Callable[[], Served], card: Card, request: Request) -> Answer:
        if request.files:
            raise BadInput("This model makes images from noise, and takes no files. Use --count, --seed and --out.")
        request.out.write_bytes(grid(self._samples(load(), request.count, request.seed)))
        return {"samples": str(request.out), "count": request.count}

    def _noise(self, count: int, seed: int) -> np.ndarray:
        assert self.noise_shape
        return np.random.default_rng(seed).standard_normal((count, *self.noise_shape), np.float32)

    def _samples(self, served: Served, count: int, seed: int) -> np.ndarray:
        parts = np.split(self._noise(count, seed), range(SHOWN, count, SHOWN))
        return np.concatenate([served({"noise": part})["image"] for part in parts])


def noise_shape(model: "keras.Model") -> tuple[int, ...] | None:
    """What the model's attribute `generator` takes, if that turns one tensor of noise into images."""
    generator = getattr(model, "generator", None)
    inputs, outputs = getattr(generator, "inputs", []), getattr(generator, "outputs", [])
    draws = len(inputs) == len(outputs) == 1 and outputs[0].shape[3:] in ((1,), (3,))
    return tuple(inputs[0].shape[1:]) if draws and None not in inputs[0].shape[1:] else None


def grid(images: np.ndarray) -> bytes:
    """A PNG with these uint8 images in rows, as near a square as they make."""
    from PIL import Image

    across = int(np.ceil(np.sqrt(len(images))))
    images = np.pad(images, [(0, -len(images) % across), (0, 0), (0, 0), (0, 0)])
    sheet = np.vstack([np.hstack(list(row)) for row in np.split(images, len(images) // across)])
    file = io.BytesIO()
    Image.fromarray(sheet[..., 0] if sheet.shape[-1] == 1 else sheet).save(file, "PNG")
    return file.getvalue()
