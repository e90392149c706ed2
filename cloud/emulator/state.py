"""The emulated cloud's memory: one JSON file under a lock, which any number of commands share."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock
from pydantic import TypeAdapter, ValidationError

from tpuline.cloud.emulator.loopback import Json
from tpuline.cloud.storage.disk import with_reserve
from tpuline.job.documents.damage import damaged, first_cause
from tpuline.job.errors import TpulineError

FORMAT = 1
DISPATCHER_KEY = "warden"
"""What format 1 calls `State.dispatcher`."""
JOURNAL_BYTES = 20 * 2**20
NEEDED = {
    "nodes": {"state"},
    "queuedResources": {"state"},
    "instances": {"status", "disks"},
    "tasks": {"scheduleTime", "httpRequest"},
    "change": {"at", "target", "set"},
    "machine": {"agents", "fault"},
}


@dataclass
class State:
    resources: dict[str, Json] = field(default_factory=dict)
    """Nodes, queued requests, instances, disks, operations and tasks as the APIs show them, by full name."""
    pending: list[Json] = field(default_factory=list)
    """What each unfinished operation will do, and when."""
    machines: dict[str, Json] = field(default_factory=dict)
    """The processes of each running node."""
    used_tasks: list[str] = field(default_factory=list)
    dispatcher: list[float] | None = None
    """The process that fires tasks while no command runs."""
    format: int = FORMAT

    def of_kind(self, kind: str) -> list[Json]:
        return [resource for name, resource in self.resources.items() if name.split("/")[-2] == kind]

    def has_timers(self) -> bool:
        """Whether something must happen later, even with no command running."""
        return bool(self.of_kind("tasks")) or any("due" in instance for instance in self.of_kind("instances"))

    def check(self) -> None:
        """Raises ValueError where a part lacks what the emulator reads from it."""
        parts = [("change", change) for change in self.pending] + [("machine", one) for one in self.machines.values()]
        for name, resource in self.resources.items():
            if resource.get("name") != name:
                raise ValueError("a resource lies under another's name")
            parts.append((name.split("/")[-2], resource))
        for kind, part in parts:
            if lacking := NEEDED.get(kind, set()) - part.keys():
                raise ValueError(f"'{min(lacking)}' is missing")
        if self.machines.keys() - self.resources.keys():
            raise ValueError("a machine has no node")


SHAPE = TypeAdapter(State)


def folder(home: Path) -> Path:
    return home / "emulator"


def state_file(home: Path) -> Path:
    return folder(home) / "state.json"


@contextmanager
def open_state(home: Path) -> Iterator[State]:
    file = state_file(home)
    with FileLock(file.with_suffix(".lock")).acquire(poll_interval=0.005):
        before = file.read_bytes() if file.exists() else _dump(State())
        state = _parse(before, file)
        yield state
        if (after := _dump(state)) != before:
            with_reserve(home, lambda: file.with_suffix(".new").write_bytes(after))
            file.with_suffix(".new").replace(file)


def _dump(state: State) -> bytes:
    stored = {DISPATCHER_KEY if key == "dispatcher" else key: part for key, part in vars(state).items()}
    return json.dumps(stored).encode()


def _parse(data: bytes, file: Path) -> State:
    try:
        stored = json.loads(data, object_hook=_check_times)
        if stored.get("format", FORMAT) > FORMAT:
            raise TpulineError(f"A newer tpuline wrote {file}. Upgrade tpuline.")
        dispatcher = stored.pop(DISPATCHER_KEY, None)
        state = SHAPE.validate_python(vars(State(**stored, dispatcher=dispatcher)))
        state.check()
    except ValidationError as error:
        raise damaged(str(file), first_cause(error)) from None
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise damaged(str(file), str(error)) from None
    return state


def _check_times(values: Json) -> Json:
    for key in values.keys() & {"createTime", "endTime", "scheduleTime"}:
        if not re.fullmatch(r"[\d-]{10}T[\d:]{8}(\.\d+)?Z", values[key]):
            raise ValueError(f"a {key} is not a time")
        datetime.fromisoformat(values[key])
    return values


def append_journal(home: Path, request: Json) -> None:
    journal = folder(home) / "journal.jsonl"
    with suppress(OSError), journal.open("a") as lines:  # A full disk must not keep a node from being deleted.
        lines.write(json.dumps(request) + "\n")
        if lines.tell() > JOURNAL_BYTES:
            journal.replace(journal.with_suffix(".old"))


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
