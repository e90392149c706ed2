"""The emulated cloud's memory: one JSON file under a lock, which any number of commands share."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import FileLock

from tpuline.job.errors import TpulineError

Json = dict[str, Any]

FORMAT = 1
JOURNAL_BYTES = 20 * 2**20


@dataclass
class State:
    resources: dict[str, Json] = field(default_factory=dict)
    """Nodes, queued requests, operations and tasks as the APIs show them, by full name."""
    pending: list[Json] = field(default_factory=list)
    """What each unfinished operation will do, and when."""
    machines: dict[str, Json] = field(default_factory=dict)
    """The processes of each running node."""
    used_tasks: list[str] = field(default_factory=list)
    warden: list[float] | None = None
    format: int = FORMAT

    def of_kind(self, kind: str) -> list[Json]:
        return [resource for name, resource in self.resources.items() if name.split("/")[-2] == kind]


class Refusal(Exception):
    """An API's error reply."""

    def __init__(self, code: int, status: str, message: str) -> None:
        self.code, self.body = code, {"error": {"code": code, "status": status, "message": message}}


def not_found(name: str) -> Refusal:
    return Refusal(404, "NOT_FOUND", f"Resource '{name}' was not found")


def invalid(message: str) -> Refusal:
    return Refusal(400, "INVALID_ARGUMENT", message)


def folder(home: Path) -> Path:
    return home / "emulator"


def state_file(home: Path) -> Path:
    return folder(home) / "state.json"


@contextmanager
def open_state(home: Path) -> Iterator[State]:
    file = state_file(home)
    with FileLock(file.with_suffix(".lock")).acquire(poll_interval=0.005):
        before = file.read_text() if file.exists() else "{}"
        stored = json.loads(before)
        if stored.get("format", FORMAT) > FORMAT:
            raise TpulineError(f"A newer tpuline wrote {file}. Upgrade tpuline.")
        state = State(**stored)
        yield state
        if (after := json.dumps(vars(state))) != before:
            file.with_suffix(".new").write_text(after)
            file.with_suffix(".new").replace(file)


def append_journal(home: Path, request: Json) -> None:
    journal = folder(home) / "journal.jsonl"
    with journal.open("a") as lines:
        lines.write(json.dumps(request) + "\n")
        if lines.tell() > JOURNAL_BYTES:
            journal.replace(journal.with_suffix(".old"))


def read_journal(home: Path) -> list[Json]:
    """Each request's method, path, query, body and bearer token."""
    journal = folder(home) / "journal.jsonl"
    return [json.loads(line) for line in journal.read_text().splitlines()] if journal.exists() else []


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def page(key: str, items: list[Json], query: dict[str, str]) -> Json:
    """The token is the last name given, so that a deletion between two pages hides nothing."""
    size = int(query.get("pageSize") or 0) or 50
    rest = sorted((item for item in items if item["name"] > query.get("pageToken", "")), key=lambda item: item["name"])
    more = {"nextPageToken": rest[size - 1]["name"]} if len(rest) > size else {}
    return {key: rest[:size], **more} if rest else {}
