"""`tpuline predict`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tpuline.cli.options import AsJson, Stack
from tpuline.job.errors import BadInput

if TYPE_CHECKING:
    from tpuline.job.card import Card

MAX_LENGTH = 100_000
MAX_SAMPLES = 1024


def predict(
    model: Annotated[str, typer.Argument(help="A job's name or file, or a SavedModel's folder.", show_default=False)],
    files: Annotated[
        list[Path] | None, typer.Argument(help="Rows, images or a prompt, in files or folders.", show_default=False)
    ] = None,
    version: Annotated[int | None, typer.Option(help="By default, the promoted one.")] = None,
    prompt: Annotated[str | None, typer.Option(help="Text: what to go on from.")] = None,
    length: Annotated[int, typer.Option(min=1, max=MAX_LENGTH, help="Text: the characters to write.")] = 300,
    temperature: Annotated[float, typer.Option(min=0, max=100, help="Text: 0 always takes the likeliest.")] = 0.8,
    seed: Annotated[int, typer.Option(min=0, help="Fixes the text or the samples.")] = 0,
    count: Annotated[int, typer.Option(min=1, max=MAX_SAMPLES, help="Generator: the images to make.")] = 64,
    out: Annotated[Path, typer.Option(help="Generator: where to write them.")] = Path("samples.png"),
    stack: Stack = None,
    as_json: AsJson = False,
) -> None:
    """Ask a trained model: a forecast, classes, numbers, text or images."""
    from tempfile import TemporaryDirectory

    from tpuline.cli import output
    from tpuline.components.export import questions
    from tpuline.job.card import read_card

    with TemporaryDirectory() as scratch:
        folder = _find(model, version, stack, Path(scratch))
        card = read_card(folder)
        writes = card.manifest.task == "language"
        if prompt is not None and (files or not writes):
            raise BadInput("--prompt is for a model of text, and takes the place of files. Remove it.")
        if card.noise_shape and files:
            raise BadInput("This model makes images from noise, and takes no files. Use --count, --seed and --out.")
        if card.noise_shape:
            result: dict[str, Any] = questions.draw(folder, count, seed, out)
        elif writes:
            result = questions.write(folder, prompt or questions.read_prompt(files or []), length, temperature, seed)
        else:
            result = {"target": card.manifest.target, "predictions": questions.ask(folder, card, files or [])}

    if as_json:
        output.print_json(result)
    elif card.noise_shape:
        output.out.print(f"Wrote {count} images to {out}")
    elif writes:
        print(result["prompt"] + result["text"])
    else:
        _print_answers(card, result["predictions"])


def _find(model: str, version: int | None, stack: str | None, scratch: Path) -> Path:
    path = Path(model)
    if (path / "saved_model.pb").is_file():
        if version is not None:
            raise BadInput(f"{model} is one version already. Remove --version, or give the job's name.")
        return path

    from tpuline.cli.place import find_bucket
    from tpuline.components.evaluate.versions import model_folder
    from tpuline.job.reading import read_job

    bucket = find_bucket(stack)
    name = read_job(path).name if path.suffix in (".yaml", ".yml") else model
    bucket.download_folder(model_folder(bucket, name, version), scratch)
    return scratch


def _print_answers(card: "Card", answers: list[dict[str, Any]]) -> None:
    from tpuline.cli.output import print_table

    keys = [key for key in answers[0] if key != "probabilities"]
    print_table(
        [str(card.manifest.target) if key == "prediction" else key.capitalize() for key in keys],
        ([_cell(answer[key]) for key in keys] for answer in answers),
    )


def _cell(value: object) -> object:
    """Five digits, and never fewer than a number's whole part has."""
    return (f"{value:.5g}" if abs(value) < 1e4 else f"{value:.1f}") if isinstance(value, float) else value
