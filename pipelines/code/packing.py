"""Packs a job's code, unless it holds a key or lacks a file that the job names, and says what is sent."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from tpuline.cloud.leaks import credentials_in
from tpuline.cloud.storage.bundle import Code, pack_code
from tpuline.job.addresses import PLACEHOLDER, exposure
from tpuline.job.documents.verdict import size
from tpuline.job.errors import BadInput, listed
from tpuline.job.schema import Job
from tpuline.pipelines.code.selection import Selection

PROGRAM = re.compile(r"(?<![^\s;&|(])[\w./-]+\.(?:py|sh)(?![^\s;&|)])")
JOB_FILE = re.compile(r"^data:[\s\S]{0,9999}?\bsource:", re.MULTILINE)
ADDRESS = re.compile(r"""https://[^\s"',]+""")
IMPORT = re.compile(rb"^[ \t]*(?:import|from) +([\w.]+)", re.MULTILINE)


def pack_job(job: Job, job_file: Path, data: Iterable[Path]) -> tuple[Code | None, list[str]]:
    """The job's code, if it has any of its own, and lines for the user."""
    named = _named_files(job, job_file.absolute().parent)
    if not (job.script or named):
        if job.include:
            raise BadInput("include: a job with no script and no model.build sends no files. Remove the key.")
        return None, []
    selection = Selection(job_file, data, job.include)
    programs = [("script.run", name) for name in PROGRAM.findall(job.script.run if job.script else "")]
    for key, name in [*named.items(), *programs]:
        if (selection.folder / name).is_file() and (why := selection.why_left_out(os.path.normpath(name))):
            raise BadInput(f"{key}: {name} would be left out ({why}). Add `include: [{name}]` to the job.")
    _refuse_credentials(selection)
    return pack_code(selection.sent), [*_account(selection), *_missed_imports(selection), *_missed_job(job, selection)]


def _named_files(job: Job, folder: Path) -> dict[str, str]:
    keys = {
        "model.build": job.model and job.model.build and job.model.build.rpartition(":")[0],
        "model.requirements": job.model and job.model.requirements,
        "script.requirements": job.script and job.script.requirements,
    }
    named = {key: name for key, name in keys.items() if isinstance(name, str) and name}
    for key, name in named.items():
        if not (folder / name).is_file():
            raise BadInput(f"{key}: {folder / name} does not exist. Name a file, relative to the job file.")
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise BadInput(f"{key}: only the job file's folder travels to the TPU. Move {name} into {folder}.")
    return named


def _refuse_credentials(selection: Selection) -> None:
    if found := [f"{name} holds {what}" for name, file in selection.files.items() if (what := _secret_in(file))]:
        raise BadInput(
            f"{listed(found)}. Nothing was uploaded. Move such a file out of {selection.folder}, or list it in "
            ".gitignore and not in `include`. A node has an account of its own, and takes any other key from `secrets`."
        )


def _secret_in(file: Path) -> str | None:
    """An old copy of a job may still have what the job itself is refused for."""
    text = file.read_text(errors="replace") if file.suffix in (".yaml", ".yml") else ""
    if JOB_FILE.search(text) and any(exposure(each, PLACEHOLDER.findall(each)) for each in ADDRESS.findall(text)):
        return "a password or a signature in an address"
    return credentials_in(file)


def _account(selection: Selection) -> list[str]:
    reasons = defaultdict(list)
    for name, why in selection.left_out.items():
        reasons[why].append(name)
    count = len(selection.files)
    sent = f"Code: {count:,} file{'s' * (count != 1)}, {size(selection.bytes)}, from {selection.folder}"
    return [sent, *(f"Left out ({why}): {listed(names)}" for why, names in sorted(reasons.items()))]


def _missed_imports(selection: Selection) -> list[str]:
    """Only a warning: private settings are often imported in a `try`."""
    modules = {}
    for name in selection.left_out:
        if name.endswith(".py") or (name.endswith("/") and any((selection.folder / name).glob("*.py"))):
            modules[name.removesuffix(".py").rstrip("/").replace("/", ".")] = name
    sources = {name: file for name, file in selection.files.items() if modules and name.endswith(".py")}
    importers = {
        modules[module]: name
        for name, file in sources.items()
        for imported in IMPORT.findall(file.read_bytes())
        for module in modules
        if f"{imported.decode()}.".startswith(f"{module}.")
    }
    return [
        f"Warning: {importer} imports {name}, which is left out. If it is needed, add `include: [{name}]` to the job."
        for name, importer in importers.items()
    ]


def _missed_job(job: Job, selection: Selection) -> list[str]:
    name = selection.job_file.name
    sources = (file for file in selection.files.values() if file.suffix == ".py")
    quoted = re.compile(rb"""["'/]%b["']""" % re.escape(os.fsencode(name)))
    named = (job.script and name in job.script.run) or any(quoted.search(file.read_bytes()) for file in sources)
    if not named or name in selection.sent:
        return []
    return [f"Warning: the code names {name}, which is left out. If it is needed, add `include: [{name}]` to the job."]
