"""`tpuline fetch`."""

from pathlib import Path
from typing import Annotated

import typer

from tpuline.cli.options import AsJson, Stack


def fetch(
    run: Annotated[str, typer.Argument(help="A run's id, or a job's name for its newest run.", show_default=False)],
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to put the files.", show_default=False)],
    checkpoint: Annotated[bool, typer.Option("--checkpoint", help="The latest checkpoint, not the output.")] = False,
    stack: Stack = None,
    as_json: AsJson = False,
) -> None:
    """Bring home a run's output or its latest checkpoint, also while it is going."""
    from tpuline.cli.output import err, out, print_json
    from tpuline.cli.place import find_bucket
    from tpuline.job.errors import listed
    from tpuline.pipelines.fetch import fetch_run
    from tpuline.pipelines.submit import find_record

    bucket = find_bucket(stack)
    record = find_record(bucket, run)
    with err.working("Fetching") as tell:
        names = fetch_run(bucket, record, folder, checkpoint, tell)
    if as_json:
        print_json({"run": record.run, "folder": folder.absolute(), "files": names})
    else:
        out.print(f"Fetched {listed(names)} into {folder}")
