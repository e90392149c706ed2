"""Series for a forecast: each is put on its calendar, split by position, and stored as one record in each split."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from tpuline.data.arrays import absent, numbers_of
from tpuline.data.columns import ROW_NUMBERS, describe, measure
from tpuline.data.conversion import Conversion, Skipped
from tpuline.data.parallel import ordered_map
from tpuline.data.pitfalls import SAMPLE_ROWS, mixed_series, naming_series, several_series
from tpuline.data.precision import with_rests
from tpuline.data.rows.schema import with_schema
from tpuline.data.series import calendar
from tpuline.data.series.order import check_order, probed_rows
from tpuline.data.series.rows import (
    NUMBERS,
    OWN_ROWS_ONLY,
    PROBED_TIMES,
    RECENT,
    check_types,
    given_rows,
    out_of_order,
    series_files,
)
from tpuline.data.series.runs import Rows, Runs, read_runs
from tpuline.data.series.windows import find_origins
from tpuline.data.splits import split_by_position
from tpuline.data.statistics import Statistics, merge_columns
from tpuline.data.tfrecord.records import write_shard
from tpuline.job.data import Data
from tpuline.job.documents.manifest import SPLITS, Manifest, Shard, Split
from tpuline.job.documents.panel import Calendar, Panel
from tpuline.job.errors import BadInput
from tpuline.job.problem import Problem

SHARD_VALUES = 2**20
MAX_VALUES = 50_000_000
"""Of one series: its steps, times the columns."""
PROBED_SERIES = 200
LEAST_WINDOW = 16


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


def convert_panel(conversion: Conversion) -> Manifest:
    # A name such as 007 stays as it was written.
    given, names = conversion.data, conversion.data.series or []
    as_text = {name: "category" if name in (given.features or ()) else "text" for name in names}
    data = given.model_copy(update={"types": given.types | as_text})
    schema, runs = with_schema(series_files(conversion), data, partial(read_runs, conversion))
    check_types(conversion, schema, runs.time)
    if not len(runs.sizes):
        conversion.require_training({}, runs.skipped)
    horizon, shard_rows = data.horizon or 1, SHARD_VALUES // len(schema.types)
    probe = runs.gather(next(runs.groups(shard_rows, 0))[:PROBED_SERIES])
    if not runs.time:
        probed = probed_rows(len(probe.series))
        rows = {name: values.take(probed) for name, values in probe.columns.items()}
        check_order(rows, probe.series[probed], given, conversion.source)
    data = _with_roles(conversion, runs)
    dated = runs.time is not None and schema.types[runs.time] == "time"
    usual = calendar.usual_calendar(map(np.unique, np.split(probe.times, probe.bounds[1:-1])), dated)
    season = calendar.season_of(usual)
    data.window = data.window or max(3 * horizon, 2 * season, LEAST_WINDOW)
    del probe
    groups = list(runs.groups(shard_rows, data.window + season))

    tally = Tally(skipped=runs.skipped)
    writer = Writer(conversion, data, runs, usual, longest_gap=data.window + horizon + season)
    for done, part in enumerate(ordered_map(writer.write, enumerate(groups)), 1):
        tally.merge(part)
        conversion.progress(f"wrote {done} of {len(groups)} shards")
    _check(conversion, data, runs, tally)

    examples = {split: tally.counts[split] for split in SPLITS}
    fields = describe(data, conversion.source, schema.types, tally.statistics, sum(examples.values()))
    schema.annotate(fields, runs.findings)
    _add_known(conversion, fields)
    for column in fields["columns"]:
        if count := tally.counts[f"recent {column.name}"]:
            column.recent = tally.recent[column.name] / count
    known = data.known or []
    facts = [name for name in fields["features"] if name not in (*tally.changing, *known, *data.targets, runs.time)]
    panel = Panel(
        series=names,
        count=tally.counts["series"],
        unvalued=tally.counts["outside"],
        horizon=horizon,
        known=known,
        facts=facts,
        windows=tally.windows,
        calendar=usual,
        season=season,
    )
    fields["notes"] += _notes(data, panel, tally)
    fields["warnings"] += [*tally.warnings, *_warnings(data, panel, tally)]
    start = math.floor(tally.test_start if examples["test"] else tally.training_end + 1)
    fields |= {"time": runs.time, "window": data.window, "panel": panel, "test_start": start}
    return conversion.manifest(tally.skipped, **fields, shards=tally.shards, examples=examples)


def _with_roles(conversion: Conversion, runs: Runs) -> Data:
    """With its time and its target, and with that and the known columns among any features that it lists."""
    data = runs.schema.data.model_copy(update={"time": runs.time})
    if runs.time in (data.known or ()):
        raise BadInput(f"data.known: the future of the time, '{runs.time}', is always known. Remove it.")
    if not data.target:
        numbers = [name for name, kind in runs.schema.types.items() if kind in NUMBERS]
        numbers = [name for name in numbers if name not in (runs.time, *(data.known or ()))]
        if len(measured := [name for name in numbers if name.casefold() not in ROW_NUMBERS]) != 1:
            choices = f"one or more of {', '.join(numbers)}" if numbers else "a column of numbers"
            raise BadInput(f"{conversion.source}: say what to forecast. Set data.target to {choices}.")
        data.target = measured[0]
    if data.features:
        data.features = list(dict.fromkeys([*data.targets, *data.features, *(data.known or ())]))
    return data


def _add_known(conversion: Conversion, fields: dict[str, Any]) -> None:
    """Also one that looks like a counter or an id: the job names it."""
    columns = {column.name: column for column in fields["columns"]}
    for name in conversion.data.known or ():
        if (columns[name].mean is None and not columns[name].vocabulary) or columns[name].type == "time":
            raise BadInput(
                f"{conversion.source}: column '{name}' (data.known) holds no numbers or categories in the training "
                "split. Leave it out, or correct its type in data.types."
            )
        if name not in fields["features"]:
            fields["features"].append(name)
            fields["notes"] = [note for note in fields["notes"] if not note.startswith(f"'{name}' is left out")]
            fields["warnings"] = [each for each in fields["warnings"] if each.where != f"column '{name}'"]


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


def _check(conversion: Conversion, data: Data, runs: Runs, tally: Tally) -> None:
    total, hint = max(int(runs.sizes.sum()), tally.skipped.count), runs.schema.advice(runs.findings)
    if tally.counts["repeated"]:
        hint = OWN_ROWS_ONLY if data.has_own_splits else "A series has one row for each time."
    if tally.unnamed:
        tally.warnings.append(several_series(tally.unnamed, runs.time, data.series or ()))
        if tally.skipped.exceeds(total, data.max_bad):
            raise BadInput(f"{conversion.source}: rows share their '{runs.time}'. See {tally.warnings[-1]}")
    tally.skipped.check(total, data.max_bad, "rows", hint)
    horizon = data.horizon or 1
    if not tally.counts["series"]:
        raise BadInput(f"{conversion.source}: column '{data.first_target}' has no value. Choose another data.target.")
    if not tally.counts["train windows"]:
        raise BadInput(
            f"{conversion.source}: no series has the {horizon + 1} training rows that a horizon of {horizon} needs. "
            "Lower data.horizon or data.split, or add rows."
        )
    if tally.counts["test"] and not tally.counts["test windows"]:
        raise BadInput(
            f"{conversion.source}: no series has {horizon} test rows that follow earlier ones, so no forecast can be "
            "scored. Lower data.horizon, or add test rows."
        )


def _notes(data: Data, panel: Panel, tally: Tally) -> Iterator[str]:
    step = f", a step of {calendar.name_step(panel.calendar)}" if data.time else ""
    closed = f" ({len(panel.calendar.slots)} a week)" if panel.calendar.slots else ""
    season = f"a season of {panel.season} steps" if panel.season > 1 else "no season"
    yield f"{panel.count:,} series{step}{closed}, {season}, and a window of {data.window:,}."
    if panel.facts:
        yield f"Facts about each series, which never change within one: {', '.join(panel.facts)}."
    if count := tally.counts["gaps"]:
        yield f"Gaps in time: {count:,} steps. They count as missing values."
    if count := tally.counts["outside"]:
        yield f"{count:,} rows with no target, before a series' first value or after its last, are left out."
    if data.time and tally.test_start < tally.training_end:
        yield (
            "Some series are trained on times at which others are tested. If they move together, the score may be "
            "better than on new data: give each split a source, cut at one time."
        )


def _warnings(data: Data, panel: Panel, tally: Tally) -> Iterator[Problem]:
    counts, time = tally.counts, f"column '{data.time}'"
    if counts["irregular"]:
        why = f"The times of {counts['irregular']:,} series follow no calendar, so forecasts' times are approximate."
        yield Problem(where=time, why=why, fix="Sum or average the rows by day, or by another regular step.")
    elif len(tally.step_names) > 1:
        steps = ", ".join(f"{name} in {count:,}" for name, count in tally.step_names.most_common(4))
        why = f"The series differ in their step ({steps}), and the baseline takes one season for all."
        yield Problem(where=time, why=why, fix="Give each kind a job of its own.")
    if counts["gaps"] > counts["train"] / 2:
        why = f"{counts['gaps']:,} steps have no row. They count as unknown, and not as zero."
        yield Problem(where=time, why=why, fix="If no row means that nothing happened, add the rows with a 0.")
    if counts["untrained"]:
        why = f"{counts['untrained']:,} of {panel.count:,} series are too short to train on, once the rest is held out."
        yield Problem(where="data.split", why=why, fix="They are still forecast. To learn from them, hold out less.")
    if counts["validation"] and not counts["validation windows"]:
        why = f"No series has {panel.horizon} validation rows that follow earlier ones, so the last weights are kept."
        yield Problem(where="data.split", why=why, fix="Add validation rows.")
    if isinstance(data.source, dict) and data.source.keys() == {"train", "validation"} and counts["test"]:
        why = "A series' test rows are always its newest, so they are taken from the end of the validation source."
        yield Problem(where="data.source", why=why, fix="To choose them yourself, give test a source too.")
