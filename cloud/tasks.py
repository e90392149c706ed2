"""The stack's Cloud Tasks queue."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tpuline.cloud.auth import SCOPE
from tpuline.cloud.calls import ONCE, api_call, connection, translated
from tpuline.cloud.clock import moment
from tpuline.cloud.nodes import Asleep, Missing
from tpuline.job.documents.deployment import Deployment

if TYPE_CHECKING:
    from google.cloud import tasks_v2


class TaskQueue:
    """Each call is one try, and raises ApiError."""

    def __init__(self, deployment: Deployment) -> None:
        self.deployment, self.name = deployment, deployment.queue

    @cached_property
    def _client(self) -> "tasks_v2.CloudTasksClient":
        from google.cloud import tasks_v2

        return tasks_v2.CloudTasksClient(**connection(self.deployment.pipeline_account))

    @api_call
    def add(self, task: str, due: float, method: str, url: str, retry_seconds: int | None) -> None:
        """Have Google send a request at a given time. By default it retries as the queue says."""
        body: dict[str, Any] = {
            "name": f"{self.name}/tasks/{task}",
            "schedule_time": moment(due),
            "http_request": {
                "http_method": method,
                "url": url,
                "oauth_token": {"service_account_email": self.deployment.deadline_account, "scope": SCOPE},
            },
        }
        if retry_seconds:
            body["retry_config"] = {
                "max_attempts": 3,
                "max_retry_duration": timedelta(seconds=retry_seconds),
                "min_backoff": timedelta(seconds=5),
                "max_backoff": timedelta(seconds=20),
            }
        with self._found():
            self._client.create_task({"parent": self.name, "task": body}, **ONCE)

    @api_call
    def delete(self, task: str) -> None:
        with suppress(Missing), translated():
            self._client.delete_task(name=f"{self.name}/tasks/{task}", **ONCE)

    @api_call
    def due_times(self) -> dict[str, float]:
        """When each task that has not yet fired is due; 0 for one that is being retried."""
        if not self.name:  # The stack is known by its label alone.
            return {}
        with self._found():
            listed = list(self._client.list_tasks({"parent": self.name}, **ONCE))
        return {
            task.name.rpartition("/")[2]: 0 if task.dispatch_count else task.schedule_time.timestamp()
            for task in listed
        }

    @contextmanager
    def _found(self) -> Iterator[None]:
        try:
            with translated():
                yield
        except Missing as error:
            raise Asleep(
                f"Cloud Tasks does not find {self.name}. If it was deleted, run `pulumi up --refresh`; "
                "meanwhile `tpuline tpu delete --stack STACK --project PROJECT` needs no queue."
            ) from error
