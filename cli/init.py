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
SCHEMA_FILE = ".job.schema.json"


def init(
    example: Annotated[str, typer.Argument(help=f"One of: {', '.join(EXAMPLES)}.")],
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write it.")],
    as_json: AsJson = False,
) -> None:
    """Write an example job, with its data and code."""
    from tpuline.cli.output import print_json

    if example not in EXAMPLES:
        raise BadInput(f"There is no example '{example}'. {suggest(example, EXAMPLES)}")
    with tempfile.TemporaryDirectory() as scratch:
        draft = _draft(EXAMPLES[example], Path(scratch) / example)
        names = sorted(path.name for path in draft.iterdir())
        if taken := [name for name in names if name != SCHEMA_FILE and (folder / name).exists()]:
            raise BadInput(f"{folder / taken[0]} exists, and init overwrites nothing. Choose another folder.")
        shutil.copytree(draft, folder, dirs_exist_ok=True)
    job = folder / "job.yaml"
    if as_json:
        print_json({"job": job, "files": [folder / name for name in names]})
    else:
        print(f"Wrote {job}. Next: tpuline run {shlex.quote(str(job))}")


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
