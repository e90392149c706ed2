"""Copies a run's output or checkpoint into a user's folder, and overwrites nothing of theirs."""

import filecmp
from collections.abc import Callable
from functools import cache
from itertools import count, takewhile
from pathlib import Path
from tempfile import TemporaryDirectory

from tpuline.cloud.log import log
from tpuline.cloud.storage.bucket import Bucket, in_parallel
from tpuline.components.run import read_trials
from tpuline.job import layout
from tpuline.job.base import Stored
from tpuline.job.documents.plan import Plan
from tpuline.job.documents.record import Record
from tpuline.job.errors import BadInput, TpulineError, listed
from tpuline.job.script import Snapshot
from tpuline.pipelines.code.outputs import note_written, written_in

TRIES = 5
"""A run that is going may replace a checkpoint while it is fetched."""

Files = dict[str, str]
"""Each file's key, by its own name."""


class Hosts(Stored):
    """Of a checkpoint's marker, whose own class would load TensorFlow."""

    format: int = 2
    hosts: int = 1


def fetch_run(bucket: Bucket, record: Record, folder: Path, checkpoint: bool, tell: Callable[[str], None]) -> list[str]:
    """Returns the files' names."""
    if folder.exists() and not folder.is_dir():
        raise BadInput(f"{folder} is a file. Name a folder.")
    for _ in range(TRIES):
        if not (files := (_checkpoint if checkpoint else _output)(bucket, record)):
            other = "" if checkpoint else " --checkpoint fetches its latest checkpoint."
            what = "checkpoint" if checkpoint else "output"
            raise BadInput(f"Run {record.run} has no {what}{'' if record.ended else ' yet'}.{other}")
        if strays := [name for name in files if name.startswith("/") or ".." in name.split("/")]:
            raise TpulineError(f"Run {record.run} has a file that would land outside {folder}: {strays[0]}")
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".tpuline-", dir=folder) as scratch:
            if _download(bucket, files, Path(scratch), tell):
                _move(sorted(files), Path(scratch), folder)
                return sorted(files)
    raise TpulineError(f"Some of the files of run {record.run} were gone before they were fetched. Try again.")


def _output(bucket: Bucket, record: Record) -> Files:
    """A model's is its export. Until a script's sweep has a winner, each trial's."""
    run, trials = record.same_as or record.run, read_trials(bucket, record).trials
    return _below(bucket, layout.export(run)) | _below(bucket, layout.output(run)) or {
        f"trial-{trial.number}/{name}": key
        for trial in trials
        for name, key in _below(bucket, layout.output(layout.trial(run, trial.number))).items()
    }


def _checkpoint(bucket: Bucket, record: Record) -> Files:
    run, trials = record.same_as or record.run, read_trials(bucket, record)
    if trial := trials.running or trials.best:
        run = layout.trial(run, trial.number)
    if bucket.load(layout.plan(record.plan), Plan).job.script:
        hosts = takewhile(bool, (bucket.find(layout.snapshot(run, worker), Snapshot) for worker in count()))
        return {
            f"host-{worker}/{name}" if worker else name: key
            for worker, snapshot in enumerate(hosts)
            for name, key in (snapshot.objects if snapshot else {}).items()
        }
    for name in reversed(bucket.folders(layout.checkpoints(run))):
        marker = bucket.find(layout.marker(folder := f"{layout.checkpoints(run)}/{name}", 0), Hosts)
        if marker and all(bucket.exists(layout.marker(folder, host)) for host in range(marker.hosts)):
            return _below(bucket, folder)
    return {}


def _below(bucket: Bucket, folder: str) -> Files:
    return {entry.key.removeprefix(f"{folder}/"): entry.key for entry in bucket.entries(folder)}


def _download(bucket: Bucket, files: Files, scratch: Path, tell: Callable[[str], None]) -> bool:
    done = count(1)

    def download(name: str) -> None:
        bucket.download(files[name], scratch / name)
        tell(f"Fetched {next(done):,} of {len(files):,} files")

    try:
        in_parallel(download, files)
    except FileNotFoundError:
        return False
    return True


def _move(names: list[str], scratch: Path, folder: Path) -> None:
    ours = cache(written_in)

    def is_theirs(name: str) -> bool:
        file = folder / name
        if not file.is_file():
            return file.exists() or any((folder / parent).is_file() for parent in Path(name).parents)
        return file not in ours(file.parent) and not filecmp.cmp(file, scratch / name, shallow=False)

    if theirs := [name for name in names if is_theirs(name)]:
        raise BadInput(f"{folder} has its own {listed(theirs)}, so nothing was fetched. Name another folder.")
    new = [name for name in names if not (file := folder / name).exists() or file in ours(file.parent)]
    for name in new:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (scratch / name).replace(folder / name)
    note_written(folder / name for name in new)
    beside = {file for parent in {(folder / name).parent for name in names} for file in ours(parent)}
    if older := sorted({file.relative_to(folder).as_posix() for file in beside} - set(names)):
        log.warning(
            f"{folder} still holds {listed(older)} from an earlier command. "
            "To get only this run's files, fetch into an empty folder."
        )
