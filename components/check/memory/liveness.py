"""The most memory that a compiled program's temporaries take at once, if they are kept as a TPU would keep them."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from tpuline.components.check.memory import hlo

HELD = ("parameter", "constant")
VIEWS = ("tuple", "get-tuple-element", "bitcast", "opt-barrier")
NESTING = ("while", "call", "conditional")

Value = int | list["Value"] | None
"""A buffer's number, a tuple of values, or None for what lies outside the computation."""


def temporary_bytes(module: Any) -> int:
    """In the better of two orders, as XLA tries several for a TPU."""
    computations = {computation.id: computation for computation in module.computations}

    def peak(key: int) -> int:
        by_id = {each.id: each for each in computations[key].instructions}
        order = [by_id[each] for each in module.schedule.sequences[key].instruction_ids]
        inner = {each.id: max(map(peak, each.called_computation_ids)) for each in order if each.opcode in NESTING}
        buffers = Buffers(order, computations[key].root_id)
        return min(buffers.peak(order, inner), buffers.peak(buffers.shrinking_first(order), inner))

    return peak(module.entry_computation_id)


class Buffers:
    """Those of one computation, and which of them each instruction reads and writes."""

    def __init__(self, order: list[Any], root: int) -> None:
        self.sizes: list[int] = []
        self.reads: dict[int, set[int]] = {}
        self.writes: dict[int, set[int]] = {}
        self._shapes = {each.id: each.shape for each in order}
        self._values: dict[int, Any] = {}
        self._gathered: set[int] = set()
        """A TPU gathers a weight anew for each use, where the CPU keeps it for the gradient."""
        for each in order:
            operands, first = [self._values[operand] for operand in each.operand_ids], len(self.sizes)
            self._values[each.id] = self._result(each, operands)
            self.reads[each.id] = set() if each.opcode in VIEWS else set(_numbers(operands))
            self.writes[each.id] = set(range(first, len(self.sizes)))
        for number in _numbers(self._values[root]):  # Results take the arguments' place, or are the caller's.
            self.sizes[number] = 0

    def peak(self, order: Iterable[Any], inner: dict[int, int]) -> int:
        """`inner` has what a loop or a call takes while it runs."""
        readers = Counter(itertools.chain(*self.reads.values()))
        live = most = 0
        for each in order:
            reads, writes = self.reads[each.id] - self._gathered, self.writes[each.id] - self._gathered
            readers.subtract(reads)
            freed = self._bytes(number for number in (*reads, *writes) if not readers[number])
            live += self._bytes(writes)
            overwritten = min(freed, self._bytes(writes)) if each.opcode == "fusion" else 0
            passing = self._bytes(self.reads[each.id] & self._gathered) + inner.get(each.id, 0)
            most = max(most, live - overwritten + passing)
            live -= freed
        return most

    def shrinking_first(self, order: list[Any]) -> Iterator[Any]:
        """The CPU leaves the weights' gradients to the end, and so keeps every layer's tensors until then."""
        users, waiting = defaultdict(list), {each.id: len(set(each.operand_ids)) for each in order}
        for each in order:
            for operand in set(each.operand_ids):
                users[operand].append(each)
        for first in sorted(order, key=lambda each: each.opcode not in HELD):
            ready = [first] if first.id in waiting else []
            while ready:
                yield (each := ready.pop())
                del waiting[each.id]
                for user in users[each.id]:
                    waiting[user.id] -= 1
                ready += [user for user in users[each.id] if not waiting[user.id] and self._shrinks(user)]

    def _shrinks(self, each: Any) -> bool:
        return each.opcode not in NESTING and 2 * self._bytes(self.writes[each.id]) <= self._bytes(self.reads[each.id])

    def _result(self, each: Any, operands: list[Any]) -> Value:
        match each.opcode:
            case "parameter" | "constant":
                return None
            case "tuple":
                return operands
            case "get-tuple-element":
                return operands[0] and operands[0][each.tuple_index]
            case "bitcast" | "opt-barrier" | "while":
                return operands[0]
            case "fusion" | "copy" | "convert" if (source := self._only_source(each)) is not None:
                value = self._values[source]
                if value is None or (each.opcode == "fusion" and self.sizes[value] == hlo.padded_bytes(each.shape)):
                    return value
            case "all-gather":
                self._gathered.update(_numbers(value := self._allocate(each.shape)))
                return value
        return self._allocate(each.shape)

    def _only_source(self, each: Any) -> int | None:
        """Of a cheap function of one tensor, such as a ReLU or a cast. A TPU computes that inside the next product."""
        counts = {operand: math.prod(self._shapes[operand].dimensions) for operand in each.operand_ids}
        own = math.prod(each.shape.dimensions)
        large = [operand for operand, count in counts.items() if 2 * count >= own]
        return large[0] if own > 1 and [counts[operand] for operand in large] == [own] else None

    def _allocate(self, shape: Any) -> Value:
        if shape.tuple_shapes:
            return [self._allocate(part) for part in shape.tuple_shapes]
        self.sizes.append(hlo.padded_bytes(shape))
        return len(self.sizes) - 1

    def _bytes(self, numbers: Iterable[int]) -> int:
        return sum(self.sizes[number] for number in numbers)


def _numbers(value: Value) -> Iterator[int]:
    if isinstance(value, list):
        for part in value:
            yield from _numbers(part)
    elif value is not None:
        yield value
