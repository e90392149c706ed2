"""`tpuline predict`."""

import gc
import signal
from collections.abc import Iterable, Iterator
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import typer

from tpuline.cli.loading import job_name, load, on_disk
from tpuline.cli.options import AsJson, Stack
from tpuline.job.errors import BadInput

MAX_LENGTH = 100_000
MAX_SAMPLES = 1024

Answer = dict[str, Any]


def predict(
    context: typer.Context,
    model: Annotated[str, typer.Argument(help="A job's name or file, or a version's folder.", show_default=False)],
    files: Annotated[
        list[str] | None,
        typer.Argument(help="Rows, images or a prompt: files or folders, here or in gs://.", show_default=False),
    ] = None,
    version: Annotated[int | None, typer.Option(help="By default, the promoted one.")] = None,
    prompt: Annotated[str | None, typer.Option(help="Text: what to go on from.")] = None,
    length: Annotated[int, typer.Option(min=1, max=MAX_LENGTH, help="Text: the characters or tokens to write.")] = 300,
    temperature: Annotated[float, typer.Option(min=0, max=100, help="Text: 0 always takes the likeliest.")] = 0.8,
    seed: Annotated[int, typer.Option(min=0, help="Fixes the text or the samples.")] = 0,
    count: Annotated[int, typer.Option(min=1, max=MAX_SAMPLES, help="Generator: the images to make.")] = 64,
    out: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="Write the answers to a .csv, .jsonl or .parquet file, here or in gs://. Generator: samples.png.",
        ),
    ] = None,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Copy this column, such as an id, to each answer.")
    ] = None,
    stack: Stack = None,
    as_json: AsJson = False,
) -> None:
    """Ask a trained model: a forecast, classes, numbers, text or images."""
    from tempfile import TemporaryDirectory

    from tpuline.cli import output
    from tpuline.job.card import CARD, read_card
    from tpuline.models.tasks import task_of
    from tpuline.models.tasks.base import Request
    from tpuline.pipelines.code.outputs import note_written

    with TemporaryDirectory() as scratch:
        folder = _find(model, version, stack, Path(scratch, "model"))
        card = read_card(folder) if (folder / CARD).exists() else None  # A script's model has none.
        task = card and task_of(card.manifest, card.noise_shape)
        options = [each.name for each in fields(Request) if each.name not in ("files", "unknown")]
        _refuse_idle_options(context, options, task.options if task else ("out",))
        if out and "://" in out and card and card.noise_shape:
            raise BadInput(f"--out takes a file on this machine, not {out}. Write it here, and then copy it.")
        with on_disk(files or [], Path(scratch)) as (paths, copies):
            request = Request(paths, prompt, length, temperature, seed, count, Path(out or "samples.png"), keep or ())
            result = task.predict(lambda: load(folder), card, request) if card and task else _as_script(folder, paths)
            if "predictions" in result:
                answers = _addressed(result.pop("predictions"), copies)
                result |= _write(answers, out, paths, copies) if out else {"predictions": list(answers)}
            elif out and "text" in result:
                result = _write(iter([result]), out, paths, copies)
    if (written := result.get("samples") or result.get("out")) and "://" not in str(written):
        note_written([Path(written)])
    for warning in (warnings := request.unknown.take()):
        output.err.print(f"Warning: {warning}")
    if as_json:
        output.print_json(result | {"warnings": warnings})
    elif "samples" in result:
        output.out.print(f"Wrote {count} images to {result['samples']}")
    elif "out" in result:
        output.out.print(f"Wrote {result['rows']:,} row{'s' * (result['rows'] != 1)} to {out}")
    elif card and "text" in result:
        print(output.visible(result["prompt"] * (card.manifest.kind != "chat") + result["text"]))
    else:
        _print_answers(result["target"], result["predictions"])


def _refuse_idle_options(context: typer.Context, options: list[str], used: tuple[str, ...]) -> None:
    for option in options:
        source = context.get_parameter_source(option)
        if option not in used and source and source.name != "DEFAULT":
            takes = ", ".join(f"--{name}" for name in used)
            keep = " To keep the answers, add `--json > FILE`." if option == "out" else ""
            raise BadInput(f"--{option} does nothing for this model, which takes {takes}. Remove it.{keep}")


def _addressed(answers: Iterable[Answer], copies: dict[str, str]) -> Iterator[Answer]:
    for answer in answers:
        if copies and answer.get("file") in copies:
            answer["file"] = copies[answer["file"]]
        yield answer


def _write(answers: Iterator[Answer], out: str, paths: list[Path], copies: dict[str, str]) -> Answer:
    from tpuline.cli.output import err
    from tpuline.data.sources import local_files
    from tpuline.data.writing import write_rows

    read = {file.resolve() for path in paths for file in local_files(str(path))[1]}
    if Path(out).resolve() in read or out in copies.values():
        raise BadInput(f"--out: {out} is one of the files to read. Write the answers elsewhere.")
    gc.set_threshold(500_000)  # The answers hold no cycles, and a search for some would take a tenth of the time.
    # Told to stop, it then clears its unfinished file away.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with err.working("Predicting") as tell:
            return {"out": out, "rows": write_rows(answers, out, lambda rows: tell(f"Predicted {rows:,} rows"))}
    finally:
        signal.signal(signal.SIGTERM, previous)


def _as_script(folder: Path, paths: list[Path]) -> Answer:
    from tpuline.job.card import CARD, SAVED_MODEL

    if not (folder / SAVED_MODEL).exists():
        raise BadInput(f"The model has neither {CARD} nor {SAVED_MODEL}. Use another version, or train again.")
    export = load(folder)
    from tpuline.serving.server.instances import answer_instances

    return {"target": "Prediction", "predictions": answer_instances(export, paths)}


def _find(model: str, version: int | None, stack: str | None, scratch: Path) -> Path:
    from tpuline.job.card import CARD, SAVED_MODEL

    path, remote = Path(model), model.startswith("gs://")
    if remote or any((path / name).is_file() for name in (SAVED_MODEL, CARD)):
        if version is not None or stack is not None:
            option = "--stack" if version is None else "--version"
            raise BadInput(f"{model} is one version already. Remove {option}, or give the job's name.")
        return _download(model, scratch) if remote else path

    from tpuline.cli.place import find_bucket
    from tpuline.job.script import METRICS
    from tpuline.serving.versions import model_folder, only_files

    if path.parent.name == "versions" and (path / METRICS).is_file():
        raise BadInput(only_files(model))
    bucket = find_bucket(stack)
    bucket.download_folder(model_folder(bucket, job_name(model), version), scratch)
    return scratch


def _download(address: str, scratch: Path) -> Path:
    from tpuline.cloud.bucket import open_bucket
    from tpuline.job.card import CARD, SAVED_MODEL

    name, _, folder = address.removeprefix("gs://").rstrip("/").partition("/")
    bucket = open_bucket(f"gs://{name}")
    if not any(bucket.exists(f"{folder}/{name}") for name in (SAVED_MODEL, CARD)):
        raise BadInput(f"{address} holds no saved_model.pb. Give a version's folder, or a job's name with --stack.")
    bucket.download_folder(folder, scratch)
    return scratch


def _print_answers(target: object, answers: list[Answer]) -> None:
    from tpuline.cli.output import print_table

    def cells(answer: Answer) -> Iterator[tuple[str, object]]:
        """With their headings. Each of several targets has a column, and so has each quantile."""
        for key, value in answer.items():
            if key == "probabilities" or (key == "series" and value is None and "step" in answer):
                continue
            if key == "quantiles" and isinstance(value, dict):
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
