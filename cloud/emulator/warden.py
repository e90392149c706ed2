"""Stands in for Cloud Tasks' dispatcher: a detached process that fires due tasks, and ends when none is left."""

import sys
import time
from pathlib import Path

from tpuline.cloud.emulator import tasks
from tpuline.cloud.emulator.faults import Faults
from tpuline.cloud.emulator.processes import alive, detach, kill_marked
from tpuline.cloud.emulator.routes import answer
from tpuline.cloud.emulator.state import State, folder, open_state, state_file
from tpuline.cloud.emulator.tpu import TpuApi

TICK = 0.25


def summon(home: Path, state: State) -> None:
    """Called under the state's lock, under which a warden also resigns, so that no task is ever unwatched."""
    if state.of_kind("tasks") and not alive(state.warden):
        state.warden = detach(["tpuline.cloud.emulator.warden", str(home)], folder(home) / "warden.log", {})


def watch(home: Path) -> None:
    while state_file(home).exists():
        with open_state(home) as state:
            api = TpuApi(home, state, Faults(), None)
            api.advance()
            for task in tasks.due(state):
                request = task["httpRequest"]
                account = request.get("oauthToken", {}).get("serviceAccountEmail", "")
                tasks.dispatched(state, task, answer(api, request["httpMethod"], request["url"], {}, account)[0])
            if not state.of_kind("tasks"):
                state.warden = None
                return
        time.sleep(TICK)
    kill_marked(folder(home))  # The home folder was deleted, and its nodes with it.


if __name__ == "__main__":
    watch(Path(sys.argv[1]))
