"""TensorFlow Serving's JSON, as tensorflow.org/tfx/serving/api_rest has it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import numpy as np
from pydantic import BaseModel, ValidationError

from tpuline.data.prediction.values import BadValue, Reader, shown
from tpuline.job.documents.damage import first_cause
from tpuline.job.errors import BadInput, suggest

DEFAULT_SIGNATURE = "serving_default"
MAX_EXAMPLES = 100_000
MAX_VALUES = 2**24
"""In a request's tensors and its answer's, together."""
MAX_TOKENS = 8192
"""Of a prompt, and of an answer."""
DTYPES = {"float16": "half", "float32": "float", "float64": "double"}

Outputs = dict[str, list[Any]]
"""By name, one entry for each example."""
Schema = TypeVar("Schema", bound=BaseModel)


class Tensor(NamedTuple):
    dtype: str
    shape: tuple[int | None, ...] = ()
    """Of one example."""


class Input(NamedTuple):
    name: str
    """In the signature."""
    column: str
    tensor: Tensor
    read: Reader


class Signature:
    def __init__(
        self, name: str, inputs: list[Input], outputs: Mapping[str, Tensor], idle: Collection[str] = ()
    ) -> None:
        """A request may hold the `idle` fields too: they are in the training data, as its target is."""
        self.name, self.inputs, self.outputs, self.idle = name, inputs, outputs, idle
        tensors = [*(each.tensor for each in inputs), *outputs.values()]
        values = sum(int(np.prod([size or 1 for size in each.shape])) for each in tensors)
        self.most = max(1, min(MAX_EXAMPLES, MAX_VALUES // values))
        self.keys = lru_cache(64)(self._keys)

    def _keys(self, given: tuple[str, ...]) -> list[str]:
        """The key of each input: its name in the signature, or its column's."""
        keys = [each.name for each in self.inputs]
        if not set(keys) <= set(given):
            keys = [
                each.name if each.column not in given and each.name in given else each.column for each in self.inputs
            ]
        lacking = [key for key in keys if key not in given]
        if unknown := next((key for key in given if key not in keys and key not in self.idle), None):
            raise BadInput(f"the model has no input {shown(unknown)}. {suggest(unknown[:100], lacking or keys)}")
        if lacking:
            raise BadInput(f"'{lacking[0]}' is absent. Send every input, with null for a missing value.")
        return keys


@dataclass(slots=True)
class Examples:
    signature: Signature
    count: int
    values: list[list[Any]]
    """For each input, all its values end to end."""
    shapes: list[tuple[int, ...]]


def read_request(body: Mapping[str, Any], signatures: Mapping[str, Signature]) -> Examples:
    name = body.get("signature_name") or DEFAULT_SIGNATURE
    if not isinstance(name, str) or name not in signatures:
        raise BadInput(f"signature_name: there is no signature {shown(name)}. {suggest('', signatures)}")
    if ("instances" in body) == ("inputs" in body):
        raise BadInput("Send either 'instances', a list of examples, or 'inputs', a list for each column.")
    signature, by_row = signatures[name], "instances" in body
    columns = _rows(body["instances"], signature) if by_row else _columns(body["inputs"], signature)
    examples = Examples(signature, len(columns[0][1]), [], [])
    for each, (key, values) in zip(signature.inputs, columns, strict=True):
        sizes: list[int] = []
        try:
            for size in each.tensor.shape:
                values = _unnested(values, size, sizes)
            examples.values.append(each.read(values))
        except BadValue as error:
            row, *inner = (f"[{at}]" for at in np.unravel_index(error.args[0], (examples.count, *sizes)))
            place = f"instances{row}.{key}" if by_row else f"inputs.{key}{row}"
            raise BadInput(f"{place}{''.join(inner)}: {error.args[1]}") from None
        examples.shapes.append(tuple(sizes))
    return examples


def _rows(instances: Any, signature: Signature) -> list[tuple[str, list[Any]]]:
    _count(instances, "instances", signature)
    if len(signature.inputs) == 1 and not _is_named(instances[0]):
        return [(signature.inputs[0].column, instances)]
    rows = []
    for index, instance in enumerate(instances):
        try:
            if type(instance) is not dict:
                raise BadInput(f"{shown(instance)} is not an object. {_name_each(signature)}")
            keys = signature.keys(tuple(instance))
        except BadInput as error:
            raise BadInput(f"instances[{index}]: {error}") from None
        rows.append([instance[key] for key in keys])
    return list(zip(keys, map(list, zip(*rows, strict=True)), strict=True))


def _columns(inputs: Any, signature: Signature) -> list[tuple[str, list[Any]]]:
    try:
        if not _is_named(inputs):
            if len(signature.inputs) > 1:
                raise BadInput(f"{shown(inputs)} is not an object. {_name_each(signature)}")
            inputs = {signature.inputs[0].column: inputs}
        keys = signature.keys(tuple(inputs))
    except BadInput as error:
        raise BadInput(f"inputs: {error}") from None
    for key in keys:
        if (count := _count(inputs[key], f"inputs.{key}", signature)) != (first := len(inputs[keys[0]])):
            raise BadInput(f"inputs.{key}: it has {count} examples, and '{keys[0]}' has {first}. Send as many of each.")
    return [(key, inputs[key]) for key in keys]


def _is_named(value: object) -> bool:
    return isinstance(value, dict) and "b64" not in value


def _name_each(signature: Signature) -> str:
    return f"Name each input: {', '.join(each.column for each in signature.inputs[:30])}."


def _count(examples: object, place: str, signature: Signature) -> int:
    if not isinstance(examples, list) or not examples:
        raise BadInput(f"{place}: {shown(examples)} is not a list of examples. Send a list of at least one.")
    if len(examples) > signature.most:
        raise BadInput(f"{place}: {len(examples):,} examples are over the limit of {signature.most:,}. Send fewer.")
    return len(examples)


def _unnested(values: list[Any], size: int | None, sizes: list[int]) -> list[Any]:
    """Takes one level of lists away, and notes its size. A null stands for a list of them."""
    size = size or (len(values[0]) if isinstance(values[0], list) else 0) or 1
    if size * len(values) > MAX_VALUES:
        raise BadValue(0, f"the request's lists hold more than the limit of {MAX_VALUES:,} values. Send fewer.")
    for index, value in enumerate(values):
        if value is not None and (type(value) is not list or len(value) != size):
            found = f"it has {len(value)} values" if type(value) is list else f"{shown(value)} is not a list"
            raise BadValue(index, f"{found}. Send a list of {size}.")
    sizes.append(size)
    return list(chain.from_iterable(value or [None] * size for value in values))


def response(outputs: Outputs, by_row: bool) -> dict[str, Any]:
    """A lone output goes without its name."""
    if len(outputs) == 1:
        return {"predictions" if by_row else "outputs": next(iter(outputs.values()))}
    if not by_row:
        return {"outputs": outputs}
    return {"predictions": [dict(zip(outputs, row, strict=True)) for row in zip(*outputs.values(), strict=True)]}


def status(version: int, error: str = "") -> dict[str, Any]:
    outcome = {"error_code": "UNKNOWN" if error else "OK", "error_message": error}
    return {"version": str(version), "state": "END" if error else "AVAILABLE", "status": outcome}


def metadata(name: str, version: int, signatures: Mapping[str, Signature]) -> dict[str, Any]:
    definitions = {
        signature.name: {
            "inputs": {each.name: _info(f"{signature.name}_{each.name}", each.tensor) for each in signature.inputs},
            "outputs": {key: _info(key, tensor) for key, tensor in signature.outputs.items()},
            "method_name": "tensorflow/serving/predict",
        }
        for signature in signatures.values()
    }
    return {
        "model_spec": {"name": name, "signature_name": "", "version": str(version)},
        "metadata": {"signature_def": {"signature_def": definitions}},
    }


def _info(name: str, tensor: Tensor) -> dict[str, Any]:
    sizes = [{"size": str(-1 if size is None else size), "name": ""} for size in (None, *tensor.shape)]
    dtype = f"DT_{DTYPES.get(tensor.dtype, tensor.dtype).upper()}"
    return {"dtype": dtype, "tensor_shape": {"dim": sizes, "unknown_rank": False}, "name": f"{name}:0"}


def validated(schema: type[Schema], values: object, within: str = "") -> Schema:
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        raise BadInput(f"{within}{': ' * bool(within)}{first_cause(error)}.") from None
