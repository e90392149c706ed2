"""`tpuline evaluate`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tpuline.cli.options import AsJson, Stack
from tpuline.job.errors import BadInput

if TYPE_CHECKING:
    from collections.abc import Callable

    from tpuline.job.assessment import Assessment


def evaluate(
    name: Annotated[str, typer.Argument(help="A job's name or file.", show_default=False)],
    file: Annotated[
        str, typer.Argument(help="Labelled examples: a file or a folder, here or in gs://.", show_default=False)
    ],
    versions: Annotated[
        list[int] | None, typer.Option("--version", metavar="N", help="Score this one. By default, the promoted one.")
    ] = None,
    by: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Also score each value of this column.")
    ] = None,
    stack: Stack = None,
    as_json: AsJson = False,
) -> None:
    """Score versions side by side on labelled examples of your own."""
    from tempfile import TemporaryDirectory

    from tpuline.cli.loading import job_name, on_disk
    from tpuline.cli.output import err, print_json
    from tpuline.cli.place import find_bucket
    from tpuline.serving.versions import model_folder

    bucket, name = find_bucket(stack), job_name(name)
    keys = [model_folder(bucket, name, number) for number in dict.fromkeys(versions or ())] or [
        model_folder(bucket, name)
    ]
    found: dict[int, Assessment] = {}
    with (
        TemporaryDirectory() as scratch,
        on_disk([file], Path(scratch)) as ((source,), _),
        err.working("Scoring") as tell,
    ):
        for key in keys:
            number = int(key.rpartition("/")[2])
            bucket.download_folder(key, folder := Path(scratch, f"version-{number}"))
            found[number] = _assess(folder, number, source, [*dict.fromkeys(by or ())], Path(scratch), tell)
    if as_json:
        listed = [{"version": number} | each.model_dump(exclude={"format"}) for number, each in found.items()]
        print_json({"name": name, "versions": listed})
    else:
        _print(found)


def _assess(
    folder: Path, number: int, source: Path, by: list[str], scratch: Path, tell: "Callable[[str], None]"
) -> "Assessment":
    from tpuline.cli.loading import load
    from tpuline.job.card import CARD, read_card
    from tpuline.models.tasks import task_of

    if not (folder / CARD).exists():
        raise BadInput(f"A script made version {number}, so its target is unknown. Score what `tpuline predict` gives.")
    card, model = read_card(folder), load(folder)
    from tpuline.serving.assessment import assess
    from tpuline.serving.labelled import LabelledFiles

    examples, task = LabelledFiles(folder, card, source, by, scratch), task_of(card.manifest, card.noise_shape)
    found = assess(task, model, examples, lambda count: tell(f"Version {number}: scored {count:,} examples"))
    if not found.metrics:
        raise BadInput(f"{source} holds no labelled example that version {number} can be scored on. Add some.")
    for target in card.manifest.targets:
        if sum(count for (name, _), count in examples.unknown.items() if name == target) == found.examples:
            classes = ", ".join(map(repr, card.manifest.column(target).vocabulary[:10]))
            raise BadInput(f"{source}: no value of '{target}' is a class of version {number}. Spell them as {classes}.")
    found.warnings = examples.warnings
    return found


def _print(found: "dict[int, Assessment]") -> None:
    from tpuline.cli.output import err, out, print_table

    def table(title: str, *columns: dict[tuple[str, ...], object]) -> None:
        if places := list(dict.fromkeys(place for column in columns for place in column)):
            out.print()
            headers = (title, *[""] * (len(places[0]) - 1), *(f"Version {number}" for number in found))
            print_table(headers, ([*place, *(column.get(place) for column in columns)] for place in places))

    def figures(examples: int, metrics: dict[str, float], *place: str) -> dict[tuple[str, ...], object]:
        return {(*place, "examples"): f"{examples:,}"} | {
            (*place, name): f"{each:.4g}" for name, each in metrics.items()
        }

    def sliced(one: "Assessment") -> dict[tuple[str, ...], object]:
        named = ((each, f"{each.column}: {each.value or '(missing)'}") for each in one.slices)
        return {key: cell for each, name in named for key, cell in figures(each.examples, each.metrics, name).items()}

    def shuffled(one: "Assessment") -> dict[tuple[str, ...], object]:
        return {(name, str(one.importance_metric)): f"{loss:.3g}" for name, loss in one.importance.items()}

    def calibrated(one: "Assessment") -> dict[tuple[str, ...], object]:
        cells: dict[tuple[str, ...], object] = {}
        for each in one.calibration:
            tenths = max(1, math.ceil(10 * each.probability))
            place = f"{each.target}: {each.of or 'the answer'}", f"{(tenths - 1) / 10} to {tenths / 10}"
            cells[place] = f"{each.observed:.1%} of {each.examples:,}"
        return cells

    versions = found.values()
    table("In all", *(figures(each.examples, each.metrics) for each in versions))
    table("By slice", *map(sliced, versions))
    table("Worse when shuffled", *map(shuffled, versions))
    table("True, by probability", *map(calibrated, versions))
    for number, each in found.items():
        for warning in each.warnings:
            err.print(f"Warning: version {number}: {warning}")
