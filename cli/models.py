"""`tpuline models`, `promote` and `rollback`."""

from typing import Annotated, Any

import typer

from tpuline.cli.options import AsJson, Stack, open_client

Name = Annotated[str, typer.Argument(help="The name of the job that trained the model.")]
Number = Annotated[int, typer.Argument(help="The number of the version, as `tpuline models` lists it.")]
Source = Annotated[
    str | None,
    typer.Option(
        "--from", metavar="STACK", help="First copy the version from this other stack, or from a local bucket's folder."
    ),
]
Reason = Annotated[
    str, typer.Option(metavar="TEXT", help="Record this reason in the model's history.", show_default=False)
]


def models(name: Name, stack: Stack = None, as_json: AsJson = False) -> None:
    """List a model's versions, and when each was served."""
    _print(open_client(stack).models(name), as_json)


def promote(
    name: Name,
    version: Number,
    stack: Stack = None,
    as_json: AsJson = False,
    source: Source = None,
    reason: Reason = "",
) -> None:
    """Make a version the current one, which is the one served.

    A run promotes its own model only if the model scores well enough. This command skips that test.
    """
    _print(open_client(stack).promote(name, version, source=source, reason=reason), as_json)


def rollback(name: Name, stack: Stack = None, as_json: AsJson = False, reason: Reason = "") -> None:
    """Go back to the version that was served before this one.

    After a rollback, runs promote nothing until you choose a version with `tpuline promote`.
    """
    _print(open_client(stack).rollback(name, reason=reason), as_json)


def _print(model: dict[str, Any], as_json: bool) -> None:
    from tpuline.cli.output import out, print_json, print_table
    from tpuline.cli.summary import figures

    if as_json:
        print_json(model)
        return
    states = dict.fromkeys(model["rolled_back"], "rolled back") | {model["current"]: "current"}

    def row(each: dict[str, Any]) -> tuple[object, ...]:
        score, usd = figures(each["metrics"]), f"${each['usd']:.2f}"
        return each["version"], states.get(each["version"]), score, each["run"], usd, each["reason"]

    print_table(("Version", "", "Score", "Run", "Cost", "The gate said"), map(row, model["versions"]))
    for each in model["versions"]:
        if accepted := each.get("accepted"):
            out.print(f"Version {each['version']}: {accepted['by']} accepted that {'; '.join(accepted['findings'])}.")
    if history := model["history"]:
        out.print()
        print_table(
            ("Served from (UTC)", "Version", "By", "Why"),
            ((each["time"][:16].replace("T", " "), each["version"], each["by"], each["reason"]) for each in history),
        )
    if model["held"]:
        out.print("\nAfter the rollback, runs promote nothing until you choose a version with `tpuline promote`.")
