"""The parts from which a task makes its SavedModel's signatures."""

import keyword
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tpuline.job.errors import BadInput
from tpuline.models.preprocessing.images import as_converted
from tpuline.models.preprocessing.preprocess import Preprocessor, Raw, Tokenised, raw_dtype, scaled
from tpuline.models.preprocessing.spellings import Speller
from tpuline.models.spec import Field, Spec

Outputs = dict[str, tf.Tensor]
Reading = Callable[[tf.Tensor, Raw], Outputs]
"""From the model's output for one target, and the columns that it was given, to the export's."""


@dataclass
class Signature:
    inputs: dict[str, tf.TensorSpec]
    """By column."""
    answer: Callable[[Raw], Outputs]
    tables: Sequence[tf.lookup.StaticHashTable] = ()
    """Those that it uses beside the preprocessor's."""


@dataclass
class Forward:
    """From raw columns through the model."""

    model: keras.Model
    spec: Spec
    preprocessor: Preprocessor

    def encode(self, raw: Raw) -> Any:
        if shape := self.preprocessor.image_shape:
            return scaled(as_converted(raw[self.preprocessor.features[0].name], shape))
        inputs = self.preprocessor.widen(self.preprocessor.encode(raw))
        shapes = {name: (None, *field.shape) for name, field in self.spec.inputs.items()}
        return self.spec.as_x({name: tf.ensure_shape(scaled(inputs[name]), shape) for name, shape in shapes.items()})

    def outputs(self, x: Any) -> tf.Tensor:
        outputs = self.model(x, training=False)
        if not tf.is_tensor(outputs):
            raise BadInput("The model has several outputs, and its export answers with one. Return a single tensor.")
        return tf.cast(outputs, tf.float32)

    def ends_in_logits(self) -> bool:
        """As the loss says; failing that, by whether the outputs for some made-up inputs are probabilities."""
        config = self.model.loss.get_config() if isinstance(self.model.loss, keras.losses.Loss) else {}
        if "from_logits" in config:
            return bool(config["from_logits"])
        outputs = self.outputs(keras.tree.map_structure(_made_up, self.spec.x)).numpy()
        single = outputs.ndim == 1 or outputs.shape[-1] == 1
        return not (
            outputs.min() >= 0 and outputs.max() <= 1 and (single or np.allclose(outputs.sum(-1), 1, atol=0.02))
        )

    def by_column(self, answer: Callable[[Raw], Outputs], window: int | None = None) -> dict[str, Signature]:
        """One signature, which takes each of the model's columns."""
        inputs: dict[str, tf.TensorSpec] = {}
        if isinstance(self.preprocessor, Tokenised):  # No tokenizer runs in a graph, so it takes what that gives.
            inputs = {
                name: tf.TensorSpec([None, *each.shape], tf.int32, name) for name, each in self.spec.inputs.items()
            }
            return {"serving_default": Signature(inputs, answer)}
        taken = {*keyword.kwlist, "self"}
        for column in self.preprocessor.features:
            # A signature's names are Python arguments and graph nodes too, and nodes ignore case.
            name = re.sub(r"[^a-z0-9]+", "_", column.name.lower()).strip("_")
            name = name if name[:1].isalpha() else f"column_{name}"
            while name in taken:
                name += "_"
            taken.add(name)
            shape = [None, *([window] if window else []), *([column.length] if column.length > 1 else [])]
            inputs[column.name] = tf.TensorSpec(shape, raw_dtype(column), name)
        whole = self.preprocessor.numbers if self.spec.named or self.spec.joined else None
        speller = Speller(self.preprocessor.features, whole)
        return {"serving_default": Signature(inputs, lambda raw: answer(speller(raw)), speller.tables)}


def choice(probabilities: tf.Tensor, names: list[str]) -> Outputs:
    return {"prediction": tf.gather(names, tf.argmax(probabilities, axis=-1)), "probabilities": probabilities}


def _made_up(field: Field) -> tf.Tensor:
    shape, random = (16, *field.shape), np.random.default_rng(0)
    values = random.integers(field.size, size=shape) if field.dtype == "int32" else random.normal(0, 3, shape)
    return tf.cast(values, field.dtype)
