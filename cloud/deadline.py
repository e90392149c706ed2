"""A node's deadline, which Google holds: a Cloud Tasks task that deletes or stops the node."""

import secrets
from typing import TYPE_CHECKING

from tpuline.cloud.nodes import id_of, zone_of
from tpuline.job.base import digest

if TYPE_CHECKING:
    from tpuline.cloud.clients import Apis


class Deadline:
    def __init__(self, apis: "Apis", name: str, stop: bool = False, retry_seconds: int | None = None) -> None:
        self.apis, self.name, self.stop, self.retry_seconds = apis, name, stop, retry_seconds
        self.due = 0.0
        """When the newest task that surely exists fires."""
        self._tasks: list[str] = []

    def move(self, due: float) -> None:
        """Make the later task before deleting the earlier ones, so that there is always one."""
        # Named before the call: after a lost reply, a task of unknown name would delete a healthy node.
        self._tasks.append(_prefix(self.name) + secrets.token_hex(8))
        self.apis.create_task(self._tasks[-1], due, self.name, self.stop, self.retry_seconds)
        self.due = due
        self.cancel(but=1)

    def adopt(self) -> None:
        """Take over the tasks that others made for this node."""
        self._tasks = [task for task in self.apis.tasks() if task.startswith(_prefix(self.name))]

    def cancel(self, but: int = 0) -> None:
        while len(self._tasks) > but:
            self.apis.delete_task(self._tasks[0])
            del self._tasks[0]


def due_time(name: str, tasks: dict[str, float]) -> float | None:
    """The latest deadline that a node has, among a queue's tasks."""
    prefix = _prefix(name)
    return max((due for task, due in tasks.items() if due and task.startswith(prefix)), default=None)


def _prefix(name: str) -> str:
    # Cloud Tasks is slow on sequential names. The project is left out, as the API may give its number.
    return digest(f"{zone_of(name)}/{id_of(name)}") + "-"
