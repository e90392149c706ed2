"""A SavedModel behind the routes. Its signatures say what it takes, so no task is named here."""

import base64
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tpuline.data.categories import Unknown
from tpuline.data.prediction.values import reader_of
from tpuline.job.documents.card import CARD
from tpuline.job.errors import BadInput
from tpuline.serving.served import Served, call_signature
from tpuline.serving.server.batching import Batcher
from tpuline.serving.server.protocol import Examples, Input, Outputs, Signature, Tensor

SCRIPT_BATCH = 64


class Export:
    chats = False

    def __init__(self, folder: Path) -> None:
        # A script's own SavedModel has no card, and takes its tensors as they are.
        self.served = served = Served(folder) if (folder / CARD).exists() else None
        self.model = served.model if served else tf.saved_model.load(str(folder))
        self.unknown = Unknown()
        self.takes_images = bool(served and served.card.manifest.image_shape)
        self.signatures = {name: self._signature(name, function) for name, function in self.model.signatures.items()}
        self._batcher = Batcher(self.answer, served.task.scoring_batch if served else SCRIPT_BATCH)
        for signature in self.signatures.values():
            self._warm_up(signature)

    async def predict(self, examples: Examples, parameters: object) -> Outputs:
        """TensorFlow Serving, too, takes no parameters."""
        return await self._batcher(examples)

    def _signature(self, name: str, function: Any) -> Signature:
        card = self.served.card if self.served else None
        tensors = {key: _tensor(key, spec) for key, spec in function.structured_input_signature[1].items()}
        inputs = []
        for column, key in (card.inputs if card else {key: key for key in tensors}).items():
            tensor = tensors.get(key, Tensor("string"))  # Text that is tokenised ahead of the graph.
            inputs.append(Input(key or column, column, tensor, reader_of(card, column, tensor.dtype, self.unknown)))
        outputs = {key: _tensor(key, spec) for key, spec in sorted(function.structured_outputs.items())}
        return Signature(name, inputs, outputs, {column.name for column in card.manifest.columns} if card else ())

    def answer(self, examples: Examples) -> Outputs:
        signature = examples.signature
        columns = {
            each.column: np.array(values, each.tensor.dtype.replace("string", "object")).reshape(-1, *shape)
            for each, values, shape in zip(signature.inputs, examples.values, examples.shapes, strict=True)
        }
        if self.served:
            outputs = self.served(columns, signature.name)
        else:
            outputs = call_signature(self.model.signatures[signature.name], columns)
        return {name: _listed(name, outputs[name]) for name in signature.outputs}

    def _warm_up(self, signature: Signature) -> None:
        """A first call optimises the graph, and shows that it runs. A model may well refuse the made-up values."""
        shapes = [tuple(size or 1 for size in each.tensor.shape) for each in signature.inputs]
        blanks = ["" if each.tensor.dtype == "string" else 0 for each in signature.inputs]
        values = [[blank] * int(np.prod(shape)) for blank, shape in zip(blanks, shapes, strict=True)]
        with suppress(BadInput):
            self.answer(Examples(signature, 1, values, shapes))


def _tensor(name: str, spec: tf.TensorSpec) -> Tensor:
    if spec.shape.rank == 0 or (spec.shape.rank and spec.shape[0] is not None):
        raise BadInput(f"The model's tensor '{name}' has the shape {spec.shape}. Export it for any batch size.")
    return Tensor(spec.dtype.name, tuple(spec.shape[1:]) if spec.shape.rank else ())


def _listed(name: str, values: np.ndarray) -> list[Any]:
    if name.endswith("_bytes") and values.dtype == object:  # TensorFlow Serving's mark of a binary output.
        values = np.vectorize(lambda each: {"b64": base64.b64encode(each)}, [object])(values)
    return values.tolist()
