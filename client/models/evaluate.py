"""Scores a model's versions on labelled examples, in this process."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from tpuline.client.console import err
from tpuline.client.models.loading import job_name, load, on_disk
from tpuline.client.results import Result, plain
from tpuline.cloud.storage.bucket import Bucket
from tpuline.job.documents.assessment import Assessment
from tpuline.job.documents.card import CARD, read_card
from tpuline.job.errors import BadInput
from tpuline.models.tasks import task_of
from tpuline.serving.registry.versions import model_folder


def evaluate(
    bucket: Bucket, job: str, rows: str, tables: dict[str, str], versions: list[int], by: list[str], own_process: bool
) -> Result:
    name, by, listed = job_name(job), [*dict.fromkeys(by)], []
    keys = [model_folder(bucket, name, number) for number in dict.fromkeys(versions)] or [model_folder(bucket, name)]
    with (
        TemporaryDirectory() as scratch,
        on_disk([rows], Path(scratch), tables) as ((source,), _),
        err.working("Scoring") as tell,
    ):
        for key in keys:
            number = int(key.rpartition("/")[2])
            bucket.download_folder(key, folder := Path(scratch, f"version-{number}"))
            found = _assess(folder, number, source, by, Path(scratch), tell, own_process)
            listed.append({"version": number} | found.model_dump(exclude={"format"}))
    return plain({"name": name, "versions": listed})


def _assess(
    folder: Path,
    number: int,
    source: Path,
    by: list[str],
    scratch: Path,
    tell: Callable[[str], None],
    own_process: bool,
) -> Assessment:
    if not (folder / CARD).exists():
        raise BadInput(f"A script made version {number}, so its target is unknown. Score what `tpuline predict` gives.")
    card, model = read_card(folder), load(folder, own_process)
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
