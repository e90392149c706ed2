"""The faults that `--fault` rehearses."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from tpuline.cloud.accelerators import ZONES
from tpuline.job.errors import BadInput, suggest


@dataclass
class Faults:
    halts: list[tuple[int, str]] = field(default_factory=list)
    """(step, "preempt" or "hang"), in order. Each new node takes the first."""
    stockouts: set[str] = field(default_factory=set)
    quota: int | None = None
    """How many nodes and queued requests the project may have."""


def parse_faults(texts: Iterable[str]) -> Faults:
    faults = Faults()
    for text in texts:
        if halt := re.fullmatch(r"(preempt|hang)@0*([1-9][0-9]{0,11})", text):
            faults.halts.append((int(halt[2]), halt[1]))
        elif quota := re.fullmatch(r"quota(?::([0-9]{1,6}))?", text):
            faults.quota = int(quota[1] or 0)
        elif stockout := re.fullmatch(r"stockout:(.+)", text):
            if stockout[1] not in ZONES:
                raise BadInput(f"--fault {text}: no TPU zone has that name. {suggest(stockout[1], ZONES)}")
            faults.stockouts.add(stockout[1])
        else:
            raise BadInput(
                f"--fault {text}: choose preempt@STEP, hang@STEP, stockout:ZONE or quota. Steps count from 1."
            )
    faults.halts.sort(key=lambda halt: halt[0])
    return faults
