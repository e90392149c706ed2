"""`tpuline predict`."""

import gc
import signal
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from tpuline.cli.options import AsJson, Stack, open_client

Answer = dict[str, Any]


def predict(
    model: Annotated[
        str,
        typer.Argument(help="The model: give its job's name, its job file, or a version's folder.", show_default=False),
    ],
    files: Annotated[
        list[str] | None,
        typer.Argument(
            help="Read rows, images or a prompt from these files or folders, local or in gs://.", show_default=False
        ),
    ] = None,
    version: Annotated[int | None, typer.Option(help="Use this version instead of the current one.")] = None,
    prompt: Annotated[str | None, typer.Option(help="Give a text model this text to continue or answer.")] = None,
    length: Annotated[
        int | None, typer.Option(help="Have a text model write this many characters or tokens. The default is 300.")
    ] = None,
    temperature: Annotated[
        float | None,
        typer.Option(help="Sample text at this temperature; 0 always takes the likeliest token. The default is 0.8."),
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Seed the sampling of text or images. The default is 0.")] = None,
    count: Annotated[
        int | None, typer.Option(help="Have an image generator make this many images. The default is 64.")
    ] = None,
    out: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="Write the predictions to this .csv, .jsonl or .parquet file, local or in gs://. "
            "An image generator writes a local PNG file, by default samples.png.",
        ),
    ] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN", help="Copy this input column, such as an id, to each prediction. May be repeated."
        ),
    ] = None,
    stack: Stack = None,
    as_json: AsJson = False,
) -> None:
    """Get predictions from a trained model.

    Depending on the model, they are classes, numbers, a forecast, text or images.
    """
    from tpuline.cli.output import out as console
    from tpuline.cli.output import print_json
    from tpuline.cloud.log import visible

    options = {"prompt": prompt, "length": length, "temperature": temperature, "seed": seed, "count": count}
    with _streaming() if out else nullcontext():
        given = {name: value for name, value in (options | {"out": out, "keep": keep}).items() if value is not None}
        result = open_client(stack).predict(model, files, version=version, **given)
    if as_json:
        print_json(result)
    elif "samples" in result:
        console.print(f"Wrote the images to {result['samples']}")
    elif "out" in result:
        console.print(f"Wrote {result['rows']:,} row{'s' * (result['rows'] != 1)} to {out}")
    elif "text" in result:
        print(visible(result["prompt"] * (not result["chat"]) + result["text"]))
    else:
        _print_answers(result["target"], result["predictions"], files or [])


@contextmanager
def _streaming() -> Iterator[None]:
    gc.set_threshold(500_000)  # The answers hold no cycles, and a search for some would take a tenth of the time.
    # Told to stop, it then clears its unfinished file away.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def _print_answers(target: object, answers: list[Answer], sources: list[str]) -> None:
    from tpuline.cli.output import print_table

    # An answer names its file by an absolute path. The table shows it as the person wrote it.
    here, absolute = f"{Path.cwd()}/", tuple(source for source in sources if source.startswith("/"))

    def cells(answer: Answer) -> Iterator[tuple[str, object]]:
        """With their headings. Each of several targets has a column, and so has each quantile."""
        for key, value in answer.items():
            if key == "probabilities" or (key == "series" and value is None and "step" in answer):
                continue
            if key == "file" and not value.startswith(absolute):
                yield "File", value.removeprefix(here)
            elif key == "quantiles" and isinstance(value, dict):
                for name, one in value.items():
                    yield from ((f"{name}: {q}", one[q]) for q in one) if isinstance(one, dict) else [(name, one)]
            elif isinstance(value, dict):
                yield from ((name if key == "prediction" else f"{name}: {key}", one) for name, one in value.items())
            else:
                yield str(target) if key == "prediction" else key.capitalize(), value

    print_table([heading for heading, _ in cells(answers[0])], ([_cell(v) for _, v in cells(each)] for each in answers))


def _cell(value: object) -> object:
    """Five digits, and never fewer than a number's whole part has."""
    return (f"{value:.5g}" if abs(value) < 1e4 else f"{value:.1f}") if isinstance(value, float) else value
