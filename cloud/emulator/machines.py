"""A stand-in TPU VM: one local process a host, running the real agent."""

import shutil
from pathlib import Path

from tpuline.cloud.emulator.processes import MARK, alive, detach, kill_marked
from tpuline.cloud.emulator.state import Json, folder
from tpuline.cloud.nodes import id_of, zone_of


def disk(home: Path, name: str) -> Path:
    return folder(home) / "machines" / zone_of(name) / id_of(name)


def boot(home: Path, node: Json, replicas: int | None, halt: tuple[int, str] | None) -> Json:
    root = disk(home, node["name"])
    addresses = [endpoint["ipAddress"] for endpoint in node["networkEndpoints"]]
    agents = []
    for host in range(len(addresses)):
        env = {MARK: str(root)}
        if halt and host == 0:
            env |= {"TPULINE_HALT_AT": str(halt[0]), "TPULINE_HALT_FILE": str(root / "halted")}
        arguments = ["tpuline.trainer.agent", "--bucket", node["metadata"]["tpuline-bucket"]]
        arguments += ["--node", id_of(node["name"]), "--work", str(root / f"host-{host}"), "--worker", str(host)]
        arguments += ["--stand-in", str(replicas or 0)]
        if len(addresses) > 1:
            arguments += ["--hosts", ",".join(addresses)]
        agents.append(detach(arguments, root / f"agent-{host}.log", env))
    return {"agents": agents, "fault": halt and halt[1]}


def symptoms(home: Path, name: str, machine: Json) -> Json:
    """How the node's fields change, given what has become of its processes."""
    root = disk(home, name)
    if machine["fault"] and (root / "halted").exists():
        return {"state": "PREEMPTED"} if machine["fault"] == "preempt" else {"health": "TIMEOUT"}
    for host, agent in enumerate(machine["agents"]):
        if not alive(agent):
            log = root / f"agent-{host}.log"
            last_words = log.read_text(errors="replace")[-400:] if log.exists() else ""
            return {"state": "TERMINATED", "healthDescription": f"The agent of host {host} has ended. {last_words}"}
    return {}


def power_off(home: Path, name: str) -> None:
    kill_marked(disk(home, name))
    shutil.rmtree(disk(home, name), ignore_errors=True)
