"""The Cloud Tasks API v2: HTTP tasks, in any queue."""

import time
import uuid
from datetime import datetime

from tpuline.cloud.emulator.state import Json, Refusal, State, timestamp

REMEMBERED_NAMES = 100
RETRY_SECONDS = 1
MAX_DISPATCHES = 10

# The client sends its enums as numbers.
METHODS = dict(enumerate(("POST", "POST", "GET", "HEAD", "PUT", "DELETE", "PATCH", "OPTIONS")))


def create(state: State, queue: str, task: Json) -> Json:
    name = task.get("name") or f"{queue}/tasks/{uuid.uuid4().hex}"
    if name in state.resources or name in state.used_tasks:
        raise Refusal(409, "ALREADY_EXISTS", "Requested entity already exists")
    request, now = task["httpRequest"], timestamp(time.time())
    method = request.get("httpMethod", 0)
    request = request | {"httpMethod": METHODS.get(method, method)}
    state.resources[name] = {"scheduleTime": now, **task, "name": name, "createTime": now, "httpRequest": request}
    state.used_tasks = [*state.used_tasks[-REMEMBERED_NAMES:], name]
    return state.resources[name]


def due(state: State) -> list[Json]:
    now = time.time()
    return [task for task in state.of_kind("tasks") if datetime.fromisoformat(task["scheduleTime"]).timestamp() <= now]


def dispatched(state: State, task: Json, status: int) -> None:
    """Google retries a 404 too, for hours. Here that would only keep a process alive."""
    task |= {"dispatchCount": task.get("dispatchCount", 0) + 1, "scheduleTime": timestamp(time.time() + RETRY_SECONDS)}
    if status in (200, 404) or task["dispatchCount"] >= MAX_DISPATCHES:
        del state.resources[task["name"]]
