"""The Cloud Tasks API v2: HTTP tasks, in any queue, and the detached process that dispatches them."""

import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import psutil

from tpuline.cloud.emulator.loopback import HttpError, Json
from tpuline.cloud.emulator.state import State, folder, timestamp
from tpuline.cloud.processes import alive, detach, kill

REMEMBERED_NAMES = 100
RETRY_SECONDS = 1
MAX_DISPATCHES = 10
"""Google retries any failure, a 404 too, for a day. Here the dispatcher has to end."""

# The client sends its enums as numbers.
METHODS = dict(enumerate(("POST", "POST", "GET", "HEAD", "PUT", "DELETE", "PATCH", "OPTIONS")))


def create(state: State, queue: str, task: Json) -> Json:
    name = task.get("name") or f"{queue}/tasks/{uuid.uuid4().hex}"
    if name in state.resources or name in state.used_tasks:
        raise HttpError(409, "Requested entity already exists", "ALREADY_EXISTS")
    request, now = task["httpRequest"], timestamp(time.time())
    method = request.get("httpMethod", 0)
    request = request | {"httpMethod": METHODS.get(method, method)}
    state.resources[name] = {"scheduleTime": now, **task, "name": name, "createTime": now, "httpRequest": request}
    state.used_tasks = [*state.used_tasks[-REMEMBERED_NAMES:], name]
    return state.resources[name]


def dispatch(state: State, send: Callable[[str, str, str], int]) -> None:
    """Fire what is due. `send(method, url, account)` returns the reply's status."""
    for task in state.of_kind("tasks"):
        if datetime.fromisoformat(task["scheduleTime"]).timestamp() > time.time():
            continue
        request = task["httpRequest"]
        account = request.get("oauthToken", {}).get("serviceAccountEmail", "")
        status = send(request["httpMethod"], request["url"], account)
        task["dispatchCount"] = task.get("dispatchCount", 0) + 1
        task["scheduleTime"] = timestamp(time.time() + RETRY_SECONDS)
        if status == 200 or task["dispatchCount"] >= MAX_DISPATCHES:
            del state.resources[task["name"]]


def start_dispatcher(home: Path, state: State) -> None:
    """Called under the state's lock, under which a dispatcher also ends, so that no task is ever unwatched."""
    if state.has_timers() and not alive(state.dispatcher):
        state.dispatcher = detach(["tpuline.cloud.emulator.local", str(home)], folder(home) / "dispatcher.log", {})


def stop_idle_dispatcher(state: State) -> None:
    """It would end by itself, but only a moment after the command."""
    if state.dispatcher and alive(state.dispatcher) and not state.has_timers():
        with suppress(psutil.Error):
            kill([psutil.Process(int(state.dispatcher[0]))])
        state.dispatcher = None
