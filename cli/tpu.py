"""`tpuline tpu`: the nodes that a stack holds."""

import os
import shlex
import subprocess
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tpuline.cli.options import AsJson, Stack, open_client
from tpuline.client.nodes import delete_nodes, open_fleet, rent_by_hand, script_shell
from tpuline.job.errors import BadInput

if TYPE_CHECKING:
    from tpuline.cloud.leasing.fleet import Holding

app = typer.Typer(help="List, reach, rent and delete this stack's nodes.", no_args_is_help=True, rich_markup_mode=None)

AGENT_FOLDER = "/opt/tpuline/agent"
"""As the startup script has it."""
NODE_HELP = "A node's id, its declared name, its run's id or, with idle_minutes, its job's name."
Worker = Annotated[int, typer.Option(min=0, help="The host, in a slice of several.")]
Project = Annotated[
    str | None, typer.Option(help="Look by label alone in this project, for a stack that has no outputs yet.")
]


class Api(StrEnum):
    tpu = "tpu"
    compute = "compute"


@app.command("list")
def list_nodes(stack: Stack = None, project: Project = None, as_json: AsJson = False) -> None:
    """Show this stack's nodes and queued requests, in every zone."""
    with open_fleet(open_client(stack), project) as fleet:
        _show({"nodes": fleet.holdings()}, as_json)


@app.command()
def create(
    hours: Annotated[float, typer.Option(help="Google deletes the node after this long.", show_default=False)],
    kind: Annotated[str, typer.Option("--type", help="A TPU type, or a GPU or CPU machine type.")] = "v5litepod-1",
    zones: Annotated[list[str] | None, typer.Option("--zone", help="A zone to try. May be repeated.")] = None,
    spot: Annotated[bool, typer.Option("--spot", help="Rent spot capacity.")] = False,
    runtime: Annotated[str | None, typer.Option(help="The runtime version, or an image.")] = None,
    api: Annotated[
        Api | None, typer.Option(help="Whom to ask for a TPU. By default, the TPU API if it has it.")
    ] = None,
    flex: Annotated[bool, typer.Option("--flex", help="Wait up to an hour for Flex-start capacity.")] = False,
    reservation: Annotated[str | None, typer.Option(metavar="NAME", help="Rent from this reservation.")] = None,
    stack: Stack = None,
    as_json: AsJson = False,
) -> None:
    """Rent a node to work on by hand, or for a job to name in tpu.node."""
    from tpuline.cloud.catalog.machine_types import MACHINE_TYPES
    from tpuline.job.reading import validate
    from tpuline.job.tpu import RentedMachine, Tpu

    keys = {"type": kind, "zones": zones, "spot": spot, "runtime": runtime, "flex": flex, "reservation": reservation}
    section = RentedMachine if kind in MACHINE_TYPES else Tpu
    wanted = validate(section, keys | {"api": api and api.value}, {(): "tpu create"})
    with open_fleet(open_client(stack)) as fleet:
        _show({"nodes": [rent_by_hand(fleet, wanted, hours)]}, as_json)


@app.command()
def delete(
    nodes: Annotated[list[str], typer.Argument(metavar="NODE...", help=NODE_HELP)],
    stack: Stack = None,
    project: Project = None,
    as_json: AsJson = False,
) -> None:
    """Delete nodes, and wait until they are gone. A run that is still going rents another: cancel it instead."""
    from tpuline.client.console import err

    with open_fleet(open_client(stack), project) as fleet:
        held = fleet.holdings()
        for name in nodes:
            if not any(holding.answers_to(name) for holding in held):
                err.print(f"This stack holds no node '{name}'.")
        doomed = [holding for holding in held if any(map(holding.answers_to, nodes))]
        delete_nodes(fleet, doomed)
        _show({"deleted": doomed, "nodes": fleet.holdings()}, as_json)


@app.command()
def sweep(stack: Stack = None, project: Project = None, as_json: AsJson = False) -> None:
    """Delete this stack's expired nodes and queued requests."""
    with open_fleet(open_client(stack), project) as fleet:
        doomed = [holding for holding in fleet.holdings() if holding.expired]
        delete_nodes(fleet, doomed)
        fleet.drop_spent_deadlines()
        _show({"deleted": doomed, "nodes": fleet.holdings()}, as_json)


@app.command()
def ssh(
    node: Annotated[str, typer.Argument(help=NODE_HELP)],
    command: Annotated[list[str] | None, typer.Argument(metavar="[-- COMMAND]", show_default=False)] = None,
    worker: Worker = 0,
    stack: Stack = None,
) -> None:
    """Open a shell on a node, or run a command there. After a script, it has that one's folder and variables."""
    with open_fleet(open_client(stack)) as fleet:
        found, line = fleet.ready(node), " ".join(command or ())
    arguments = ["-c", line] if line else []
    if stack is None:
        own = script_shell(Path(_disk(found), f"host-{worker}"))
        shell = own if found.job and own.exists() else os.environ.get("SHELL") or "sh"
        raise typer.Exit(subprocess.call([shell, *arguments], cwd=_disk(found)))
    options = [f"--command={line}"] if line else []
    if found.job:  # The agent works as root. A model leaves no shell.
        own, rest = script_shell(Path(AGENT_FOLDER)), shlex.join(arguments)
        options = [f'--command=test -x {own} && exec sudo -H {own} {rest}; exec "$SHELL" -l {rest}']
        options += [] if line else ["--ssh-flag=-t"]
    _gcloud("ssh", [found.id, *options], found, worker)


@app.command()
def scp(
    source: Annotated[str, typer.Argument(help="A file or folder here, or NODE:PATH.")],
    target: Annotated[str, typer.Argument(help="NODE:PATH, or a path here.")],
    worker: Worker = 0,
    stack: Stack = None,
) -> None:
    """Copy a file or a folder to a node, or from it."""
    paths = [source, target]
    remote = [side for side, path in enumerate(paths) if ":" in path.partition("/")[0]]
    if len(remote) != 1:
        raise BadInput("Write exactly one of the two paths as NODE:PATH. Begin a local path that has a colon with ./")
    node, _, path = paths[remote[0]].partition(":")
    with open_fleet(open_client(stack)) as fleet:
        found = fleet.ready(node)
    if stack is None:
        paths[remote[0]] = f"{_disk(found)}/{path.removeprefix('~')}"
        raise typer.Exit(subprocess.call(["cp", "-R", "--", *paths]))
    paths[remote[0]] = f"{found.id}:{path}"
    _gcloud("scp", ["--recurse", *paths], found, worker)


def _show(groups: dict[str, list["Holding"]], as_json: bool) -> None:
    from tpuline.cli.output import out, print_json, print_table

    if as_json:
        print_json(groups)
        return
    for holding in groups.get("deleted", ()):
        out.print(f"Deleted {holding.id} in {holding.zone}.")
    if groups["nodes"]:
        print_table(("Node", "Zone", "Type", "State", "For", "$/hour", "Deadline"), map(_row, groups["nodes"]))
    else:
        out.print("This stack holds no node.")
    for holding in groups["nodes"]:
        if holding.orphaned:
            out.print(f"The stack's outputs lack {holding.id}. Unless `pulumi up` is running, delete it.")


def _row(node: "Holding") -> Sequence[object]:
    owner = f"declared as {node.declared}" if node.declared else f"run {node.run}" if node.run else "work by hand"
    owner = f"idle, after {owner}" if node.idle else owner
    deadline = f"{node.deadline:%Y-%m-%d %H:%M:%S} UTC" if node.deadline else "none"
    kind = node.type + (", spot" if node.spot else ", Flex-start" if node.flex else "")
    usd = node.hourly_usd and f"{node.hourly_usd:.2f}"
    return node.id, node.zone, kind, node.state, owner, usd, "expired" if node.expired else deadline


def _disk(node: "Holding") -> str:
    from tpuline.cloud.emulator.machines import disk
    from tpuline.cloud.storage.home import home

    return str(disk(home(), node.name))


def _gcloud(verb: str, arguments: list[str], node: "Holding", worker: int) -> None:
    # Nodes have no public address, and only gcloud's alpha commands reach those of the TPU API through IAP.
    place = [f"--project={node.name.split('/')[1]}", f"--zone={node.zone}", "--tunnel-through-iap"]
    if node.api == "tpu":
        command = ["gcloud", "alpha", "compute", "tpus", "tpu-vm", verb, *arguments, f"--worker={worker}", *place]
    elif worker:
        raise BadInput(f"{node.id} is one machine. Leave out --worker.")
    else:
        command = ["gcloud", "compute", verb, *arguments, *place]
    try:
        raise typer.Exit(subprocess.call(command))
    except FileNotFoundError:
        raise BadInput(f"`tpu {verb}` needs gcloud on PATH. Install the Google Cloud CLI.") from None
