"""From statistics to a manifest's columns, features and task."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from tpuline.components.convert.statistics import MAX_CATEGORIES, Statistics
from tpuline.job.data import ColumnType, Data
from tpuline.job.errors import BadInput
from tpuline.job.manifest import Column

MAX_INFERRED_CATEGORIES = 1000
MAX_NUMBERED_CLASSES = 10
ROW_NUMBERS = {"index", "id", "unnamed: 0"}
WITH_UNIT = re.compile(r"[-+]?\d[\d.,]* ?[^\d\s.,]{1,8}")
FLOAT32_STEP = 2**-24


def describe(
    data: Data, source: str, types: Mapping[str, ColumnType], statistics: Mapping[str, Statistics], rows: int
) -> dict[str, Any]:
    """The fields of a Manifest. A `text` among the types becomes a category where its values repeat."""
    columns = {name: _column(data, name, kind, statistics[name], rows) for name, kind in types.items()}
    apart = {*(data.key or ()), None if data.kind == "timeseries" else data.target}
    if data.time and types[data.time] != "time":  # A series' dates show the season; a mere count shows nothing.
        apart.add(data.time)
    features = data.features or [
        name
        for name, column in columns.items()
        if (column.type in ("float", "integer", "category", "image") or (name == data.time and column.type == "time"))
        and statistics[name].count
        and name not in apart
        and (name.casefold() not in ROW_NUMBERS or name == data.target)
    ]
    for name in filter(None, [data.target, *features]):
        if not statistics[name].count:
            raise BadInput(f"{source}: column '{name}' has no value in the training split. Choose another column.")
        if columns[name].type == "text":
            raise BadInput(
                f"{source}: column '{name}' is free text or an id, and a model takes numbers or up to "
                f"{MAX_CATEGORIES:,} categories. Leave it out, or correct its type in data.types."
            )
    if data.target and not features:
        raise BadInput(f"{source}: no column but the target holds numbers or categories. Name some in data.features.")
    task = "unlabelled"
    if data.target:
        task = "classification" if columns[data.target].type == "category" else "regression"
    notes = [
        note for name in filter(None, dict.fromkeys([data.target, *features])) if (note := _warn(data, columns[name]))
    ]
    notes += _with_units(data, statistics)
    return {"columns": [*columns.values()], "features": features, "target": data.target, "task": task, "notes": notes}


def may_number_classes(data: Data, name: str) -> bool:
    """Whether a column of whole numbers might stand for classes, so that its values have to be counted."""
    return data.types.get(name) == "category" or (name == data.target and name not in data.types)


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
    if kind == "integer" and _numbers_classes(data, name, statistics):
        column = Column(name=name, type="category", missing=column.missing, numbered=True)
        column.vocabulary = sorted(counts, key=int)
    if kind in ("category", "text"):
        # A class that training lacks still needs an output, so that the test split can be scored.
        vocabulary = sorted(value for value, count in counts.items() if count or name == data.target)
        repeats = len(vocabulary) <= min(MAX_INFERRED_CATEGORIES, max(20, statistics.count // 2))
        wanted = kind == "category" or name in (data.target, *(data.features or ()))
        column.type = "text"
        if statistics.counts is not None and data.types.get(name) != "text" and (repeats or wanted):
            column.type, column.vocabulary = "category", vocabulary
    column.counts = [counts[value] for value in column.vocabulary]
    return column


def _numbers_classes(data: Data, name: str, statistics: Statistics) -> bool:
    distinct = len(statistics.counts or ())
    few = 2 <= distinct <= min(MAX_NUMBERED_CLASSES, statistics.present // 2)
    return distinct > 0 and (few or data.types.get(name) == "category")


def _with_units(data: Data, statistics: Mapping[str, Statistics]) -> Iterator[str]:
    for name, found in statistics.items():
        values = list(found.counts or ())
        if len(values) > 5 and name not in (*data.types, data.target) and all(map(WITH_UNIT.fullmatch, values)):
            yield f"'{name}' counts as text, since values such as '{min(values)}' have a unit. Remove the unit."


def _warn(data: Data, column: Column) -> str | None:
    if column.numbered and column.name not in data.types:
        return f"'{column.name}' is taken for classes. To predict it as a number, make it an integer in data.types."
    if column.type == "float" and column.std and abs(column.mean or 0) * FLOAT32_STEP > column.std / 100:
        return f"'{column.name}' varies too little for 32-bit floats. Subtract a constant, or use whole numbers."
    spellings: dict[str, str] = {}
    for value in column.vocabulary:
        if (other := spellings.setdefault(value.casefold(), value)) != value:
            return f"'{column.name}' holds both '{other}' and '{value}', which count as two categories."
    return None
