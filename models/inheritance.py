"""New data as a model sees it that follows another: each category in its place and, after a parent, its scaling."""

from collections.abc import Container, Iterator

from tpuline.job.documents.manifest import Column, Manifest
from tpuline.job.documents.parent import Growth, Parent
from tpuline.models.spec import categories
from tpuline.models.tasks import task_of

SCALING = ("mean", "std", "min", "max", "knots")


def inherited(old: Manifest, new: Manifest, parent: Parent) -> Manifest:
    """`old` is the manifest in the parent's card. The records are raw, so they serve as they are."""
    if difference := next(_differences(old, new), ""):
        return new.model_copy(update={"parent": parent.model_copy(update={"difference": difference})})
    used = {*new.features, *new.targets}
    columns = [_column(old, column) if column.name in used else column for column in new.columns]
    child = new.model_copy(update={"columns": columns, "features": old.features})
    if old.panel and new.panel:
        child.panel = new.panel.model_copy(update={"facts": old.panel.facts})
    growths = [growth for growth in _growths(old, child) if len(set(growth.lengths)) > 1]
    return child.model_copy(update={"parent": parent.model_copy(update={"growths": growths})})


def with_classes_of(served: Manifest, new: Manifest, dropping: Container[str] = ()) -> Manifest:
    """The data with the served model's classes in their places, and its inputs in their shapes.

    A class that the data lacks keeps its place too, but in the columns `dropping`.
    """

    def ordered(column: Column) -> Column:
        answered = column.name in served.targets if column.name in new.targets else new.of_characters
        if not answered or not column.vocabulary:
            return column
        counts = dict(zip(column.vocabulary, column.counts, strict=True))
        kept = (each for each in served.column(column.name).vocabulary if each in counts or column.name not in dropping)
        vocabulary = list(dict.fromkeys([*kept, *counts]))
        return column.model_copy(
            update={"vocabulary": vocabulary, "counts": [counts.get(each, 0) for each in vocabulary]}
        )

    if served.task != new.task:
        return new
    follower = new.model_copy(update={"columns": [*map(ordered, new.columns)]})
    if new.panel and served.panel and (new.features, new.panel.known) == (served.features, served.panel.known):
        follower.panel = new.panel.model_copy(update={"facts": served.panel.facts})
    return follower


def _differences(old: Manifest, new: Manifest) -> Iterator[str]:
    def traits(manifest: Manifest) -> dict[str, object]:
        panel = manifest.panel
        return {
            "kind of data": manifest.kind,
            "task": manifest.task,
            "target": manifest.targets,
            "pretrained model": manifest.pretrained and manifest.pretrained.digest,
            "choice of inputs by name": manifest.named,
            "window": manifest.window,
            "image size": manifest.image_shape,
            "horizon": panel and panel.horizon,
            "list of known columns": panel and sorted(panel.known),
            "time step": panel and f"{panel.calendar.step:g} {panel.calendar.unit}s",
        }

    now = traits(new)
    yield from (
        f"its {name} was {was}, and is now {now[name]}" for name, was in traits(old).items() if was != now[name]
    )
    yield from (f"it learned from column '{name}', which is no longer a feature" for name in _lacking(new, old))
    yield from (f"column '{name}' is a new feature" for name in _lacking(old, new))
    # A pretrained model takes any column as text, and rows of any number of tokens.
    for name in (*(() if old.pretrained else old.features), *old.targets):
        was, holds = (_holds(each.column(name)) for each in (old, new))
        if was != holds:
            yield f"column '{name}' was of type {was}, and is now of type {holds}"


def _holds(column: Column) -> str:
    """Whole numbers may gain a fraction."""
    kind = "number" if column.type in ("float", "integer") else column.type
    return f"{kind} x {column.length}" if column.length > 1 else kind


def _lacking(manifest: Manifest, other: Manifest) -> list[str]:
    return [name for name in other.features if name not in manifest.features]


def _column(old: Manifest, column: Column) -> Column:
    """A category that has gone keeps its row. Counts are the new data's, since they weigh what is now trained on."""
    was, counts = old.column(column.name), dict(zip(column.vocabulary, column.counts, strict=False))
    changes = {name: getattr(was, name) for name in SCALING}
    if vocabulary := list(dict.fromkeys([*was.vocabulary, *column.vocabulary])):
        changes |= {"vocabulary": vocabulary, "counts": [counts.get(value, 0) for value in vocabulary]}
        changes["added"] = was.added + len(vocabulary) - len(was.vocabulary)
    if column.type == "category" and column.name in old.features and not old.named:
        changes["one_hot"] = list(dict.fromkeys([*categories(was), *categories(column)]))
    return column.model_copy(update=changes)


def _growths(old: Manifest, new: Manifest) -> Iterator[Growth]:
    before, after = task_of(old), task_of(new)
    if blocks := list(zip(before.input_blocks(), after.input_blocks(), strict=True)):
        yield Growth(blocks=blocks, fill="zeros")
        # A window may be flattened.
        for steps in after.spec.x.shape[:-1]:
            yield Growth(blocks=blocks * steps, fill="zeros")
    coded = [name for name, field in after.spec.joined.items() if field.dtype == "int32"]
    yield Growth(blocks=[(before.spec.joined[name].size, after.spec.joined[name].size) for name in coded], fill="first")
    for name, field in after.spec.inputs.items():
        yield Growth(blocks=[(before.spec.inputs[name].size, field.size)], fill="first" if new.named else "mean")
    for name, field in after.spec.targets.items():
        yield Growth(blocks=[(before.spec.targets[name].size, field.size)], fill="mean")
