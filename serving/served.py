"""An export, loaded and called as any program with TensorFlow would."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tpuline.data.pretrained.tokenizer import Tokenizer, joined
from tpuline.job.card import read_card
from tpuline.job.errors import BadInput
from tpuline.models.tasks import task_of


class Served:
    def __init__(self, folder: Path) -> None:
        self.card = read_card(folder)
        self.task = task_of(self.card.manifest, self.card.noise_shape)
        self.tokenizer = Tokenizer(folder) if self.card.manifest.for_encoder else None
        self.model = tf.saved_model.load(str(folder))

    def __call__(self, columns: Mapping[str, object], signature: str = "serving_default") -> dict[str, np.ndarray]:
        given = {name: columns[column] for column, name in self.card.inputs.items()}
        if self.tokenizer:
            texts = joined(np.asarray(columns[column], object) for column in self.card.inputs)
            given = dict(self.tokenizer.padded(texts, self.card.manifest.tokens or 0))
        return call_signature(self.model.signatures[signature], given)


def call_signature(function: Callable[..., Any], given: Mapping[str, object]) -> dict[str, np.ndarray]:
    inputs = {name: tf.constant(values) for name, values in given.items()}
    try:
        return {name: values.numpy() for name, values in function(**inputs).items()}
    except tf.errors.InvalidArgumentError as error:
        cause = error.message.strip().splitlines()[-2:][0][:300]
        raise BadInput(f"The model cannot take these examples ({cause}). Compare them with its data.") from error
