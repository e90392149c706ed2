"""Runs the pipeline on a cluster of Kubeflow Pipelines 2."""

import io
import json
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from kfp import Client
from kfp_server_api import ApiException
from urllib3.exceptions import HTTPError

from tpuline.cloud.clock import Clock
from tpuline.cloud.rest import is_transient
from tpuline.job import layout
from tpuline.job.documents.deployment import Deployment
from tpuline.job.documents.record import CANCELLED
from tpuline.job.errors import BadInput, TpulineError
from tpuline.job.schedule import Schedule
from tpuline.pipelines.graph import compiled

RUN_PAGE = "/#/runs/details/"
PAGE = 100
ENDED = ("SUCCEEDED", "SKIPPED", "FAILED", "CANCELED")


@dataclass
class KubeflowBackend:
    """A handle is the address of the run's page, so it needs no `host`."""

    deployment: Deployment
    host: str | None = None
    namespace: str | None = None
    """On a multi-user cluster, the profile that owns the runs."""

    def submit(self, parameters: dict[str, str]) -> str:
        with _asking(self._host) as client, self._pipeline(client, parameters) as pipeline:
            run = client.run_pipeline(job_name=parameters.get("run") or "tpuline", **pipeline)
        return f"{self._host}{RUN_PAGE}{run.run_id}"

    def running(self, handle: str) -> bool:
        return self.ending(handle) is None

    def ending(self, handle: str) -> str | None:
        host, _, name = handle.partition(RUN_PAGE)
        with _asking(host) as client:
            try:
                run = _retrying(client.get_run, name)
            except ApiException as error:
                if error.status == 404:
                    return ""
                raise
        if run.state not in ENDED:
            return None
        if run.state == "CANCELED":
            return CANCELLED
        parts = [*((run.run_details and run.run_details.task_details) or []), run]
        lines = [f"{part.display_name}: {part.error.message}" for part in parts if part.error and part.error.message]
        return "\n".join(["Kubeflow Pipelines says:", *lines]) if lines else ""

    def cancel(self, handle: str) -> None:
        host, _, run = handle.partition(RUN_PAGE)
        if self.running(handle):
            with _asking(host) as client:
                _retrying(client.terminate_run, run)

    def schedule(self, job: str, schedule: Schedule, parameters: dict[str, str]) -> str:
        """Make the job's one recurring run, and return the address of its page."""
        name = f"tpuline-{self.deployment.stack}-{layout.slug(job)}"
        parameters = parameters | {"run_page": f"{self._host}{RUN_PAGE}"}
        with _asking(self._host) as client, self._pipeline(client, parameters) as pipeline:
            found = client.list_recurring_runs(page_size=PAGE, **_where(pipeline, display_name=name))
            # A recurring run cannot be edited. The old one goes last, so that a failure leaves the job scheduled.
            made = client.create_recurring_run(
                job_name=name,
                cron_expression=schedule.for_kfp,
                enabled=not schedule.paused,
                max_concurrency=1,
                no_catchup=True,
                **pipeline,
            )
            for old in found.recurring_runs or []:
                client.disable_recurring_run(old.recurring_run_id)
                # Its runs' pods would go with it. So one that is at work stays, until the job is scheduled again.
                of_old = _where(pipeline, recurring_run_id=old.recurring_run_id)
                latest = client.list_runs(page_size=PAGE, sort_by="created_at desc", **of_old).runs or []
                if all(run.state in ENDED for run in latest):
                    client.delete_recurring_run(old.recurring_run_id)
        return f"{self._host}/#/recurringrun/details/{made.recurring_run_id}"

    @property
    def _host(self) -> str:
        host = self.host or os.environ.get("KF_PIPELINES_ENDPOINT")
        if not host:
            raise BadInput("Kubeflow Pipelines needs an address. Give --host, or set KF_PIPELINES_ENDPOINT.")
        return host.rstrip("/")

    @contextmanager
    def _pipeline(self, client: Client, parameters: dict[str, str]) -> Iterator[dict[str, Any]]:
        with tempfile.TemporaryDirectory() as folder:
            (file := Path(folder, "pipeline.yaml")).write_text(json.dumps(compiled(self.deployment)))
            experiment = _retrying(
                client.create_experiment, f"tpuline-{self.deployment.stack}", namespace=self.namespace
            )
            yield {
                "experiment_id": experiment.experiment_id,
                "pipeline_package_path": str(file),
                "params": parameters,
                "pipeline_root": f"{self.deployment.bucket}/{layout.PIPELINE_ROOT}",
                "enable_caching": False,
            }


def _where(pipeline: dict[str, Any], **fields: str) -> dict[str, Any]:
    """Narrows a listing to the pipeline's experiment, and to these values."""
    predicates = [{"key": key, "operation": "EQUALS", "stringValue": value} for key, value in fields.items()]
    return {"experiment_id": pipeline["experiment_id"], "filter": json.dumps({"predicates": predicates})}


def _retrying(call: Callable[..., Any], *arguments: object, **options: object) -> Any:
    """For calls that may be made twice. A run has no id of ours, so its creation is not one."""
    return Clock().retry(
        partial(call, *arguments, **options),
        lambda error: isinstance(error, ApiException) and is_transient(error.status),
    )


class _Client(Client):
    def get_kfp_healthz(self, sleep_duration: int = 0) -> Any:
        """KFP's own logs five tracebacks in 25 seconds, and then hides the server's answer."""
        return _retrying(self._healthz_api.healthz_service_get_healthz)


@cache
def _client(host: str) -> Client:
    with warnings.catch_warnings(action="ignore"):
        return _Client(host, existing_token=os.environ.get("KF_PIPELINES_TOKEN"))


@contextmanager
def _asking(host: str) -> Iterator[Client]:
    try:
        with redirect_stdout(io.StringIO()):  # The client prints links, where --json promises one object.
            yield _client(host)
    except ApiException as error:
        if is_transient(error.status):
            raise TpulineError(f"Kubeflow Pipelines at {host} answers {error.status}. Try again later.") from None
        fix = "Set KF_PIPELINES_TOKEN to a token that it takes." if error.status in (401, 403) else "Check --host."
        if error.status != 401 and "namespace" in str(error.body):
            fix = "A multi-user cluster needs --namespace: give that of your profile."
        raise TpulineError(
            f"Kubeflow Pipelines at {host} answered {error.status} {error.reason}: {error.body!s:.500} {fix}"
        ) from None
    except HTTPError:
        raise TpulineError(
            f"Kubeflow Pipelines does not answer at {host}. Check --host; "
            "`kubectl port-forward -n kubeflow svc/ml-pipeline-ui 8080:80` opens a cluster's at http://localhost:8080."
        ) from None
