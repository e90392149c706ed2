"""What a model sees of a dataset, known from the manifest alone."""

from dataclasses import dataclass

from tpuline.job.manifest import Column, Manifest, Task

MAX_CATEGORIES = 100
DAY = 24 * 3600
LONG_CYCLES = (7 * DAY, 365.2425 * DAY)


@dataclass(frozen=True)
class Spec:
    """One preprocessed example. Shapes leave out the batch."""

    input_shape: tuple[int, ...]
    outputs: int
    """1 for a number; else how many classes or characters there are."""
    task: Task
    input_dtype: str = "float32"
    target_shape: tuple[int, ...] = ()
    target_dtype: str = "int32"


def describe(manifest: Manifest) -> Spec:
    window = (manifest.window,) if manifest.window else ()
    if manifest.task == "language":
        return Spec(window, len(manifest.column("text").vocabulary), "language", "int32", window)
    shape = manifest.image_shape or (*window, sum(width(manifest.column(name)) for name in manifest.features))
    if manifest.target is None:
        return Spec(shape, 1, manifest.task)
    if manifest.task == "regression":
        return Spec(shape, 1, manifest.task, target_shape=(1,), target_dtype="float32")
    return Spec(shape, len(manifest.column(manifest.target).vocabulary), manifest.task)


def width(column: Column) -> int:
    """How many of the model's inputs a column fills."""
    each = {"category": len(categories(column)), "time": 2 * len(cycles(column))}
    return column.length * each.get(column.type, 1)


def categories(column: Column) -> list[str]:
    """The values that get an input of their own: the most common ones."""
    counts = dict(zip(column.vocabulary, column.counts, strict=False))
    return sorted(sorted(column.vocabulary, key=lambda value: -counts.get(value, 0))[:MAX_CATEGORIES])


def cycles(column: Column) -> list[float]:
    """The periods, in seconds, by which a time is shown: the day, and the week and year if training spans one."""
    span = (column.max or 0) - (column.min or 0)
    return [DAY, *(period for period in LONG_CYCLES if period <= span)]
