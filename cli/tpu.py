"""`tpuline tpu`: the nodes that a stack holds."""

from collections.abc import Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from tpuline.cli.options import AsJson, Stack, open_client

if TYPE_CHECKING:
    from tpuline.client.nodes import Nodes
    from tpuline.cloud.leasing.fleet import Holding

app = typer.Typer(
    help="List, rent, connect to and delete nodes.\n\nA node is a rented TPU, or a rented GPU or CPU machine.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

NODE_HELP = (
    "Name a node by its id, its name in the stack's config, or the id of its run. "
    "A node that idle_minutes keeps can also be named by its job."
)
Worker = Annotated[int, typer.Option(min=0, help="Connect to this host of a TPU that has several. The first is 0.")]
Project = Annotated[
    str | None,
    typer.Option(help="Find the stack's nodes by their label in this Google Cloud project, if it has no outputs yet."),
]


class Api(StrEnum):
    tpu = "tpu"
    compute = "compute"


@app.command("list")
def list_nodes(stack: Stack = None, project: Project = None, as_json: AsJson = False) -> None:
    """List the stack's nodes and queued requests, in every zone."""
    from tpuline.client.nodes import list_nodes

    _show(list_nodes(open_client(stack), project), as_json)


@app.command()
def create(
    hours: Annotated[float, typer.Option(help="Google deletes the node after this many hours.", show_default=False)],
    kind: Annotated[
        str, typer.Option("--type", help="Rent this TPU type, or this GPU or CPU machine type.")
    ] = "v5litepod-1",
    zones: Annotated[list[str] | None, typer.Option("--zone", help="Try this zone. May be repeated.")] = None,
    spot: Annotated[
        bool, typer.Option("--spot", help="Rent spot capacity, which costs less and which Google may take back.")
    ] = False,
    runtime: Annotated[str | None, typer.Option(help="Use this TPU runtime version or Compute Engine image.")] = None,
    api: Annotated[
        Api | None,
        typer.Option(help="Rent a TPU through the TPU API or Compute Engine. The default is the TPU API, if it can."),
    ] = None,
    flex: Annotated[bool, typer.Option("--flex", help="Wait up to an hour for Flex-start capacity.")] = False,
    reservation: Annotated[str | None, typer.Option(metavar="NAME", help="Rent from this reservation.")] = None,
    stack: Stack = None,
    as_json: AsJson = False,
) -> None:
    """Rent a node for a fixed number of hours.

    Work on it with `tpuline tpu ssh`, or name it in a job's tpu.node.
    """
    from tpuline.client.nodes import create_node

    keys = {"type": kind, "zones": zones, "spot": spot, "runtime": runtime, "flex": flex, "reservation": reservation}
    _show(create_node(open_client(stack), keys | {"api": api and api.value}, hours), as_json)


@app.command()
def delete(
    nodes: Annotated[list[str], typer.Argument(metavar="NODE...", help=NODE_HELP)],
    stack: Stack = None,
    project: Project = None,
    as_json: AsJson = False,
) -> None:
    """Delete nodes, and wait until they are gone.

    A run that loses its node rents another, so stop an active run with `tpuline cancel` instead.
    """
    from tpuline.client.nodes import delete_nodes

    _show(delete_nodes(open_client(stack), nodes, project), as_json)


@app.command()
def sweep(stack: Stack = None, project: Project = None, as_json: AsJson = False) -> None:
    """Delete the stack's expired nodes and queued requests.

    A node has expired when it should already have been deleted, or when no deletion is scheduled for it. Nodes that
    the stack's config declares never expire.
    """
    from tpuline.client.nodes import sweep_nodes

    _show(sweep_nodes(open_client(stack), project), as_json)


@app.command()
def ssh(
    node: Annotated[str, typer.Argument(help=NODE_HELP)],
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="[-- COMMAND]", help="Run this command instead of a shell.", show_default=False),
    ] = None,
    worker: Worker = 0,
    stack: Stack = None,
) -> None:
    """Open a shell on a node, or run a command there.

    If a script job last ran on the node, the shell opens in that script's folder, with its environment variables.
    """
    from tpuline.client.ssh import ssh

    raise typer.Exit(ssh(open_client(stack), node, " ".join(command or ()), worker))


@app.command()
def scp(
    source: Annotated[str, typer.Argument(help="Copy this local file or folder, or NODE:PATH.")],
    target: Annotated[str, typer.Argument(help="Copy to NODE:PATH, or to this local path.")],
    worker: Worker = 0,
    stack: Stack = None,
) -> None:
    """Copy a file or a folder to or from a node."""
    from tpuline.client.ssh import scp

    raise typer.Exit(scp(open_client(stack), source, target, worker))


def _show(groups: "Nodes", as_json: bool) -> None:
    from tpuline.cli.output import out, print_json, print_table
    from tpuline.client.results import plain

    if as_json:
        print_json(plain(groups))
        return
    for holding in groups.get("deleted", ()):
        out.print(f"Deleted {holding.id} in {holding.zone}.")
    if groups["nodes"]:
        print_table(("Node", "Zone", "Type", "State", "For", "$/hour", "Deadline"), map(_row, groups["nodes"]))
    else:
        out.print("This stack holds no node.")
    for holding in groups["nodes"]:
        if holding.orphaned:
            out.print(f"{holding.id} is not in the stack's outputs. Delete it, unless `pulumi up` is still running.")


def _row(node: "Holding") -> Sequence[object]:
    owner = f"declared as {node.declared}" if node.declared else f"run {node.run}" if node.run else "work by hand"
    owner = f"idle, after {owner}" if node.idle else owner
    deadline = f"{node.deadline:%Y-%m-%d %H:%M:%S} UTC" if node.deadline else "none"
    kind = node.type + (", spot" if node.spot else ", Flex-start" if node.flex else "")
    usd = node.hourly_usd and f"{node.hourly_usd:.2f}"
    return node.id, node.zone, kind, node.state, owner, usd, "expired" if node.expired else deadline
