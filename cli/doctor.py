"""`tpuline doctor`."""

from pathlib import Path
from typing import Annotated

import typer

from tpuline.cli.options import STACK_FORMS, AsJson, open_client


def doctor(
    job_files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[JOB]...", help="Also check the zones and quotas that these job files need."),
    ] = None,
    stack: Annotated[
        str | None, typer.Option(help=f"Check this Pulumi stack instead of the selected one. {STACK_FORMS}")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check that a Google Cloud project is ready for runs.

    It checks your credentials and the stack's APIs, roles, quotas and bucket, and prints a fix for each problem.
    """
    from tpuline.cli.output import out, print_json
    from tpuline.client.console import err
    from tpuline.client.results import plain
    from tpuline.cloud.catalog.renting import check_tpu
    from tpuline.job.errors import BadInput
    from tpuline.job.reading import read_job

    tpus = {file: read_job(file).rented for file in job_files or []}
    for file, tpu in tpus.items():
        try:
            check_tpu(tpu)
        except BadInput as error:
            raise BadInput(f"{file}: {error}") from None
    deployment = open_client(stack, needs_stack=True).deployment
    from tpuline.cloud.doctor import examine

    findings = []
    for finding in examine(deployment, [tpu for tpu in tpus.values() if not tpu.node]):
        findings.append(finding)
        word = "FAILED" if finding.problem else "warning" if finding.warning else "ok"
        advice = f": {finding.problem or finding.warning}\n        Fix: {finding.fix}" if finding.fix else ""
        note = f" ({finding.note})" if finding.note else ""
        (err if as_json else out).print(f"{word:8}{finding.check}{note}{advice}")
    ok = not any(finding.problem for finding in findings)
    if as_json:
        print_json(plain({"ok": ok, "checks": findings}))
    raise typer.Exit(0 if ok else 1)
