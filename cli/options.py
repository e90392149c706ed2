"""Arguments and options that several commands share, and the client that they open."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from tpuline.client.api import Client

STACK_FORMS = "Give its name, its gs:// bucket, or a file written by `pulumi stack output --json`."
RUN_FORMS = "Give its id, a job's name for that job's newest run, or NAME:VERSION for the run that made a version."


def _note_json(context: typer.Context, as_json: bool) -> bool:
    """For `main`, which then prints an error as JSON too."""
    context.ensure_object(dict)["as_json"] = as_json
    return as_json


JobFile = Annotated[Path, typer.Argument(metavar="JOB", help="The path of the job's YAML file.", show_default=False)]
Overrides = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Override a key of the job file, as in train.epochs=3. May be repeated."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", callback=_note_json, help="Print the result as one JSON object.")]
Stack = Annotated[
    str | None,
    typer.Option(help=f"Work in this Pulumi stack on Google Cloud instead of on the local machine. {STACK_FORMS}"),
]
RunId = Annotated[
    str | None, typer.Argument(help=f"The run. {RUN_FORMS} The default is the newest run of all.", show_default=False)
]
Namespace = Annotated[
    str | None, typer.Option(help="Use this namespace, that of your profile, on a multi-user Kubeflow cluster.")
]


def open_client(stack: str | None, needs_stack: bool = False) -> "Client":
    """A command that cannot work locally takes the stack that Pulumi has selected."""
    from tpuline.client.api import Client
    from tpuline.client.stack import selected_stack

    client = Client(selected_stack() if needs_stack and stack is None else stack)
    client.own_process = True
    return client
