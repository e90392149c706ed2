"""`tpuline evaluate`."""

import math
from typing import Annotated, Any

import typer

from tpuline.cli.options import AsJson, Stack, open_client

Scores = dict[str, Any]
"""One version's."""


def evaluate(
    name: Annotated[
        str, typer.Argument(help="The name of the job that trained the model, or its job file.", show_default=False)
    ],
    file: Annotated[
        str, typer.Argument(help="A file or folder of labelled examples, local or in gs://.", show_default=False)
    ],
    versions: Annotated[
        list[int] | None,
        typer.Option("--version", metavar="N", help="Score this version instead of the current one. May be repeated."),
    ] = None,
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Also report a score for each value of this column. May be repeated."),
    ] = None,
    stack: Stack = None,
    as_json: AsJson = False,
) -> None:
    """Score versions of a model on your own labelled examples."""
    from tpuline.cli.output import print_json

    result = open_client(stack).evaluate(name, file, versions=versions or (), by=by or ())
    if as_json:
        print_json(result)
    else:
        _print(result["versions"])


def _print(versions: list[Scores]) -> None:
    from tpuline.cli.output import out, print_table
    from tpuline.cloud.log import log

    def table(title: str, *columns: dict[tuple[str, ...], object]) -> None:
        if places := list(dict.fromkeys(place for column in columns for place in column)):
            out.print()
            headers = (title, *[""] * (len(places[0]) - 1), *(f"Version {each['version']}" for each in versions))
            print_table(headers, ([*place, *(column.get(place) for column in columns)] for place in places))

    def figures(examples: int, metrics: dict[str, float], *place: str) -> dict[tuple[str, ...], object]:
        return {(*place, "examples"): f"{examples:,}"} | {
            (*place, name): None if each is None else f"{each:.4g}" for name, each in metrics.items()
        }

    def sliced(one: Scores) -> dict[tuple[str, ...], object]:
        named = ((each, f"{each['column']}: {each['value'] or '(missing)'}") for each in one["slices"])
        return {
            key: cell for each, name in named for key, cell in figures(each["examples"], each["metrics"], name).items()
        }

    def shuffled(one: Scores) -> dict[tuple[str, ...], object]:
        return {
            (name, str(one["importance_metric"])): loss if loss is None else f"{loss:.3g}"
            for name, loss in one["importance"].items()
        }

    def calibrated(one: Scores) -> dict[tuple[str, ...], object]:
        cells: dict[tuple[str, ...], object] = {}
        for each in one["calibration"]:
            tenths = max(1, math.ceil(10 * each["probability"]))
            place = f"{each['target']}: {each['of'] or 'predicted'}", f"{(tenths - 1) / 10} to {tenths / 10}"
            cells[place] = f"{each['observed']:.1%} of {each['examples']:,}"
        return cells

    table("Overall", *(figures(each["examples"], each["metrics"]) for each in versions))
    table("By slice", *map(sliced, versions))
    table("Worse when shuffled", *map(shuffled, versions))
    table("Calibration", *map(calibrated, versions))
    for each in versions:
        for warning in each["warnings"]:
            log.warning("version %d: %s", each["version"], warning)
