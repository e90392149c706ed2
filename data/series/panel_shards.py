"""Writes a panel's series: each is put on its calendar, split by position, and stored as one record in each split."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from tpuline.data.arrays import absent, numbers_of
from tpuline.data.columns import NUMBERS, measure
from tpuline.data.conversion import Conversion, Skipped
from tpuline.data.pitfalls import SAMPLE_ROWS, mixed_series, naming_series
from tpuline.data.precision import with_rests
from tpuline.data.series import calendar
from tpuline.data.series.rows import (
    PROBED_TIMES,
    RECENT,
    given_rows,
    out_of_order,
)
from tpuline.data.series.runs import Rows, Runs
from tpuline.data.series.windows import find_origins
from tpuline.data.splits import split_by_position
from tpuline.data.statistics import Statistics, merge_columns
from tpuline.data.tfrecord.records import write_shard
from tpuline.job.data import Data
from tpuline.job.documents.manifest import SPLITS, Shard, Split
from tpuline.job.documents.panel import Calendar
from tpuline.job.errors import BadInput
from tpuline.job.problem import Problem

MAX_VALUES = 50_000_000
"""Of one series: its steps, times the columns."""


@dataclass
class Tally:
    """What some series showed."""

    shards: dict[Split, list[Shard]] = field(default_factory=lambda: {split: [] for split in SPLITS})
    windows: dict[Split, list[int]] = field(default_factory=lambda: {split: [] for split in SPLITS})
    statistics: dict[str, Statistics] = field(default_factory=dict)
    skipped: Skipped = field(default_factory=Skipped)
    counts: Counter[str] = field(default_factory=Counter)
    step_names: Counter[str] = field(default_factory=Counter)
    changing: set[str] = field(default_factory=set)
    """The columns that change within a series' training rows."""
    recent: Counter[str] = field(default_factory=Counter)
    """By column, the sum over series of the newest rows' median."""
    training_end: float = -math.inf
    test_start: float = math.inf
    unnamed: list[str] = field(default_factory=list)
    """Where times repeat, the columns that tell the rows apart."""
    warnings: list[Problem] = field(default_factory=list)

    def merge(self, other: "Tally") -> None:
        for split in SPLITS:
            self.shards[split] += other.shards[split]
            self.windows[split] += other.windows[split]
        merge_columns(self.statistics, other.statistics)
        self.skipped.merge(other.skipped)
        for name in "counts", "step_names", "recent":
            getattr(self, name).update(getattr(other, name))
        self.changing |= other.changing
        self.training_end = max(self.training_end, other.training_end)
        self.test_start = min(self.test_start, other.test_start)
        self.unnamed, self.warnings = self.unnamed or other.unnamed, self.warnings + other.warnings


@dataclass
class Writer:
    conversion: Conversion
    data: Data
    runs: Runs
    usual: Calendar
    longest_gap: int
    """No window and no season reaches across it, so the rest of a longer one need not be stored."""

    def write(self, numbered: tuple[int, range]) -> Tally:
        tally = Tally()
        rows = self._with_targets(self._distinct(self.runs.gather(numbered[1]), tally), tally)
        if not len(rows.series):
            return tally
        sources, training = self.runs.splits(rows), np.zeros(len(rows.series), bool)
        if len(late := np.flatnonzero((np.diff(sources) < 0) & (np.diff(rows.series) == 0))):
            raise out_of_order(self.runs.place(rows, late[0]), *sources[late[0] :][:2])
        valued = self._valued(rows)
        laid: list[list[tuple[np.ndarray, np.ndarray]]] = [[] for _ in SPLITS]
        for start, end in itertools.pairwise((bounds := rows.bounds).tolist()):
            given = given_rows(self.data, sources[start:end])
            spans = split_by_position(end - start, self.data.cut, given, least=self.data.horizon or 1)
            training[start : start + len(spans["train"])] = True
            for parts, part in zip(laid, self._lay_out(rows, valued, start, spans, tally), strict=True):
                parts.append(part)
        for split, parts in zip(SPLITS, laid, strict=True):
            tally.windows[split].append(tally.counts[f"{split} windows"])
            records = [self._records(rows, parts)]
            tally.shards[split].append(
                write_shard(self.conversion.bucket, self.conversion.folder, split, numbered[0], records)
            )
        for name, values in rows.columns.items():
            # A target is a number, however few values it has.
            numeric = name in (*self.data.targets, self.runs.time)
            tally.statistics[name] = (Statistics.of if numeric else partial(measure, self.data, name))(values, training)
        self._survey(rows, bounds, training, tally)
        return tally

    def _distinct(self, rows: Rows, tally: Tally) -> Rows:
        repeated = np.append(False, (np.diff(rows.series) == 0) & (np.diff(rows.times) == 0))
        why = f"an earlier row {'of its series ' * bool(self.data.series)}has the same '{self.runs.time}'"
        places = (f"{self.runs.place(rows, row)}: {why}" for row in np.flatnonzero(repeated).tolist())
        tally.skipped.add(int(repeated.sum()), places)
        tally.counts["repeated"] = int(repeated.sum())
        if repeated.any():
            first = rows.series == rows.series[repeated.argmax()]
            shared = rows.only(first & np.isin(rows.times, np.unique(rows.times[repeated & first])[:PROBED_TIMES]))
            others = {name: values for name, values in shared.columns.items() if name not in self.data.targets}
            tally.unnamed = naming_series(others, str(self.runs.time))
        return rows.only(~repeated)

    def _valued(self, rows: Rows) -> np.ndarray:
        return ~np.all([absent(rows.columns[name]) for name in self.data.targets], axis=0)

    def _with_targets(self, rows: Rows, tally: Tally) -> Rows:
        """A series runs from its first value to its last. Later rows only carry what is known ahead."""
        if (valued := self._valued(rows)).all():
            return rows
        before = np.maximum.accumulate(np.where(valued, rows.series, -1))
        later = np.minimum.accumulate(np.where(valued, rows.series, rows.series[-1] + 1)[::-1])[::-1]
        inside = (before == rows.series) & (later == rows.series)
        tally.counts["outside"] = int((~inside).sum())
        return rows.only(inside)

    def _lay_out(
        self, rows: Rows, valued: np.ndarray, start: int, spans: dict[Split, range], tally: Tally
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each split, one series' steps: their rows, with -1 in a gap, and their times."""
        times, horizon = rows.times[start : start + spans["test"].stop], self.data.horizon or 1
        own = calendar.calendar_of(times, self.usual)
        places, moments = calendar.spread(own, times, self.longest_gap)
        if len(places) * len(rows.columns) > MAX_VALUES:
            raise BadInput(
                f"{self.runs.place(rows, start)}: this series has {len(places):,} steps of {len(rows.columns)} "
                f"columns, and the limit is {MAX_VALUES:,} values. Take longer steps, or cut it into several series."
            )
        # A gap between two splits belongs to the later one.
        ends = np.append(0, np.flatnonzero(places >= 0) + 1)[[span.stop for span in spans.values()]].tolist()
        counts, observed = tally.counts, (places >= 0) & valued[places + start]
        counts.update(series=1, gaps=len(places) - len(times), untrained=ends[0] <= horizon)
        counts["irregular"] += calendar.regularity(own, times) < calendar.NEARLY_ALL
        tally.step_names[calendar.name_step(own)] += 1
        if spans["train"]:
            tally.training_end = max(tally.training_end, times[spans["train"][-1]])
        if spans["test"]:
            tally.test_start = min(tally.test_start, times[spans["test"][0]])
        for (split, span), first, end in zip(spans.items(), [0, *ends], ends, strict=False):
            counts[split] += len(span)
            counts[f"{split} windows"] += len(find_origins(observed[:end], first, horizon))
            yield np.where(places[first:end] < 0, -1, places[first:end] + start), moments[first:end]

    def _records(self, rows: Rows, parts: list[tuple[np.ndarray, np.ndarray]]) -> dict[str, pa.Array]:
        places, times = (np.concatenate(each) for each in zip(*parts, strict=True))
        offsets = pa.array(np.cumsum([0, *(len(each) for each, _ in parts)]), pa.int32())
        names, steps = {}, {}
        for name, values in rows.columns.items():
            if name in (self.data.series or ()):
                names[name] = values.take(rows.bounds[:-1])
            elif name == self.runs.time:
                steps[name] = pa.array(times if pa.types.is_floating(values.type) else np.floor(times).astype(np.int64))
            else:
                steps[name] = values.take(pa.array(places, mask=places < 0))
        stored = with_rests(steps, self.runs.schema.precise)
        return names | {name: pa.ListArray.from_arrays(offsets, each) for name, each in stored.items()}

    def _survey(self, rows: Rows, bounds: np.ndarray, training: np.ndarray, tally: Tally) -> None:
        neighbours = training[1:] & (np.diff(rows.series) == 0)
        newest = np.maximum(bounds[1:, None] - np.arange(1, RECENT + 1), bounds[:-1, None])
        for name, values in rows.columns.items():
            numbers, lacking = numbers_of(getattr(values, "indices", values)), absent(values)
            if (neighbours & ((numbers[1:] != numbers[:-1]) | (lacking[1:] != lacking[:-1]))).any():
                tally.changing.add(name)
            if self.runs.schema.types[name] in NUMBERS:
                medians = np.ma.median(np.ma.array(numbers[newest], mask=lacking[newest]), axis=1).compressed()
                tally.recent[name], tally.counts[f"recent {name}"] = medians.sum(), len(medians)
        if not self.data.series and not tally.unnamed:
            probes = (
                np.arange(len(training))[:SAMPLE_ROWS],
                np.arange(0, len(training), len(training) // SAMPLE_ROWS + 1),
            )
            first, spread = ({name: each.take(at) for name, each in rows.columns.items()} for at in probes)
            tally.warnings += mixed_series(first, spread, self.data)
