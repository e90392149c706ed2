"""Reads XLA programs: the work that one does, and the tensors that it holds."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from tensorflow.compiler.xla import xla_data_pb2
from tensorflow.compiler.xla.service import hlo_pb2

from tpuline.job.documents.verdict import StepCost, Tensor

VIEWS = {
    "bitcast",
    "call",
    "conditional",
    "copy-done",
    "copy-start",
    "get-tuple-element",
    "opt-barrier",
    "parameter",
    "tuple",
    "while",
}
UNNAMED = re.compile(r"(jit\(bind\)/step/?)?(XLA_Args|XLA_Retvals)?")
"""The name of an operation that no layer made, inside the call that hands a step to the compiler."""


def parse(program: bytes) -> Any:
    return hlo_pb2.HloModuleProto.FromString(program)


def step_cost(module: Any) -> StepCost:
    computations = {computation.id: computation for computation in module.computations}
    entry = computations[module.entry_computation_id]
    _, (flops, products, moved) = _evaluate(computations, entry, [])
    return StepCost(flops=flops, products=int(products), product_bytes=int(moved))


def largest_tensors(module: Any, place: Callable[[str, tuple[int, ...]], str], count: int = 5) -> list[Tensor]:
    """`place` names the owner of a tensor, given the operation that made it, or "parameter", and its shape."""
    named = [(name, shape) for name, shape in made_shapes(module) if not UNNAMED.fullmatch(name)]
    found = [*held_shapes(module), *named]
    tensors: dict[tuple[str, str], Tensor] = {}
    for operation, shape in sorted(found, key=lambda pair: -padded_bytes(pair[1])):
        where, text = place(operation, tuple(shape.dimensions)), f"{_type(shape).lower()}{list(shape.dimensions)}"
        tensor = Tensor(where=where, shape=text, bytes=plain_bytes(shape), padded_bytes=padded_bytes(shape))
        tensors.setdefault((where, text), tensor)
        if len(tensors) == count:
            break
    return list(tensors.values())


def held_shapes(module: Any) -> list[tuple[str, Any]]:
    """Of the arguments and the constants, which are there for the whole step, each with its opcode."""
    return [
        (each.opcode, shape)
        for computation, each in _unfused(module)
        if each.opcode == "constant" or (each.opcode == "parameter" and computation.id == module.entry_computation_id)
        for shape in _leaves(each.shape)
    ]


def made_shapes(module: Any) -> list[tuple[str, Any]]:
    """Of the results that are written to memory, each with the name of its operation."""
    written = (each for _, each in _unfused(module) if each.opcode not in (*VIEWS, "constant"))
    return [(each.metadata.op_name, shape) for each in written for shape in _leaves(each.shape)]


def first_dynamic(module: Any) -> str | None:
    """The first operation whose result has a size that depends on the data."""
    return _first(module, lambda shape: any(shape.is_dynamic_dimension))


def first_of_type(module: Any, name: str) -> str | None:
    wanted = xla_data_pb2.PrimitiveType.Value(name)
    return _first(module, lambda shape: shape.element_type == wanted)


def _first(module: Any, holds: Callable[[Any], bool]) -> str | None:
    entry_first = sorted(module.computations, key=lambda computation: computation.id != module.entry_computation_id)
    instructions = (each for computation in entry_first for each in computation.instructions)
    return next((each.metadata.op_name for each in instructions if holds(each.shape)), None)


def _unfused(module: Any) -> list[tuple[Any, Any]]:
    """Each instruction with its computation, but for those inside a fusion."""
    pairs = [(computation, each) for computation in module.computations for each in computation.instructions]
    fused = {called for _, each in pairs if each.opcode == "fusion" for called in each.called_computation_ids}
    return [(computation, each) for computation, each in pairs if computation.id not in fused]


def _evaluate(computations: dict[int, Any], computation: Any, arguments: Sequence[Any]) -> tuple[Any, np.ndarray]:
    """A computation's result and its cost (flops, products, bytes).

    Only the integers that drive loops are followed; any other value is None. A comparison gives the steps that remain.
    """
    values: dict[int, Any] = {}
    shapes = {each.id: each.shape for each in computation.instructions}
    total = np.zeros(3)
    for each in computation.instructions:
        operands = [values.get(operand) for operand in each.operand_ids]
        known = [operand for operand in operands if isinstance(operand, int)]
        called = [computations[called] for called in each.called_computation_ids]
        value, cost = None, np.zeros(3)
        match each.opcode:
            case "parameter" if arguments:
                value = arguments[each.parameter_number]
            case "constant" if not each.shape.dimensions:
                value = next(iter([*each.literal.s32s, *each.literal.s64s]), None)
            case "tuple":
                value = tuple(operands)
            case "get-tuple-element" if operands[0]:
                value = operands[0][each.tuple_index]
            case "convert" | "copy" | "reshape":
                value = operands[0]
            case "add" if len(known) == 2:
                value = sum(known)
            case "compare" if each.comparison_direction == "LT" and len(known) == 2:
                value = max(0, known[1] - known[0])
            case "and" if known:
                value = min(known)
            case "call":
                value, cost = _evaluate(computations, called[0], operands)
            case "conditional":
                cost = max((_evaluate(computations, branch, [])[1] for branch in called), key=lambda cost: cost[0])
            case "while":
                value, cost = _loop(computations, called[0], called[1], operands[0])
            case "dot" | "convolution":
                cost = _product(each, *(shapes[operand] for operand in each.operand_ids))
        values[each.id] = value
        total += cost
    return values[computation.root_id], total


def _loop(computations: dict[int, Any], body: Any, condition: Any, start: Any) -> tuple[Any, np.ndarray]:
    trips = _evaluate(computations, condition, [start])[0]
    after_one, cost = _evaluate(computations, body, [start])
    if trips is None or not isinstance(start, tuple):
        return None, cost
    # The backward loop runs as often as the forward one's counter says.
    pairs = zip(start, after_one, strict=True)
    end = tuple(a + trips * (b - a) if isinstance(a, int) and isinstance(b, int) else None for a, b in pairs)
    return end, trips * cost


def _product(instruction: Any, left: Any, right: Any) -> np.ndarray:
    if instruction.opcode == "dot":
        axes = instruction.dot_dimension_numbers.lhs_contracting_dimensions
        terms: float = math.prod(left.dimensions[axis] for axis in axes)
    else:
        features = right.dimensions[instruction.convolution_dimension_numbers.kernel_output_feature_dimension]
        holes = math.prod(axis.base_dilation for axis in instruction.window.dimensions)
        terms = math.prod(right.dimensions) / features / holes
    moved = sum(map(plain_bytes, (left, right, instruction.shape)))
    return np.array([2 * terms * math.prod(instruction.shape.dimensions), 1, moved], float)


def _leaves(shape: Any) -> Iterator[Any]:
    if shape.dimensions:
        yield shape
    for part in shape.tuple_shapes:
        yield from _leaves(part)


def _type(shape: Any) -> str:
    return xla_data_pb2.PrimitiveType.Name(shape.element_type)


def _element_bytes(shape: Any) -> int:
    return int("".join(filter(str.isdigit, _type(shape).partition("E")[0])) or 8) // 8


def plain_bytes(shape: Any) -> int:
    return math.prod(shape.dimensions) * _element_bytes(shape)


def padded_bytes(shape: Any) -> int:
    """The innermost dimensions grow to whole tiles."""
    if not shape.layout.tiles:
        return plain_bytes(shape)
    sizes = [shape.dimensions[axis] for axis in shape.layout.minor_to_major]
    for axis, tile in enumerate(reversed(shape.layout.tiles[0].dimensions)):
        sizes[axis : axis + 1] = [math.ceil(math.prod(sizes[axis : axis + 1]) / tile) * tile]
    return math.prod(sizes) * _element_bytes(shape)
