"""What a model sees of a dataset, known from the manifest alone."""

from dataclasses import dataclass

from tpuline.job.manifest import Column, Manifest, Task

MAX_CATEGORIES = 100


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
    return min(len(column.vocabulary), MAX_CATEGORIES) if column.type == "category" else 1
