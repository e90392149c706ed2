"""What a SavedModel of each task takes and answers."""

import keyword
import re
from collections.abc import Callable
from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf

from tpuline.job.errors import BadInput
from tpuline.trainer.preprocess import Preprocessor, Raw, code_points, raw_dtype
from tpuline.trainer.samples import image_generator
from tpuline.trainer.spec import describe

Answers = dict[str, tf.Tensor]
LEAST_PROBABILITY = 1e-9


@dataclass
class Signature:
    inputs: dict[str, tf.TensorSpec]
    """By column."""
    answer: Callable[[Raw], Answers]


def signatures(model: keras.Model, preprocessor: Preprocessor) -> dict[str, Signature]:
    """By name. TensorFlow Serving calls `serving_default` unless told otherwise."""
    if generator := image_generator(model):
        noise = {"noise": tf.TensorSpec((None, *generator.input_shape[1:]), name="noise")}
        return {"serving_default": Signature(noise, lambda raw: {"image": _pixels(generator, raw["noise"])})}
    served = _Served(model, preprocessor)
    if served.spec.task == "language":
        text = {"text": tf.TensorSpec([None], tf.string, "text")}
        return {"serving_default": Signature(text, served.next_character), "score": Signature(text, served.surprise)}
    answer = {"regression": served.number, "classification": served.classes, "unlabelled": served.reconstruction}
    return {"serving_default": Signature(_inputs(preprocessor), answer[served.spec.task])}


def _pixels(generator: keras.Model, noise: tf.Tensor) -> tf.Tensor:
    return tf.saturate_cast(tf.round(tf.cast(generator(noise, training=False), tf.float32) * 255), tf.uint8)


def _inputs(preprocessor: Preprocessor) -> dict[str, tf.TensorSpec]:
    window = preprocessor.manifest.window
    inputs: dict[str, tf.TensorSpec] = {}
    for column in preprocessor.inputs:
        # A signature's names are Python arguments and graph nodes too, and nodes ignore case.
        name = re.sub(r"[^a-z0-9]+", "_", column.name.lower()).strip("_")
        name = name if name[:1].isalpha() else f"column_{name}"
        while keyword.iskeyword(name) or name == "self" or any(name == other.name for other in inputs.values()):
            name += "_"
        shape = [None, *([window] if window else []), *([column.length] if column.length > 1 else [])]
        inputs[column.name] = tf.TensorSpec(shape, raw_dtype(column), name)
    return inputs


class _Served:
    def __init__(self, model: keras.Model, preprocessor: Preprocessor) -> None:
        self.model, self.preprocessor, self.spec = model, preprocessor, describe(preprocessor.manifest)
        self.logits = self.spec.task in ("classification", "language") and self._ends_in_logits()

    def number(self, raw: Raw) -> Answers:
        outputs = tf.reshape(self._outputs(self._encode(raw)), [-1])
        return {
            "prediction": self.preprocessor.to_target_units(outputs, raw.get(str(self.preprocessor.manifest.target)))
        }

    def classes(self, raw: Raw) -> Answers:
        assert self.preprocessor.target
        outputs = self._outputs(self._encode(raw))
        if outputs.shape[1:] != (self.spec.outputs,):
            second = tf.reshape(tf.sigmoid(outputs) if self.logits else outputs, [-1, 1])
            return _choice(tf.concat([1 - second, second], axis=1), self.preprocessor.target.vocabulary)
        return _choice(self._probabilities(outputs), self.preprocessor.target.vocabulary)

    def reconstruction(self, raw: Raw) -> Answers:
        x = self._encode(raw)
        outputs = self._outputs(x)
        if not outputs.shape[1:].is_compatible_with(self.spec.input_shape):
            raise BadInput(
                "The data has no target, so the model must give back its input's shape, or hold a `generator`. "
                "Set data.target, or put images in one folder a class."
            )
        return {"output": outputs, "error": tf.reduce_mean(tf.square(outputs - x), list(range(1, x.shape.rank)))}

    def next_character(self, raw: Raw) -> Answers:
        (window,) = self.spec.input_shape
        # An empty prompt starts a line.
        characters = code_points(tf.where(raw["text"] == "", "\n", raw["text"]))[:, -window:]
        probabilities = self._read(characters.to_tensor(shape=[None, window]))
        last = tf.gather(probabilities, characters.row_lengths() - 1, batch_dims=1)
        return _choice(last, self.preprocessor.inputs[0].vocabulary)

    def surprise(self, raw: Raw) -> Answers:
        """For texts of one window and a character: the loss, in nats, of each character but the first."""
        characters = code_points(raw["text"]).to_tensor(shape=[None, self.spec.input_shape[0] + 1])
        following = self._encode({"text": characters[:, 1:]})
        given = tf.gather(self._read(characters[:, :-1]), following, batch_dims=2)
        known = tf.gather([*map(ord, self.preprocessor.inputs[0].vocabulary)], following) == characters[:, 1:]
        return {"loss": -tf.math.log(tf.maximum(tf.where(known, given, 0.0), LEAST_PROBABILITY))}

    def _read(self, characters: tf.Tensor) -> tf.Tensor:
        return self._probabilities(self._outputs(self._encode({"text": characters})))

    def _encode(self, raw: Raw) -> tf.Tensor:
        encoded = self.preprocessor.widen(self.preprocessor.encode(raw))
        return tf.ensure_shape(encoded, (None, *self.spec.input_shape))

    def _outputs(self, x: tf.Tensor) -> tf.Tensor:
        outputs = self.model(x, training=False)
        if not tf.is_tensor(outputs):
            raise BadInput("The model has several outputs, and its export answers with one. Return a single tensor.")
        return tf.cast(outputs, tf.float32)

    def _probabilities(self, outputs: tf.Tensor) -> tf.Tensor:
        return tf.nn.softmax(outputs) if self.logits else outputs

    def _ends_in_logits(self) -> bool:
        """As the loss says; failing that, by whether the outputs for some made-up inputs are probabilities."""
        config = self.model.loss.get_config() if isinstance(self.model.loss, keras.losses.Loss) else {}
        if "from_logits" in config:
            return bool(config["from_logits"])
        shape, random = (16, *self.spec.input_shape), np.random.default_rng(0)
        x = (
            random.integers(self.spec.outputs, size=shape)
            if self.spec.task == "language"
            else random.normal(0, 3, shape)
        )
        outputs = self._outputs(tf.cast(x, self.spec.input_dtype)).numpy()
        single = outputs.ndim == 1 or outputs.shape[-1] == 1
        return not (
            outputs.min() >= 0 and outputs.max() <= 1 and (single or np.allclose(outputs.sum(-1), 1, atol=0.02))
        )


def _choice(probabilities: tf.Tensor, names: list[str]) -> Answers:
    return {"prediction": tf.gather(names, tf.argmax(probabilities, axis=-1)), "probabilities": probabilities}
