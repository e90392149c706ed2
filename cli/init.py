"""`tpuline init` and `tpuline schema`: a first job file, and help in editing it."""

import runpy
import shlex
import shutil
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from tpuline.cli.options import AsJson
from tpuline.job.errors import BadInput, suggest

EXAMPLES = {path.parent.name: path.parent for path in sorted(Path(__file__).parents[1].glob("examples/*/job.yaml"))}
PROJECT = "project"
SCHEMA_FILE = ".job.schema.json"


def init(
    example: Annotated[str, typer.Argument(help=f"Choose {PROJECT}, or one of the examples: {', '.join(EXAMPLES)}.")],
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Write the files into this folder.")],
    as_json: AsJson = False,
    repository: Annotated[
        str | None, typer.Option(metavar="OWNER/NAME", help="Let this GitHub repository start the project's runs.")
    ] = None,
) -> None:
    """Write an example job, or a new Pulumi project.

    An example comes with its data and code. `tpuline init project DIR` writes a repository that is ready for
    `pulumi up`. No existing file is overwritten.
    """
    from tpuline.cli.output import print_json

    if example not in (*EXAMPLES, PROJECT):
        raise BadInput(f"There is no example '{example}'. {suggest(example, [*EXAMPLES, PROJECT])}")
    if repository and example != PROJECT:
        raise BadInput(f"--repository is for `tpuline init {PROJECT}`. Leave it out.")
    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch) / example
        if example == PROJECT:
            job = folder / _draft_project(draft, folder.resolve().name, repository)
            names = sorted(path.relative_to(draft).as_posix() for path in draft.rglob("*") if path.is_file())
            written = f"Wrote a project in {folder}. Next: follow {folder / 'README.md'}"
        else:
            job = folder / "job.yaml"
            names = sorted(path.name for path in _draft(EXAMPLES[example], draft).iterdir())
            written = f"Wrote {job}. Next: tpuline run {shlex.quote(str(job))}"
        if taken := [name for name in names if name != SCHEMA_FILE and (folder / name).exists()]:
            raise BadInput(f"{folder / taken[0]} exists, and init overwrites nothing. Choose another folder.")
        shutil.copytree(draft, folder, dirs_exist_ok=True)
    if as_json:
        print_json({"job": str(job), "files": [str(folder / name) for name in names]})
    else:
        print(written)


def schema() -> None:
    """Print the job file's JSON Schema, for editors."""
    print(_schema())


def _schema() -> str:
    import json

    from tpuline.job.schema import Job

    return json.dumps(Job.model_json_schema(), indent=2)


def _draft(example: Path, folder: Path) -> Path:
    shutil.copytree(example, folder, ignore=shutil.ignore_patterns("prepare.py", "__pycache__"))
    if (example / "prepare.py").exists():
        runpy.run_path(str(example / "prepare.py"))["prepare"](folder)
    (folder / SCHEMA_FILE).write_text(_schema())
    job = folder / "job.yaml"
    job.write_bytes(f"# yaml-language-server: $schema={SCHEMA_FILE}\n".encode() + job.read_bytes())
    return folder


def _draft_project(folder: Path, name: str, repository: str | None) -> Path:
    """Returns the job file's place in it."""
    from tpuline.infra.project import JOB, write_project

    _draft(EXAMPLES[JOB.parent.name], folder / JOB.parent)
    write_project(folder, name, repository)
    return JOB
