"""Asks a trained model, in this process."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import Field

from tpuline.client.console import err
from tpuline.client.models.loading import job_name, load, on_disk
from tpuline.client.results import Result, plain
from tpuline.client.site import Site
from tpuline.cloud.log import log
from tpuline.cloud.storage.opening import open_bucket
from tpuline.data.sources import local_files
from tpuline.job.base import Section
from tpuline.job.documents.card import CARD, SAVED_MODEL, read_card
from tpuline.job.errors import BadInput
from tpuline.job.reading import validate
from tpuline.job.script import METRICS
from tpuline.models.tasks import task_of
from tpuline.models.tasks.base import Request
from tpuline.pipelines.code.outputs import note_written
from tpuline.serving.registry.versions import model_folder, only_files

Answer = dict[str, Any]


class Options(Section):
    prompt: str | None = None
    length: int = Field(300, ge=1, le=100_000)
    temperature: float = Field(0.8, ge=0, le=100)
    seed: int = Field(0, ge=0)
    count: int = Field(64, ge=1, le=1024)
    out: str | None = None
    keep: list[str] = []


def predict(
    site: Site,
    model: str,
    sources: list[str],
    tables: dict[str, str],
    version: int | None,
    given: dict[str, Any],
    own_process: bool,
) -> Result:
    given = {name: os.fspath(each) if isinstance(each, os.PathLike) else each for name, each in given.items()}
    options = validate(Options, given, {(): "predict"})
    out = options.out
    with TemporaryDirectory() as scratch:
        folder = _find(site, model, version, Path(scratch, "model"))
        card = read_card(folder) if (folder / CARD).exists() else None  # A script's model has none.
        task, loaded = card and task_of(card.manifest, card.noise_shape), partial(load, folder, own_process)
        _refuse_idle_options(options, task.options if task else ("out",))
        if out and "://" in out and card and card.noise_shape:
            raise BadInput(f"--out takes a file on this machine, not {out}. Write it here, and then copy it.")
        with on_disk(sources, Path(scratch), tables) as (paths, copies):
            request = Request(paths, out=Path(out or "samples.png"), **options.model_dump(exclude={"out"}))
            result = task.predict(loaded, card, request) if card and task else _as_script(folder, loaded, paths)
            if "predictions" in result:
                answers = _addressed(result.pop("predictions"), copies)
                result |= _write(answers, out, paths, copies) if out else {"predictions": list(answers)}
            elif out and "text" in result:
                result = _write(iter([result]), out, paths, copies)
    if (written := result.get("samples") or result.get("out")) and "://" not in str(written):
        note_written([Path(written)])
    for warning in (warnings := request.unknown.take()):
        log.warning(warning)
    if card and "text" in result:  # A chat's answer is a reply. Other text goes on from the prompt.
        result["chat"] = card.manifest.kind == "chat"
    return plain(result | {"warnings": warnings})


def _refuse_idle_options(options: Options, used: tuple[str, ...]) -> None:
    for option in sorted(options.model_fields_set - set(used)):
        takes = ", ".join(f"--{name}" for name in used)
        keep = " To keep the answers, add `--json > FILE`." if option == "out" else ""
        raise BadInput(f"--{option} does nothing for this model, which takes {takes}. Remove it.{keep}")


def _addressed(answers: Iterable[Answer], copies: dict[str, str]) -> Iterator[Answer]:
    for answer in answers:
        if copies and answer.get("file") in copies:
            answer["file"] = copies[answer["file"]]
        yield answer


def _write(answers: Iterator[Answer], out: str, paths: list[Path], copies: dict[str, str]) -> Answer:
    from tpuline.data.prediction.writing import write_rows

    read = {file.resolve() for path in paths for file in local_files(str(path))[1]}
    if Path(out).resolve() in read or out in copies.values():
        raise BadInput(f"--out: {out} is one of the files to read. Write the answers elsewhere.")
    with err.working("Predicting") as tell:
        return {"out": out, "rows": write_rows(answers, out, lambda rows: tell(f"Predicted {rows:,} rows"))}


def _as_script(folder: Path, loaded: Callable[[], Any], paths: list[Path]) -> Answer:
    if not (folder / SAVED_MODEL).exists():
        raise BadInput(f"The model has neither {CARD} nor {SAVED_MODEL}. Use another version, or train again.")
    export = loaded()
    from tpuline.serving.server.instances import answer_instances

    return {"target": "Prediction", "predictions": answer_instances(export, paths)}


def _find(site: Site, model: str, version: int | None, scratch: Path) -> Path:
    path, remote = Path(model), model.startswith("gs://")
    if remote or any((path / name).is_file() for name in (SAVED_MODEL, CARD)):
        if version is not None or (site.stack and not remote):
            option = "--stack" if version is None else "--version"
            raise BadInput(f"{model} already names one version. Remove {option}, or give the job's name.")
        return _download(model, scratch) if remote else path

    if path.parent.name == "versions" and (path / METRICS).is_file():
        raise BadInput(only_files(model))
    site.bucket.download_folder(model_folder(site.bucket, job_name(model), version), scratch)
    return scratch


def _download(address: str, scratch: Path) -> Path:
    name, _, folder = address.removeprefix("gs://").rstrip("/").partition("/")
    bucket = open_bucket(f"gs://{name}")
    if not any(bucket.exists(f"{folder}/{name}") for name in (SAVED_MODEL, CARD)):
        raise BadInput(f"{address} holds no saved_model.pb. Give a version's folder, or a job's name with --stack.")
    bucket.download_folder(folder, scratch)
    return scratch
