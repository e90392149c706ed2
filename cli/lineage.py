"""`tpuline show` and `diff`: what a run was made from."""

import json
from typing import Annotated

import typer

from tpuline.cli.options import RUN_FORMS, AsJson, RunId, Stack, open_client

Run = Annotated[str, typer.Argument(metavar="RUN", help=f"A run to compare. {RUN_FORMS}", show_default=False)]
SHOWN_FILES = 10


def show(run: RunId = None, stack: Stack = None, as_json: AsJson = False) -> None:
    """Show a run's result, settings, source files, commit and user."""
    from tpuline.cli.output import out, print_table
    from tpuline.cli.summary import print_summary
    from tpuline.client.runs.lineage import flat

    shown = (client := open_client(stack)).show(run)
    files = [("Source", f"{file['address']} ({file['bytes']:,} bytes)") for file in shown["sources"][-SHOWN_FILES:]]
    git, more = shown["git"], shown["source_count"] - len(files)
    lines = [
        ("Error", shown["error"] and f"in {shown['failed_step']}: {shown['error']}"),
        ("User", shown["user"]),
        ("Commit", git and git["commit"] + ", with changes that were not committed" * git["dirty"]),
        ("Dataset", shown["dataset"]),
        *files,
        ("Source", more and f"and {more:,} more files"),
    ]
    print_summary(client, shown, as_json, lines)
    if not as_json:
        out.print()
        print_table(("Setting", "Value"), ((key, _text(each)) for key, each in flat(shown["job"]) if each is not None))


def diff(a: Run, b: Run, stack: Stack = None, as_json: AsJson = False) -> None:
    """Compare the settings, code, data and scores of two runs."""
    from tpuline.cli.output import out, print_json, print_table

    found = open_client(stack).diff(a, b)
    if as_json:
        print_json(found)
    elif found["changes"]:
        print_table(("", a, b), ((each["key"], _text(each["a"]), _text(each["b"])) for each in found["changes"]))
    else:
        out.print("They have the same settings, code, data and scores.")


def _text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    return "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
