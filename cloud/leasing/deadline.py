"""A node's deadline. Google holds it, as a Cloud Tasks task that deletes or stops the node."""

import secrets
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from tpuline.cloud.clock import Clock
from tpuline.cloud.log import log
from tpuline.cloud.nodes import Asleep, NodeRef
from tpuline.job.base import digest
from tpuline.job.documents.deployment import Deployment

if TYPE_CHECKING:
    from tpuline.cloud.clients import Apis

WAKING = 600
"""Seconds for a queue to wake. Google speaks of a few minutes."""
STILL_ASLEEP = f"Waiting up to {WAKING // 60} minutes for the deadline queue, which sleeps after 30 idle days."

Result = TypeVar("Result")


class Deadline:
    def __init__(self, apis: "Apis", ref: NodeRef, stop: bool = False, retry_seconds: int | None = None) -> None:
        self.queue, self.retry_seconds, self._prefix = apis.queue, retry_seconds, _prefix(ref)
        provider = apis.provider(ref.provider)
        self._request = ("POST", provider.stop_url(ref)) if stop else ("DELETE", provider.deletion_url(ref))
        self.due = 0.0
        """When the newest task that surely exists fires."""
        self._tasks: list[str] = []

    def move(self, due: float) -> None:
        """Make the later task before deleting the earlier ones, so that there is always one."""
        # Named before the call: after a lost reply, a task of unknown name would delete a healthy node.
        self._tasks.append(self._prefix + secrets.token_hex(8))
        try:
            self.queue.add(self._tasks[-1], due, *self._request, self.retry_seconds)
        except Asleep:
            self._tasks.pop()  # It was surely not made.
            raise
        self.due = due
        self.cancel(but=1)

    def adopt(self) -> None:
        """Take over the tasks that others made for this node."""
        self._tasks = [task for task in self.queue.due_times() if task.startswith(self._prefix)]

    def cancel(self, but: int = 0) -> None:
        while len(self._tasks) > but:
            self.queue.delete(self._tasks[0])
            del self._tasks[0]


def due_time(ref: NodeRef, tasks: dict[str, float]) -> float | None:
    """The latest deadline that a node has, among a queue's tasks."""
    prefix = _prefix(ref)
    return max((due for task, due in tasks.items() if due and task.startswith(prefix)), default=None)


def unrelated(tasks: Iterable[str], refs: Iterable[NodeRef]) -> list[str]:
    """The tasks that are for none of these nodes."""
    prefixes = tuple(map(_prefix, refs))
    return [task for task in tasks if not task.startswith(prefixes)]


def once_awake(clock: Clock, call: Callable[[], Result]) -> Result:
    with suppress(Asleep):
        return call()
    log.warning(STILL_ASLEEP)
    return clock.retry(call, lambda error: isinstance(error, Asleep), WAKING)


def wake_queue(deployment: Deployment) -> None:
    """Any call begins to wake a queue. This one needs no client library, and its answer does not matter."""
    if deployment.project == "local":
        return
    from google.api_core.exceptions import GoogleAPIError
    from google.auth.exceptions import GoogleAuthError

    from tpuline.cloud.rest import Rest

    rest = Rest(patience=0, account=deployment.pipeline_account, timeout=5)
    with suppress(GoogleAPIError, GoogleAuthError, OSError):
        rest.ask("cloudtasks", f"v2/{deployment.queue}/tasks", pageSize=1)


def _prefix(ref: NodeRef) -> str:
    # Cloud Tasks is slow on sequential names.
    return digest(f"{ref.zone}/{ref.id}") + "-"
