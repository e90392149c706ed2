"""One time series with no horizon: rows in time order, split by position.

Each batch is sorted and set aside on disk, and each shard merges its stretch of time from those. Only the
times stay in memory.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from tpuline.data.columns import NUMBERS, counts_rows, describe
from tpuline.data.conversion import Conversion, Findings
from tpuline.data.parallel import ordered_map
from tpuline.data.pitfalls import SAMPLE_ROWS, mixed_series, naming_series, several_series
from tpuline.data.precision import with_rests
from tpuline.data.rows.batch import Block
from tpuline.data.rows.schema import Schema, with_schema
from tpuline.data.series.order import check_order, probed_rows
from tpuline.data.series.rows import (
    OWN_ROWS_ONLY,
    PROBED_TIMES,
    RECENT,
    check_types,
    concatenated,
    find_time,
    given_rows,
    out_of_order,
    placed_rows,
    series_files,
)
from tpuline.data.series.spill import Spill, SpilledBatch, spill
from tpuline.data.splits import split_by_position
from tpuline.data.statistics import Statistics, merge_columns
from tpuline.data.tfrecord.records import FEATURE_BYTES, PART, SHARD_BYTES, write_shard
from tpuline.job.documents.manifest import SPLITS, Manifest, Shard, Split
from tpuline.job.errors import BadInput


@dataclass
class SortedRun(SpilledBatch):
    times: np.ndarray


Series = Spill[SortedRun]


def convert_single(conversion: Conversion) -> Manifest:
    _, series = with_schema(series_files(conversion), conversion.data, partial(_read, conversion))
    data, types = conversion.data.model_copy(update={"time": series.time}), series.schema.types
    numbers = [name for name, kind in types.items() if kind in NUMBERS and name != series.time]
    check_types(conversion, series.schema, series.time)
    starts = np.cumsum([0, *(len(run.times) for run in series.runs)])
    times, order = _order(series, starts)
    if not series.time and len(probed := probed_rows(len(order))):
        check_order(_gather(series.runs, starts, order[probed]), np.zeros(len(probed)), data, conversion.source)
    spans = split_by_position(len(order), data.cut, _given(series, starts, order))
    window = data.window or 1
    if len(spans["train"]) <= window:
        raise BadInput(
            f"{conversion.source}: {len(spans['train'])} of the series' {len(order)} rows are for training, and a "
            f"window of {window} needs at least {window + 1}. Lower data.window, or add rows."
        )

    def write(task: tuple[Split, int, range]) -> tuple[Split, Shard, dict[str, Statistics], dict[str, list[float]]]:
        split, index, rows = task
        columns = _gather(series.runs, starts, order[rows.start : rows.stop])
        training = np.full(len(rows), split == "train")
        statistics = {name: Statistics.of(values, training) for name, values in columns.items()}
        newest = {name: columns[name].drop_null()[-RECENT:].to_pylist() for name in recent}
        stored = with_rests(columns, series.schema.precise)
        parts = ({name: values[at : at + PART] for name, values in stored.items()} for at in range(0, len(rows), PART))
        shard = write_shard(conversion.bucket, conversion.folder, split, index, parts)
        return split, shard, statistics, newest

    row_bytes = sum(run.file.stat().st_size for run in series.runs) / starts[-1]
    step = max(1, int(SHARD_BYTES / (row_bytes + sum(len(name) + FEATURE_BYTES for name in types))))
    tasks = [(split, i, span[i * step :][:step]) for split, span in spans.items() for i in range(len(span[::step]))]
    shards: dict[Split, list[Shard]] = {split: [] for split in SPLITS}
    statistics: dict[str, Statistics] = {}
    recent: dict[str, list[float]] = {name: [] for name, kind in types.items() if kind in NUMBERS}
    for done, (split, shard, part, newest) in enumerate(ordered_map(write, tasks), 1):
        shards[split].append(shard)
        merge_columns(statistics, part)
        for name, values in newest.items():
            recent[name] = (recent[name] + values)[-RECENT:]
        conversion.progress(f"wrote {done} of {len(tasks)} shards")

    measured = [name for name in numbers if not counts_rows(data, name, statistics[name])] or numbers
    if not data.target and len(measured) == 1:
        data.target = measured[0]
    fields = describe(data, conversion.source, types, statistics, len(order))
    series.schema.annotate(fields, series.findings)
    if "several series" not in series.findings.warnings:
        first, spread = (_gather(series.runs, starts, rows) for rows in _probes(order))
        fields["warnings"] += mixed_series(first, spread, data)
    for column in fields["columns"]:
        if recent.get(column.name):
            column.recent = float(np.median(recent[column.name]))
    test_start = spans["test"].start
    if series.time:
        fields["notes"] += _gaps(times)
        dated = types[series.time] == "time"
        moments = times[-1:] if not spans["test"] else times[test_start:][:1]
        test_start = math.floor((moments.astype("datetime64[s]").astype(int) if dated else moments)[0])
        test_start += not spans["test"]
    examples = {split: len(span) for split, span in spans.items()}
    return conversion.manifest(
        series.skipped, **fields, time=series.time, test_start=test_start, shards=shards, examples=examples
    )


def _read(conversion: Conversion, schema: Schema) -> tuple[Series, Findings]:
    time = find_time(schema)
    ordering = [time] if time and schema.types[time] in ("time", *NUMBERS) else []

    def set_aside(numbered: tuple[int, tuple[Split, Block]]) -> SortedRun:
        number, (split, block) = numbered
        batch = placed_rows(schema, block, ordering)
        times = batch.columns[ordering[0]].to_numpy() if ordering else np.arange(len(batch)) + (number << 32)
        order = times.argsort(kind="stable")
        file = spill(conversion, number, pa.record_batch(batch.columns).take(order))
        batch.columns, batch.hashed, batch.lines = {}, {}, batch.lines[order]
        return SortedRun(file, batch, split, len(order), times[order])

    series = Series(schema, time)
    series.read(conversion, set_aside)
    return series, series.findings


def _order(series: Series, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct times, and for each the row that has it first."""
    all_times = np.concatenate([run.times for run in series.runs])
    times, order = np.unique(all_times, return_index=True)
    repeated = np.ones(starts[-1], bool)
    repeated[order] = False
    total = max(len(order) + int(repeated.sum()), series.skipped.count)
    for run, start in zip(series.runs, starts, strict=False):
        chosen = repeated[start : start + len(run.times)]
        series.skipped.add(int(chosen.sum()), run.index.places(chosen, f"an earlier row has the same '{series.time}'"))
    hint = series.schema.advice(series.findings)
    if series.time and repeated.any():
        hint = OWN_ROWS_ONLY if series.schema.data.has_own_splits else "A series has one row for each time."
        shared = np.flatnonzero(np.isin(all_times, np.unique(all_times[repeated])[:PROBED_TIMES]))
        rows = _gather(series.runs, starts, shared)
        rows = {name: values for name, values in rows.items() if name not in series.schema.data.targets}
        if names := naming_series(rows, series.time):
            warning = series.findings.warnings["several series"] = several_series(names, series.time)
            if series.skipped.exceeds(total, series.schema.data.max_bad):
                raise BadInput(f"{series.runs[0].index.file}: rows share their '{series.time}'. See {warning}")
    series.skipped.check(total, series.schema.data.max_bad, "rows", hint)
    return times, order


def _given(series: Series, starts: np.ndarray, order: np.ndarray) -> dict[Split, int]:
    sources = np.array([SPLITS.index(run.split) for run in series.runs], np.int8).repeat(np.diff(starts))[order]
    if len(late := np.flatnonzero(np.diff(sources) < 0)):
        run = int(starts.searchsorted(order[late[0]], "right")) - 1
        raise out_of_order(series.runs[run].index.place(order[late[0]] - starts[run]), *sources[late[0] :][:2])
    return given_rows(series.schema.data, sources)


def _probes(order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first rows, and as many from the whole."""
    return order[:SAMPLE_ROWS], order[:: len(order) // SAMPLE_ROWS + 1]


def _gather(runs: list[SortedRun], starts: np.ndarray, rows: np.ndarray) -> dict[str, pa.Array]:
    by_run = rows.argsort(kind="stable")
    parts = []
    for run, start, chosen in zip(
        runs, starts, np.split(rows[by_run], rows[by_run].searchsorted(starts[1:])), strict=False
    ):
        if len(chosen):
            with pa.memory_map(str(run.file)) as file:
                parts.append(pa.ipc.open_file(file).get_batch(0).take(chosen - start))
    return concatenated(parts, by_run.argsort(kind="stable"))


def _gaps(times: np.ndarray) -> list[str]:
    steps = np.diff(times).astype(np.float64)
    gaps = np.flatnonzero(steps > 1.5 * np.median(steps))
    if not len(gaps):
        return []
    longest = gaps[steps[gaps].argmax()]
    before, after = (str(time.item()).removesuffix(" 00:00:00") for time in times[longest : longest + 2])
    return [f"Gaps in time: {len(gaps):,}, the longest from {before} to {after}. Windows run across them."]
