"""Whether a step fits a slice's devices, and if not, with which settings or on which types it does.

The compiler decides. It takes minutes for a large model, so plain sums spare it what could not fit anyway.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from tpuline.cloud.accelerators import ACCELERATORS, Accelerator
from tpuline.components.check.compiler import Compilation

SUGGESTED_TYPES = 2
MOST_COMPILATIONS = 6
TOO_OLD = ("v2", "v3")
"""JAX compiles for them, but is no longer tested on them."""


@dataclass(frozen=True)
class Setup:
    """All that a user can change to make the same model fit."""

    tpu: Accelerator
    batch: int
    shard: bool
    remat: bool
    accumulate: int

    def changes_from(self, other: "Setup") -> list[str]:
        lines = {
            "train.shard: auto": self.shard != other.shard,
            "train.remat: true": self.remat != other.remat,
            f"train.accumulate: {self.accumulate}": self.accumulate != other.accumulate,
        }
        return [line for line, differs in lines.items() if differs]


@dataclass(frozen=True)
class Fitting:
    state_bytes: Callable[[Setup], int]
    """Of the weights and the optimizer's state, on one device."""
    compile: Callable[[Setup], Compilation]

    def measure(self, setup: Setup) -> Compilation:
        if (state := self.state_bytes(setup)) > setup.tpu.hbm_bytes:
            return Compilation(setup.tpu.hbm_bytes, state, error="The state alone does not fit.")
        return self.compile(setup)

    def automatic(self, setup: Setup) -> Setup:
        """Sharded only if it would not fit otherwise."""
        whole = replace(setup, shard=False)
        return replace(setup, shard=setup.tpu.replicas > 1 and self.measure(whole).too_large)

    def settings(self, setup: Setup) -> Setup | None:
        """On the same type. Each thrift costs more time than the one before it."""

        def thriftier() -> Iterator[Setup]:
            yield (sharded := replace(setup, shard=setup.tpu.replicas > 1))
            yield (recomputed := replace(sharded, remat=True))
            rows = setup.batch // setup.tpu.replicas
            counts = [count for count in range(setup.accumulate + 1, rows + 1) if rows % count == 0]
            yield from (replace(recomputed, accumulate=count) for count in counts if count in (counts[-1], 4, 16))

        return next((other for other in thriftier() if other != setup and self.measure(other).fits), None)

    def types(self, setup: Setup, may_shard: bool) -> list[str]:
        """The cheapest on which the same settings fit."""
        found: list[str] = []
        tried, shared = 0, self._beyond_state(setup)
        for tpu in sorted(ACCELERATORS.values(), key=lambda tpu: tpu.hourly(tpu.zones[0], spot=False) or 0):
            other = replace(setup, tpu=tpu, shard=may_shard and tpu.replicas > 1)
            unsuited = tpu.generation in TOO_OLD or not tpu.rentable
            if tpu == setup.tpu or unsuited or setup.batch % (tpu.replicas * setup.accumulate):
                continue
            # At best, all but the state shrinks with a device's share of the batch.
            if self.state_bytes(other) + shared / tpu.replicas > tpu.hbm_bytes:
                continue
            if self.measure(other).fits:
                found.append(tpu.name)
            if len(found) == SUGGESTED_TYPES or (tried := tried + 1) == MOST_COMPILATIONS:
                break
            shared = shared or self._beyond_state(other)
        return found

    def _beyond_state(self, setup: Setup) -> float:
        """Over all devices. Each may hold whole gradients whatever its share, so a state's worth is left out."""
        whole = self.state_bytes(replace(setup, shard=False))
        return max((self.measure(setup).needed or 0) - self.state_bytes(setup) - whole, 0) * setup.tpu.replicas
