"""Converts series for a forecast: chooses their roles, calendar and window, and describes what was written."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from tpuline.data.columns import NUMBERS, ROW_NUMBERS, describe
from tpuline.data.conversion import Conversion
from tpuline.data.parallel import ordered_map
from tpuline.data.pitfalls import several_series
from tpuline.data.rows.schema import with_schema
from tpuline.data.series import calendar
from tpuline.data.series.order import check_order, probed_rows
from tpuline.data.series.panel_shards import Tally, Writer
from tpuline.data.series.rows import (
    OWN_ROWS_ONLY,
    check_types,
    series_files,
)
from tpuline.data.series.runs import Runs, read_runs
from tpuline.job.data import Data
from tpuline.job.documents.manifest import SPLITS, Manifest
from tpuline.job.documents.panel import Panel
from tpuline.job.errors import BadInput
from tpuline.job.problem import Problem

SHARD_VALUES = 2**20
PROBED_SERIES = 200
LEAST_WINDOW = 16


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
