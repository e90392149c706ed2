"""Batches of a series' rows, set aside on disk so that only what orders them stays in memory."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

import pyarrow as pa

from tpuline.data.conversion import Conversion, Findings, Skipped
from tpuline.data.parallel import ordered_map
from tpuline.data.rows.batch import Batch, Block
from tpuline.data.rows.schema import Schema
from tpuline.data.series.rows import numbered_blocks
from tpuline.job.data import Split


@dataclass
class SpilledBatch:
    file: Path
    index: Batch
    """Its places and what was skipped, without the columns."""
    split: Split
    rows: int


Spilled = TypeVar("Spilled", bound=SpilledBatch)


@dataclass
class Spill(Generic[Spilled]):
    schema: Schema
    time: str | None
    runs: list[Spilled] = field(default_factory=list)
    skipped: Skipped = field(default_factory=Skipped)
    findings: Findings = field(default_factory=Findings)

    def read(self, conversion: Conversion, set_aside: Callable[[tuple[int, tuple[Split, Block]]], Spilled]) -> None:
        rows = 0
        for run in ordered_map(set_aside, numbered_blocks(conversion, self.schema.data)):
            self.runs.append(run)
            self.skipped.merge(run.index.skipped)
            self.findings.merge(run.index.findings)
            run.index.findings = Findings()
            rows += run.rows
            conversion.progress(f"read {rows:,} rows")


def spill(conversion: Conversion, number: int, rows: pa.RecordBatch) -> Path:
    with pa.ipc.new_file(str(file := conversion.scratch / f"run-{number}"), rows.schema) as writer:
        writer.write(rows)
    return file
