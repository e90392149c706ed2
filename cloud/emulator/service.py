"""What the emulated providers share: the faults that `--fault` rehearses, one quota, and the machines' power."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from tpuline.cloud.catalog.accelerators import ZONES
from tpuline.cloud.catalog.regions import ZONE
from tpuline.cloud.emulator import machines
from tpuline.cloud.emulator.names import id_of, node_of
from tpuline.cloud.emulator.state import State
from tpuline.cloud.storage.disk import with_reserve
from tpuline.job.errors import BadInput, suggest

LATENCY = 0.05
KEPT_OPERATIONS = 20


@dataclass
class Faults:
    halts: list[tuple[int, str]] = field(default_factory=list)
    """(step, "preempt" or "hang"), in order. Each new node takes the first."""
    armed: list[str] = field(default_factory=list)
    """The nodes that took one."""
    stockouts: set[str] = field(default_factory=set)
    quota: int | None = None
    """How many nodes, queued requests and instances the project may have."""


def parse_faults(texts: Iterable[str]) -> Faults:
    faults = Faults()
    for text in texts:
        if halt := re.fullmatch(r"(preempt|hang)@0*([1-9][0-9]{0,11})", text):
            faults.halts.append((int(halt[2]), halt[1]))
        elif quota := re.fullmatch(r"quota(?::([0-9]{1,6}))?", text):
            faults.quota = int(quota[1] or 0)
        elif stockout := re.fullmatch(r"stockout:(.+)", text):
            if not ZONE.fullmatch(stockout[1]):
                raise BadInput(f"--fault {text}: no zone has that name. {suggest(stockout[1], ZONES)}")
            faults.stockouts.add(stockout[1])
        else:
            raise BadInput(
                f"--fault {text}: choose preempt@STEP, hang@STEP, stockout:ZONE or quota. Steps count from 1."
            )
    faults.halts.sort(key=lambda halt: halt[0])
    return faults


@dataclass
class Service:
    home: Path
    state: State
    faults: Faults
    replicas: int | None

    def over_quota(self) -> bool:
        kinds = ("nodes", "queuedResources", "instances")
        held = {node_of(each["name"]) for kind in kinds for each in self.state.of_kind(kind)}
        return self.faults.quota is not None and len(held) >= self.faults.quota

    def power_on(self, name: str, metadata: dict[str, str], hosts: int) -> None:
        with_reserve(self.home, lambda: machines.disk(self.home, name).mkdir(parents=True, exist_ok=True))
        if bucket := metadata.get("tpuline-bucket"):
            halt = self.faults.halts.pop(0) if self.faults.halts else None
            self.faults.armed += [name] if halt else []
            self.state.machines[name] = machines.boot(self.home, name, bucket, hosts, self.replicas, halt)

    def power_off(self, name: str) -> None:
        self.state.machines.pop(name, None)
        machines.power_off(self.home, name)


def check_names(name: str, labels: dict[str, str]) -> None:
    """Raises ValueError."""
    if not re.fullmatch(r"[a-z]([a-z0-9-]{0,61}[a-z0-9])?", id_of(name)):
        raise ValueError(f"Invalid resource name '{name}'")
    for key, value in labels.items():
        if not re.fullmatch(r"[a-z][a-z0-9_-]{0,62}=[a-z0-9_-]{0,63}", f"{key}={value}"):
            raise ValueError(f"Invalid label {key}={value}")
