"""A time series: rows in time order, split by position.

Each batch is sorted and set aside on disk, and each shard merges its stretch of time from those. Only the
times stay in memory.
"""

import math
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from tpuline.components.convert.binary import absent
from tpuline.components.convert.columns import describe
from tpuline.components.convert.conversion import Conversion
from tpuline.components.convert.parallel import ordered_map
from tpuline.components.convert.records import FEATURE_BYTES
from tpuline.components.convert.rows.batch import Batch, Block
from tpuline.components.convert.rows.files import row_files
from tpuline.components.convert.rows.typed import Schema, advice, blocks, with_schema
from tpuline.components.convert.shards import PART, SHARD_BYTES, write_shard
from tpuline.components.convert.skipped import Skipped
from tpuline.components.convert.splits import split_by_position
from tpuline.components.convert.statistics import Statistics, merge_columns
from tpuline.job.errors import BadInput
from tpuline.job.manifest import SPLITS, Manifest, Shard, Split

RECENT = 14


@dataclass
class Run:
    """One batch, sorted."""

    file: Path
    index: Batch
    """Its places, without the columns."""
    times: np.ndarray


@dataclass
class Series:
    schema: Schema
    time: str | None
    runs: list[Run] = field(default_factory=list)
    skipped: Skipped = field(default_factory=Skipped)
    doubted: set[str] = field(default_factory=set)


def convert(conversion: Conversion) -> Manifest:
    series = with_schema(row_files(conversion.files), conversion.data, partial(_read, conversion))
    data, types = conversion.data.model_copy(update={"time": series.time}), series.schema.types
    numbers = [name for name, kind in types.items() if kind in ("float", "integer") and name != data.time]
    if not data.target and len(numbers) == 1:
        data.target = numbers[0]
    for key, name, fitting in (("time", data.time, ("time",)), ("target", data.target, ())):
        if name and types[name] not in ("float", "integer", *fitting):
            raise BadInput(
                f"{conversion.source}: column '{name}' holds {types[name]} values, and a series' {key} must be "
                f"{'dates or ' * len(fitting)}numbers. Change data.{key}, or give the column's type in data.types."
            )
    starts = np.cumsum([0, *(len(run.times) for run in series.runs)])
    times, order = _order(series, starts)
    spans = split_by_position(len(order), data.split)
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
        parts = ({name: values[at : at + PART] for name, values in columns.items()} for at in range(0, len(rows), PART))
        shard = write_shard(conversion.bucket, conversion.folder, split, index, parts)
        return split, shard, statistics, newest

    row_bytes = sum(run.file.stat().st_size for run in series.runs) / starts[-1]
    step = max(1, int(SHARD_BYTES / (row_bytes + sum(len(name) + FEATURE_BYTES for name in types))))
    tasks = [(split, i, span[i * step :][:step]) for split, span in spans.items() for i in range(len(span[::step]))]
    shards: dict[Split, list[Shard]] = {split: [] for split in SPLITS}
    statistics: dict[str, Statistics] = {}
    recent: dict[str, list[float]] = {name: [] for name, kind in types.items() if kind in ("float", "integer")}
    for done, (split, shard, part, newest) in enumerate(ordered_map(write, tasks), 1):
        shards[split].append(shard)
        merge_columns(statistics, part)
        for name, values in newest.items():
            recent[name] = (recent[name] + values)[-RECENT:]
        conversion.progress(f"wrote {done} of {len(tasks)} shards")

    fields = describe(data, conversion.source, types, statistics, len(order))
    for column in fields["columns"]:
        if recent.get(column.name):
            column.recent = float(np.median(recent[column.name]))
    test_start = spans["test"].start
    if data.time:
        fields["notes"] += _gaps(times)
        dated = types[data.time] == "time"
        moments = times[-1:] if not spans["test"] else times[test_start:][:1]
        test_start = math.floor((moments.astype("datetime64[s]").astype(int) if dated else moments)[0])
        test_start += not spans["test"]
    examples = {split: len(span) for split, span in spans.items()}
    return conversion.manifest(
        series.skipped, **fields, time=data.time, test_start=test_start, shards=shards, examples=examples
    )


def _read(conversion: Conversion, schema: Schema) -> tuple[Series, set[str]]:
    time = schema.data.time or next((name for name, kind in schema.types.items() if kind == "time"), None)
    ordered = time is not None and schema.readings[time].type in ("time", "integer", "float")

    def set_aside(numbered: tuple[int, Block]) -> tuple[Run, set[str]]:
        number, batch = numbered[0], numbered[1](schema.hints)
        bad, doubted = schema.apply(batch)
        times = np.arange(len(batch)) + (number << 32)
        if time and ordered:
            timeless = absent(batch.columns[time])
            batch.skipped.add(int((timeless & ~bad).sum()), batch.places(timeless & ~bad, f"'{time}' is missing"))
            batch.keep(~timeless)
            times = batch.columns[time].to_numpy()
        order = times.argsort(kind="stable")
        rows = pa.record_batch(batch.columns).take(order)
        file = conversion.scratch / f"run-{number}"
        with pa.ipc.new_file(str(file), rows.schema) as writer:
            writer.write(rows)
        batch.columns, batch.lines = {}, batch.lines[order]
        return Run(file, batch, times[order]), doubted

    series, rows = Series(schema, time), 0
    for run, doubted in ordered_map(set_aside, enumerate(blocks(row_files(conversion.files), schema.data))):
        series.runs.append(run)
        series.skipped.merge(run.index.skipped)
        series.doubted |= doubted
        rows += len(run.times)
        conversion.progress(f"read {rows:,} rows")
    return series, series.doubted


def _order(series: Series, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct times, and for each the row that has it first."""
    times, order = np.unique(np.concatenate([run.times for run in series.runs]), return_index=True)
    repeated = np.ones(starts[-1], bool)
    repeated[order] = False
    total = max(len(order) + int(repeated.sum()), series.skipped.count)
    for run, start in zip(series.runs, starts, strict=False):
        chosen = repeated[start : start + len(run.times)]
        series.skipped.add(int(chosen.sum()), run.index.places(chosen, f"an earlier row has the same '{series.time}'"))
    hint = "A series has one row for each time." if repeated.any() else advice(series.doubted)
    series.skipped.check(total, series.schema.data.max_bad, "rows", hint)
    return times, order


def _gather(runs: list[Run], starts: np.ndarray, rows: np.ndarray) -> dict[str, pa.Array]:
    by_run = rows.argsort(kind="stable")
    parts = []
    for run, start, chosen in zip(
        runs, starts, np.split(rows[by_run], rows[by_run].searchsorted(starts[1:])), strict=False
    ):
        if len(chosen):
            with pa.memory_map(str(run.file)) as file:
                part = pa.ipc.open_file(file).get_batch(0).take(chosen - start)
            # A run's whole dictionary would otherwise come along with each of its rows.
            parts.append([values.dictionary_decode() if _coded(values) else values for values in part.columns])
    back = by_run.argsort(kind="stable")
    columns = [pa.concat_arrays(pieces).take(back) for pieces in zip(*parts, strict=True)]
    return {
        name: values.dictionary_encode() if _coded(like) else values
        for name, values, like in zip(part.schema.names, columns, part.columns, strict=True)
    }


def _coded(values: pa.Array) -> bool:
    return bool(pa.types.is_dictionary(values.type))


def _gaps(times: np.ndarray) -> list[str]:
    steps = np.diff(times).astype(np.float64)
    gaps = np.flatnonzero(steps > 1.5 * np.median(steps))
    if not len(gaps):
        return []
    longest = gaps[steps[gaps].argmax()]
    before, after = (str(time.item()).removesuffix(" 00:00:00") for time in times[longest : longest + 2])
    return [f"Gaps in time: {len(gaps):,}, the longest from {before} to {after}. Windows run across them."]
