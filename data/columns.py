"""From statistics to a manifest's columns, features and task."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from tpuline.data import pitfalls
from tpuline.data.categories import MAX_CATEGORIES
from tpuline.data.own_splits import untrained_classes
from tpuline.data.statistics import MAX_IDS, Statistics
from tpuline.job.data import ColumnType, Data
from tpuline.job.documents.manifest import Column
from tpuline.job.errors import BadInput
from tpuline.job.problem import Problem

NUMBERS = ("float", "integer")
PLAIN = (*NUMBERS, "category", "image")
MAX_INFERRED_CATEGORIES = 1000
MAX_NUMBERED_CLASSES = 10
ROW_NUMBERS = {"index", "id", "unnamed: 0"}
ID_NAME = re.compile(r"(?i)\b(id|no|nr|num|number|idx|index|row|rownames?|serial|key|unnamed)\W*\d*$|^#$")
KEY_NAME = re.compile(r"(?i)^id\b|\b(id|sku)\W*\d*$|(user|item|movie|product|customer|store|shop|order|account)id$")
FEW_ROWS = 10
ID_BYTES = 64
"""Longer values, on average, are free text, of which a million would fill the memory."""
REPEATING = 0.25
"""The share of rows whose value must occur again, for an id to be worth learning."""
SPANS = (8, 64)
"""The fewest and the most into which a number's range is cut."""
EXACT_KNOTS, ROWS_A_KNOT = 256, 50


def describe(
    data: Data, source: str, types: Mapping[str, ColumnType], statistics: Mapping[str, Statistics], rows: int
) -> dict[str, Any]:
    """The fields of a Manifest. A `text` among the types becomes a category where its values repeat."""
    columns = {name: _column(data, name, kind, statistics[name], rows) for name, kind in types.items()}
    time = data.time_column
    apart = {data.weight, data.split.column, *(data.key or ()), *(() if data.kind == "timeseries" else data.targets)}
    if time and types[time] != "time":  # A series' dates show the season; a mere count shows nothing.
        apart.add(time)
    usable = [
        name
        for name, column in columns.items()
        if (column.type in PLAIN or (name == time and column.type == "time") or (data.named and column.prose))
        and statistics[name].count
        and name not in apart
    ]
    suspects = [name for name in usable if not (data.named and columns[name].type == "category")]
    ids = [name for name in suspects if name.casefold() in ROW_NUMBERS and name not in (*data.targets, time)]
    counters = [name for name in suspects if name not in ids and counts_rows(data, name, statistics[name])]
    if len(ids) + len(counters) == len(usable):  # With nothing else to learn from, it is meant.
        counters = []
    idle_ids = [name for name in suspects if name not in (*ids, *counters) and _may_be_id(data, name, types[name])]
    features = data.features or [name for name in usable if name not in (*ids, *counters, *idle_ids)]
    # Otherwise free text beside other columns has to be asked for: each input is one that clients must send.
    features = features or [name for name, column in columns.items() if column.prose and statistics[name].count]
    for name in (*data.targets, *features):
        if not statistics[name].count:
            raise BadInput(f"{source}: column '{name}' has no value in the training split. Choose another column.")
        if columns[name].type == "text" and not columns[name].prose:
            most = MAX_IDS if data.named and name in features else MAX_CATEGORIES
            raise BadInput(
                f"{source}: column '{name}' is free text or an id, and a model takes numbers or up to "
                f"{most:,} categories. Leave it out, or correct its type in data.types."
            )
    if data.target and not features:
        raise BadInput(f"{source}: no column but the target holds numbers or categories. Name some in data.features.")
    task = "unlabelled"
    if data.targets:
        task = "classification" if columns[data.targets[0]].type == "category" else "regression"
    used = [columns[name] for name in dict.fromkeys([*data.targets, *features])]
    notes = [
        f"'{column.name}' is taken for classes. To predict it as a number, make it an integer in data.types."
        for column in used
        if column.numbered and column.name not in data.types and column.name in data.targets
    ]
    notes += [
        f"'{column.name}' is taken for an id. To use it as a number, make it an integer in data.types."
        for column in used
        if column.numbered and column.name not in (*data.types, *data.targets)
    ]
    notes += [f"'{column.name}' is read as hashed words." for column in used if column.type == "text"]
    warnings = [found for column in used for found in pitfalls.of_used_column(data, column, statistics[column.name])]
    if data.has_own_splits and data.kind != "tfrecords":
        warnings += [found for name in data.targets for found in untrained_classes(source, columns[name])]
    given = (*data.types, *data.targets, data.split.column)
    texts = [name for name, kind in types.items() if kind == "text" and name not in given]
    warnings += [
        found for name in texts for found in pitfalls.of_text_column(data, name, statistics[name], name in features)
    ]
    if not data.features:
        notes += [f"'{name}' is left out, as a row's number or id." for name in ids]
        left_out = [name for name in texts if columns[name].type == "text" and name not in apart]
        notes += [f"'{name}' is left out, as free text or an id." for name in left_out if not columns[name].prose]
        notes += [
            f"'{name}' is left out, as free text. To use its words, name it in data.features."
            for name in left_out
            if columns[name].prose and name not in features
        ]
        notes += [
            f"'{name}' is left out, as an id whose values hardly repeat, or number over {MAX_IDS:,}."
            for name in idle_ids
        ]
        why, fix = "It only numbers the rows, so it is left out.", "To use it, give its type in data.types."
        warnings += [Problem(where=f"column '{name}'", why=why, fix=fix) for name in counters]
    described = {"columns": [*columns.values()], "features": features, "target": data.first_target, "task": task}
    described |= {"weight": data.weight, "named": data.named}
    return described | {"further_targets": data.targets[1:], "notes": notes, "warnings": warnings}


def counts_rows(data: Data, name: str, statistics: Statistics) -> bool:
    """Whole numbers that never repeat, and either step by one or are named as an id. A run of years is no counter."""
    pairs, steps, repeats = (statistics.neighbours[key] for key in ("pairs", "steps", "repeats"))
    if name in (*data.types, *data.targets) or pairs < FEW_ROWS - 1 or repeats > pairs / 20:
        return False
    if statistics.max - statistics.min + 1 < 0.9 * statistics.count:
        return False
    years = 1500 < statistics.min < statistics.max < 2200
    return bool(ID_NAME.search(words_of(name))) or (steps >= 0.8 * pairs and not years)


def measure(data: Data, name: str, values: pa.Array, training: np.ndarray) -> Statistics:
    """One batch of a column, with all that `describe` will ask of it."""
    if not data.named or name in data.targets:
        return Statistics.of(values, training, counted=may_number_classes(data, name))
    counted = may_number_classes(data, name) or _may_be_id(data, name, "integer")
    long = pa.types.is_dictionary(values.type) and values.dictionary.nbytes > (ID_BYTES + 4) * len(values.dictionary)
    return Statistics.of(values, training, counted=counted, most=MAX_CATEGORIES if long else MAX_IDS, sampled=True)


def _may_be_id(data: Data, name: str, kind: ColumnType) -> bool:
    inferred = data.named and kind == "integer" and name not in (*data.types, *data.targets, data.weight)
    return inferred and bool(KEY_NAME.search(words_of(name)))


def words_of(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[_.]", " ", name).strip()


def may_number_classes(data: Data, name: str) -> bool:
    """Whether a column of whole numbers might stand for classes, so that its values have to be counted."""
    return data.types.get(name) == "category" or (name in data.targets and name not in data.types)


def _column(data: Data, name: str, kind: ColumnType, statistics: Statistics, rows: int) -> Column:
    column = Column(name=name, type=kind, missing=rows - statistics.present)
    if kind in ("float", "integer", "time") and statistics.count:
        column.mean, column.std, column.min, column.max = (
            statistics.mean,
            statistics.std,
            statistics.min,
            statistics.max,
        )
    counts = statistics.counts or Counter()
    embedded = data.named and name not in data.targets
    recurring = embedded and sum(count for count in counts.values() if count > 1) >= REPEATING * statistics.count > 0
    if embedded and kind != "time" and statistics.distinct:
        column.knots = _knots(statistics)
    if name in (data.features or ()) and _may_be_id(data, name, kind):
        recurring, column.type = bool(counts), "text"
    if kind == "integer" and (recurring or _numbers_classes(data, name, statistics)):
        column = Column(name=name, type="category", missing=column.missing, numbered=True)
        column.vocabulary = sorted(counts, key=int)
    if kind in ("category", "text"):
        # A class that training lacks still needs an output, so that the test split can be scored.
        vocabulary = sorted(value for value, count in counts.items() if count or name in data.targets)
        repeats = len(vocabulary) <= min(MAX_INFERRED_CATEGORIES, max(20, statistics.count // 2))
        signs, role = statistics.neighbours, name in (*data.targets, data.split.column, *(data.key or ()))
        phrases = data.types.get(name) == "text" or 2 * signs["phrases"] > signs["values"]
        column.prose = phrases and kind == "text" and data.kind == "table" and not role
        wanted = kind == "category" or (name in (*data.targets, *(data.features or ())) and not column.prose)
        column.type = "text"
        if statistics.counts is not None and data.types.get(name) != "text" and (repeats or recurring or wanted):
            column.type, column.vocabulary = "category", vocabulary
    if embedded and column.vocabulary:
        # What occurs once trains the index that unseen values get.
        column.vocabulary = [value for value in column.vocabulary if counts[value] > 1] or column.vocabulary[:1]
    column.counts = [counts[value] for value in column.vocabulary]
    return column


def _knots(statistics: Statistics) -> list[float]:
    """Few values, each in many rows, such as tariffs or ages, may each mean something else. So all are knots."""
    values = sorted({statistics.min, *statistics.distinct, statistics.max})
    if len(values) <= min(EXACT_KNOTS, statistics.count / ROWS_A_KNOT):
        return values
    spans = int(np.clip(statistics.count**0.5 / 5, *SPANS))
    return np.unique(np.quantile(values, np.linspace(0, 1, spans + 1), method="nearest")).tolist()


def _numbers_classes(data: Data, name: str, statistics: Statistics) -> bool:
    distinct = len(statistics.counts or ())
    few = may_number_classes(data, name) and 2 <= distinct <= min(MAX_NUMBERED_CLASSES, statistics.present // 2)
    return distinct > 0 and (few or data.types.get(name) == "category")
