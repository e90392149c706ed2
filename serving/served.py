"""An export, loaded and called as any program with TensorFlow would."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context

from tpuline.data.pretrained.tokenizer import Tokenizer, joined
from tpuline.job.documents.card import read_card
from tpuline.job.errors import BadInput
from tpuline.models.patching import replaced
from tpuline.models.tasks import task_of

MANY_INPUTS = 500
"""With more, TensorFlow's graph optimiser takes seconds at the first call, and saves nothing later."""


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
        with _unoptimised() if len(inputs) > MANY_INPUTS else nullcontext():
            return {name: values.numpy() for name, values in function(**inputs).items()}
    except tf.errors.InvalidArgumentError as error:
        cause = error.message.strip().splitlines()[-2:][0][:300]
        raise BadInput(
            f"The model cannot take these examples ({cause}). Check them against its training data."
        ) from error


def _unoptimised() -> AbstractContextManager[None]:
    config = tf.compat.v1.ConfigProto(graph_options={"rewrite_options": {"disable_meta_optimizer": True}})
    return replaced(context.context(), "function_call_options", context.FunctionCallOptions(config_proto=config))
