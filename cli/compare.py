"""`tpuline compare`."""

from typing import Annotated

import typer

from tpuline.cli.options import STACK_FORMS, AsJson, JobFile, Overrides, open_client

History = Annotated[
    str | None,
    typer.Option("--stack", help=f"Take the job's earlier runs from this Pulumi stack. {STACK_FORMS}"),
]


def compare(job: JobFile, overrides: Overrides = None, stack: History = None, as_json: AsJson = False) -> None:
    """Estimate training time and cost on CPU, GPU and TPU.

    The job's training step is timed on the local machine. The figures for Google Cloud's devices are estimates,
    unless an earlier run of the job measured them. Nothing is rented.
    """
    from tpuline.cli.output import out, print_json, print_table
    from tpuline.client.jobs.check import compare
    from tpuline.client.results import plain

    comparison = compare(open_client(stack), job, overrides or ())
    if as_json:
        print_json(plain(comparison.model_dump()))
        return
    out.print(f"{comparison.steps:,} steps at a batch of {comparison.batch_size:,}\n")
    print_table(
        ("Device", "Figures", "Step", "Training", "On demand", "Spot", "Note"),
        (
            (
                row.device,
                row.source,
                _duration(row.step_seconds),
                _duration(row.seconds),
                _dollars(row.usd),
                _dollars(row.spot_usd),
                row.note,
            )
            for row in comparison.rows
        ),
    )
    out.print("".join(f"\n{line}" for line in comparison.method))
    if choice := comparison.choice:
        cost = f"about {_duration(3600 * choice.hours)} with its start-up, for {_dollars(choice.usd)}"
        out.print(f"\n{choice.reason}: {cost}.")
        out.print("Put this in the job, in place of its `tpu` or `machine` section, and check it again:\n")
        out.print("\n".join(choice.lines), soft_wrap=True)


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    scale, unit = next((pair for pair in ((3600, "h"), (60, "min"), (1, "s")) if seconds >= pair[0]), (1e-3, "ms"))
    return f"{seconds / scale:.3g} {unit}"


def _dollars(usd: float | None) -> str:
    return "-" if usd is None else "<$0.01" if usd < 0.005 else f"${usd:,.2f}"
