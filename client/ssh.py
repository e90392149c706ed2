"""Reaches a node with ssh and scp: through gcloud in a stack, and directly on the emulator."""

import os
import shlex
import subprocess
from pathlib import Path

from tpuline.client.nodes import open_fleet
from tpuline.client.site import Site
from tpuline.cloud.emulator.machines import disk
from tpuline.cloud.leasing.fleet import Holding
from tpuline.cloud.providers import open_provider
from tpuline.job.errors import BadInput
from tpuline.trainer.script.shell import SHELL

AGENT_FOLDER = Path("/opt/tpuline/agent")
"""As the startup script has it."""


def ssh(site: Site, name: str, line: str, worker: int) -> int:
    """Run the line on the node or, with an empty one, open a shell. Returns the exit status."""
    node, arguments = _ready(site, name), ["-c", line] if line else []
    if not site.stack:
        folder = disk(site.home, node.name)
        own = _script_shell(folder / f"host-{worker}")
        shell = own if node.job and own.exists() else os.environ.get("SHELL") or "sh"
        return subprocess.call([shell, *arguments], cwd=folder)
    options = [f"--command={line}"] if line else []
    if node.job:  # The agent works as root. Only a script leaves a shell.
        own, rest = _script_shell(AGENT_FOLDER), shlex.join(arguments)
        options = [f'--command=test -x {own} && exec sudo -H {own} {rest}; exec "$SHELL" -l {rest}']
        options += [] if line else ["--ssh-flag=-t"]
    return _gcloud(site, "ssh", [node.id, *options], node, worker)


def scp(site: Site, source: str, target: str, worker: int) -> int:
    """One of the two paths is NODE:PATH. Returns the exit status."""
    paths = [source, target]
    remote = [side for side, path in enumerate(paths) if ":" in path.partition("/")[0]]
    if len(remote) != 1:
        raise BadInput("Write exactly one of the two paths as NODE:PATH. Begin a local path that has a colon with ./")
    name, _, path = paths[remote[0]].partition(":")
    node = _ready(site, name)
    if not site.stack:
        paths[remote[0]] = f"{disk(site.home, node.name)}/{path.removeprefix('~')}"
        return subprocess.call(["cp", "-R", "--", *paths])
    paths[remote[0]] = f"{node.id}:{path}"
    return _gcloud(site, "scp", ["--recurse", *paths], node, worker)


def _ready(site: Site, name: str) -> Holding:
    with open_fleet(site) as fleet:
        return fleet.ready(name)


def _script_shell(agent_folder: Path) -> Path:
    """It opens with the folder and the variables of the script that last ran there."""
    return agent_folder / "work" / SHELL


def _gcloud(site: Site, verb: str, arguments: list[str], node: Holding, worker: int) -> int:
    provider = open_provider(node.api, site.deployment)
    command = provider.gcloud_command(verb, arguments, provider.parse(node.name), worker)
    # Nodes have no public address.
    place = [f"--project={site.deployment.project}", f"--zone={node.zone}", "--tunnel-through-iap"]
    try:
        return subprocess.call(["gcloud", *command, *place])
    except FileNotFoundError:
        raise BadInput(f"`tpu {verb}` needs gcloud on PATH. Install the Google Cloud CLI.") from None
