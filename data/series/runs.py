"""Groups rows by series, in little memory: each batch is set aside on disk in order of its series' names."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tpuline.data.arrays import floats_of
from tpuline.data.conversion import Conversion, Findings
from tpuline.data.rows.batch import Block
from tpuline.data.rows.schema import Schema
from tpuline.data.series.rows import concatenated, find_time, placed_rows, series_keys
from tpuline.data.series.spill import Spill, SpilledBatch, spill
from tpuline.job.data import Split
from tpuline.job.documents.manifest import SPLITS

# No column's name begins with a space.
SERIES, RUN, LINE = " series", " run", " line"


@dataclass
class Run(SpilledBatch):
    keys: pa.Array
    """Its series, in order."""
    offsets: np.ndarray
    """Where each one's rows begin, and where the last one's end."""


@dataclass
class Rows:
    """Of some series, one series after the other, and each in order of time."""

    columns: dict[str, pa.Array]
    series: np.ndarray
    times: np.ndarray
    """With no time column, the rows' numbers."""
    runs: np.ndarray
    lines: np.ndarray

    def only(self, chosen: np.ndarray) -> "Rows":
        if chosen.all():
            return self
        columns = {name: values.filter(pa.array(chosen)) for name, values in self.columns.items()}
        return Rows(columns, *(each[chosen] for each in (self.series, self.times, self.runs, self.lines)))

    @property
    def bounds(self) -> np.ndarray:
        """Where each series begins, and where the last one ends."""
        return np.append(np.flatnonzero(np.diff(self.series, prepend=-1)), len(self.series))


@dataclass
class Runs(Spill[Run]):
    numbers: list[np.ndarray] = field(default_factory=list)
    """For each run, its series' places among all."""
    sizes: np.ndarray = field(default_factory=lambda: np.empty(0))
    """Each series' rows."""

    def number_series(self) -> None:
        keys = pa.chunked_array([run.keys for run in self.runs], pa.string())
        numbers = pc.index_in(keys, keys.unique().sort()).to_numpy()
        self.numbers = np.split(numbers, np.cumsum([len(run.keys) for run in self.runs])[:-1])
        self.sizes = np.bincount(numbers, np.concatenate([np.diff(run.offsets) for run in self.runs])).astype(int)

    def groups(self, rows: int, padding: int) -> Iterator[range]:
        """Consecutive series that have about so many rows, with `padding` more for each."""
        sizes = self.sizes + padding
        starts = np.flatnonzero(np.diff((sizes.cumsum() - sizes) // rows, prepend=-1)).tolist()
        return map(range, starts, [*starts[1:], len(sizes)])

    def gather(self, series: range) -> Rows:
        parts = []
        for place, (run, numbers) in enumerate(zip(self.runs, self.numbers, strict=True)):
            first, end = numbers.searchsorted([series.start, series.stop])
            if first < end:
                with pa.memory_map(str(run.file)) as file:
                    part = pa.ipc.open_file(file).get_batch(0)[run.offsets[first] : run.offsets[end]]
                part = part.append_column(SERIES, numbers[first:end].repeat(np.diff(run.offsets[first : end + 1])))
                parts.append(part.append_column(RUN, np.full(len(part), place, np.int32)))
        numbers = np.concatenate([part[SERIES].to_numpy() for part in parts])
        times = [np.concatenate([floats_of(part[self.time]) for part in parts])] if self.time else []
        columns = concatenated(parts, order := np.lexsort([*times, numbers]))
        numbers, runs, lines = (columns.pop(name).to_numpy() for name in (SERIES, RUN, LINE))
        return Rows(columns, numbers, times[0][order] if times else np.arange(len(order), dtype=float), runs, lines)

    def place(self, rows: Rows, row: int) -> str:
        index = self.runs[rows.runs[row]].index
        return f"{index.file}, {index.unit} {rows.lines[row]}"

    def splits(self, rows: Rows) -> np.ndarray:
        """Each row's source, as an index into SPLITS."""
        return np.array([SPLITS.index(run.split) for run in self.runs], np.int8)[rows.runs]


def read_runs(conversion: Conversion, schema: Schema) -> tuple[Runs, Findings]:
    runs, names = Runs(schema, find_time(schema)), schema.data.series or []

    def set_aside(numbered: tuple[int, tuple[Split, Block]]) -> Run:
        number, (split, block) = numbered
        batch = placed_rows(schema, block, [*filter(None, [runs.time]), *names])
        keys = series_keys(batch.columns, names, len(batch)).dictionary_encode()
        by_name = pc.sort_indices(keys.dictionary).to_numpy()
        places = by_name.argsort()[keys.indices.to_numpy()]
        grouped = pa.record_batch(batch.columns | {LINE: pa.array(batch.lines, pa.int64())})
        file = spill(conversion, number, grouped.take(places.argsort(kind="stable")))
        batch.columns, batch.hashed, batch.lines = {}, {}, np.empty(0)
        offsets = np.append(0, np.bincount(places).cumsum())
        return Run(file, batch, split, len(places), keys.dictionary.take(by_name), offsets)

    runs.read(conversion, set_aside)
    runs.number_series()
    return runs, runs.findings
