"""Whether a step fits its devices, and if not, with which settings, at which batch or on which types it does.

A compiler decides. It takes minutes for a large model, so plain sums spare it what could not fit anyway.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Protocol

from tpuline.cloud.catalog.accelerators import Accelerator, alternatives
from tpuline.components.check.memory.compilation import Compilation
from tpuline.components.check.memory.compiler import Compiler
from tpuline.components.check.memory.search import Probe, higher_accumulates, largest_size

SUGGESTED_TYPES = 2
MOST_COMPILATIONS = 6
ESTIMATE_ERROR = 1.5
"""How far the estimate may be from a TPU's count. It scales no figure: `shard: auto` leaves so much room."""


@dataclass(frozen=True)
class Setup:
    """All that a user can change to make the same model fit."""

    tpu: Accelerator
    batch: int
    shard: bool = False
    remat: bool = False
    accumulate: int = 1

    @property
    def rows(self) -> int:
        """Each device's share of the batch."""
        return self.batch // self.tpu.replicas

    def changes_from(self, other: "Setup") -> list[str]:
        lines = {
            "train.shard: auto": self.shard != other.shard,
            "train.remat: true": self.remat != other.remat,
            f"train.accumulate: {self.accumulate}": self.accumulate != other.accumulate,
        }
        return [line for line, differs in lines.items() if differs]


class Lowerable(Protocol):
    """An engine's training step."""

    engine: str
    accumulates: bool

    def program(self, setup: Setup) -> bytes | str:
        """For the compiler. Raises Refusal, or whatever the model raises while it is traced."""

    def weight_bytes(self, setup: Setup) -> int:
        """On one device, with the optimizer's state."""

    def batch_bytes(self, setup: Setup) -> int:
        """On one device."""


@dataclass(frozen=True)
class Fitting:
    step: Lowerable
    compiler: Compiler
    _measured: dict[Setup, Compilation] = field(default_factory=dict)

    def state_bytes(self, setup: Setup) -> int:
        return self.step.weight_bytes(setup) + self.step.batch_bytes(setup)

    def measure(self, setup: Setup) -> Compilation:
        if (state := self.state_bytes(setup)) > (limit := setup.tpu.usable_bytes):
            return Compilation(limit, state, error="The state alone does not fit.")
        if setup not in self._measured:
            self._measured[setup] = self.compiler.compile(self.step.program(setup), setup.tpu)
        return self._measured[setup]

    def automatic(self, setup: Setup) -> Setup:
        """Sharded only if it would not fit otherwise. An estimate errs towards sharding."""
        whole = replace(setup, shard=False)
        if setup.tpu.replicas == 1:
            return whole
        compiled, state = self.measure(whole), self.state_bytes(whole)
        rest = compiled.needed - state if compiled.needed else state
        crowded = state + ESTIMATE_ERROR * rest > compiled.limit if compiled.estimated else compiled.too_large
        return replace(setup, shard=crowded)

    def settings(self, setup: Setup) -> Setup | None:
        """On the same type. Each thrift costs more time than the one before it."""

        def thriftier(other: Setup) -> Iterator[Setup]:
            if self.step.engine == "jax":
                yield (other := replace(other, shard=setup.tpu.replicas > 1))
                yield (other := replace(other, remat=True))
            counts = higher_accumulates(setup.rows, setup.accumulate)
            for count in counts if self.step.accumulates else ():
                if count in (2, 4, 16, counts[-1]):
                    yield replace(other, accumulate=count)

        return next((other for other in thriftier(setup) if other != setup and self._tried(other).fits), None)

    def largest_batch(self, setup: Setup) -> int:
        unit = setup.tpu.replicas * setup.accumulate

        def probe(rows: int) -> Probe:
            compiled = self._tried(replace(setup, batch=rows * unit))
            return compiled.fits, compiled.needed and compiled.needed / compiled.limit

        return unit * largest_size(probe, setup.batch // unit)

    def types(self, setup: Setup, may_shard: bool) -> list[str]:
        """The cheapest on which the same settings fit."""
        found: list[str] = []
        tried, shared = 0, self._beyond_state(setup)
        for tpu in alternatives(setup.tpu, self.step.engine):
            other = replace(setup, tpu=tpu, shard=may_shard and tpu.replicas > 1)
            if setup.batch % (tpu.replicas * setup.accumulate):
                continue
            # At best, all but the state shrinks with a device's share of the batch.
            if self.state_bytes(other) + shared / tpu.replicas > tpu.usable_bytes:
                continue
            if self._tried(other).fits:
                found.append(tpu.name)
            if len(found) == SUGGESTED_TYPES or (tried := tried + 1) == MOST_COMPILATIONS:
                break
            shared = shared or self._beyond_state(other)
        return found

    def _tried(self, setup: Setup) -> Compilation:
        """For a setup other than the user's."""
        try:
            return self.measure(setup)
        except Exception as error:  # A model may fix its batch size, and a shape's size has a limit.
            return Compilation(setup.tpu.usable_bytes, None, error=str(error))

    def _beyond_state(self, setup: Setup) -> float:
        """Over all devices. Each may hold whole gradients whatever its share, so the weights' worth is left out."""
        whole = self.step.weight_bytes(replace(setup, shard=False))
        return max((self._tried(setup).needed or 0) - self.state_bytes(setup) - whole, 0) * setup.tpu.replicas
