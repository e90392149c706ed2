"""Runs the pipeline on Vertex AI. Requests are plain JSON, so that a schedule can store one."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from google.api_core import exceptions
from google.auth.exceptions import GoogleAuthError

from tpuline.cloud.auth import not_signed_in
from tpuline.cloud.nodes import node_labels
from tpuline.cloud.rest import Rest
from tpuline.job import layout
from tpuline.job.documents.deployment import Deployment
from tpuline.job.documents.record import CANCELLED
from tpuline.job.errors import BadInput, TpulineError
from tpuline.job.schema import Job

ENDED = ("PIPELINE_STATE_SUCCEEDED", "PIPELINE_STATE_FAILED", "PIPELINE_STATE_CANCELLED")


def job_request(deployment: Deployment, parameters: dict[str, str], name: str, **labels: str) -> dict[str, Any]:
    """A CreatePipelineJobRequest. The spec goes in as compiled, so each step's caching stays off."""
    from kfp.dsl import PIPELINE_JOB_RESOURCE_NAME_PLACEHOLDER

    from tpuline.pipelines.graph import compiled

    spec = compiled(deployment)
    spec["pipelineInfo"]["name"] = name
    # Not in the graph, since kfp.local fails on this placeholder.
    told = spec["components"]["comp-exit-handler-1"]["dag"]["tasks"]["convert"]["inputs"]["parameters"]
    told["resource"] = {"runtimeValue": {"constant": PIPELINE_JOB_RESOURCE_NAME_PLACEHOLDER}}
    return {
        "parent": f"projects/{deployment.project}/locations/{deployment.region}",
        "pipelineJob": {
            "displayName": parameters.get("run") or name,
            "labels": node_labels(deployment.stack, **labels),
            "serviceAccount": deployment.pipeline_account,
            "pipelineSpec": spec,
            "runtimeConfig": {
                "gcsOutputDirectory": f"{deployment.bucket}/{layout.PIPELINE_ROOT}",
                # Failing fast would start no more tasks, and the release is one.
                "failurePolicy": "PIPELINE_FAILURE_POLICY_FAIL_SLOW",
                "parameterValues": parameters,
            },
        },
    }


def schedule_request(deployment: Deployment, job: Job, plan: str) -> dict[str, Any]:
    """A Schedule: one run at a time, and a run that is missed stays missed. It names no run, so each is new."""
    if not job.schedule:
        raise BadInput(f"Job '{job.name}' has no schedule.")
    label = layout.slug(job.name)
    # A name of its own lets an alert tell these runs from those that someone watches.
    name = f"tpuline-{deployment.stack}-{label}"
    return {
        "displayName": name,
        "cron": job.schedule.for_vertex,
        "allowQueueing": False,
        "maxConcurrentRunCount": "1",  # Limits only how many start together.
        "maxConcurrentActiveRunCount": "1",
        "createPipelineJobRequest": job_request(
            deployment, {"bucket": deployment.bucket, "plan": plan}, name, job=label
        ),
    }


class VertexBackend:
    """A handle is the pipeline job's resource name."""

    def __init__(self, deployment: Deployment) -> None:
        self.deployment, self._rest = deployment, Rest()

    def submit(self, parameters: dict[str, str]) -> str:
        if not self.deployment.bucket.startswith("gs://"):
            raise BadInput(f"Vertex AI cannot reach the folder {self.deployment.bucket}. Give --stack.")
        request = job_request(self.deployment, parameters, f"tpuline-{self.deployment.stack}")
        jobs = f"{request['parent']}/pipelineJobs"
        # With an id of our own, a second try after a lost reply cannot start a second job.
        name = f"run-{layout.slug(parameters['run'], 63)}-{secrets.token_hex(4)}"
        with _explained(), suppress(exceptions.Conflict):
            self._ask(jobs, request["pipelineJob"], pipelineJobId=name)
        return f"{jobs}/{name}"

    def running(self, handle: str) -> bool:
        with _explained(), suppress(exceptions.NotFound):
            return self._ask(handle, fields="state").get("state") not in ENDED
        return False

    def ending(self, handle: str) -> str | None:
        job: dict[str, Any] = {"state": ENDED[0]}
        with _explained(), suppress(exceptions.NotFound):
            job = self._ask(handle, fields="state,error,jobDetail")
        if job.get("state") not in ENDED:
            return None
        if job["state"] == "PIPELINE_STATE_CANCELLED":
            return CANCELLED
        tasks = job.get("jobDetail", {}).get("taskDetails", [])
        groups = {task.get("parentTaskId") for task in tasks}  # A group's error only names its failed tasks.
        errors = [(task.get("taskName"), task.get("error", {})) for task in tasks if task.get("taskId") not in groups]
        lines = [f"{name}: {error['message']}" for name, error in errors if error.get("message")]
        if message := job.get("error", {}).get("message"):
            lines.append(message)
        return "\n".join(["Vertex AI says:", *lines]) if lines else ""

    def cancel(self, handle: str) -> None:
        if self.running(handle):
            with _explained():
                self._ask(f"{handle}:cancel", {})

    def _ask(self, name: str, body: object = None, **query: str) -> dict[str, Any]:
        region = name.split("/")[3]  # The job's own: the stack may have moved since.
        return self._rest.ask(f"{region}-aiplatform", f"v1/{name}", body, **query)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except GoogleAuthError as error:
        raise TpulineError(f"Vertex AI: {not_signed_in(error)}") from None
    except (exceptions.GoogleAPIError, OSError) as error:
        raise TpulineError(f"Vertex AI: {error}\n`tpuline doctor` checks the project's APIs and roles.") from None
