"""Runs the pipeline on Vertex AI. Requests are plain JSON, so that a schedule can store one."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from google.api_core import exceptions
from google.auth.exceptions import GoogleAuthError

from tpuline.cloud.gcs import SIGN_IN
from tpuline.cloud.lease import node_labels
from tpuline.cloud.rest import Rest
from tpuline.job import layout
from tpuline.job.errors import BadInput, TpulineError
from tpuline.job.schema import Job
from tpuline.job.site import Site

ENDED = ("PIPELINE_STATE_SUCCEEDED", "PIPELINE_STATE_FAILED", "PIPELINE_STATE_CANCELLED")


def job_request(site: Site, parameters: dict[str, str], name: str, **labels: str) -> dict[str, Any]:
    """A CreatePipelineJobRequest. The spec goes in as compiled, so each step's caching stays off."""
    from tpuline.pipelines.graph import compiled

    spec = compiled()
    spec["pipelineInfo"]["name"] = name
    return {
        "parent": f"projects/{site.project}/locations/{site.region}",
        "pipelineJob": {
            "displayName": parameters.get("run") or name,
            "labels": node_labels(site.stack, **labels),
            "serviceAccount": site.pipeline_account,
            "pipelineSpec": spec,
            "runtimeConfig": {
                "gcsOutputDirectory": f"{site.bucket}/{layout.PIPELINE_ROOT}",
                # Failing fast would start no more tasks, and the release is one.
                "failurePolicy": "PIPELINE_FAILURE_POLICY_FAIL_SLOW",
                "parameterValues": parameters,
            },
        },
    }


def schedule_request(site: Site, job: Job, plan: str) -> dict[str, Any]:
    """A Schedule: one run at a time, and a run that is missed stays missed. It names no run, so each is new."""
    if not job.schedule:
        raise BadInput(f"Job '{job.name}' has no schedule.")
    label = layout.slug(job.name)
    # A name of its own lets an alert tell these runs from those that someone watches.
    name = f"tpuline-{site.stack}-{label}"
    return {
        "displayName": name,
        "cron": job.schedule.for_vertex,
        "allowQueueing": False,
        "maxConcurrentRunCount": "1",  # Limits only how many start together.
        "maxConcurrentActiveRunCount": "1",
        "createPipelineJobRequest": job_request(site, {"bucket": site.bucket, "plan": plan}, name, job=label),
    }


class VertexBackend:
    """A handle is the pipeline job's resource name."""

    def __init__(self, site: Site) -> None:
        self.site, self._rest = site, Rest()

    def submit(self, parameters: dict[str, str]) -> str:
        if not self.site.bucket.startswith("gs://"):
            raise BadInput(f"Vertex AI cannot reach the folder {self.site.bucket}. Give --stack.")
        request = job_request(self.site, parameters, f"tpuline-{self.site.stack}")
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

    def cancel(self, handle: str) -> None:
        if self.running(handle):
            with _explained():
                self._ask(f"{handle}:cancel", {})

    def _ask(self, name: str, body: object = None, **query: str) -> dict[str, Any]:
        return self._rest.ask(f"{self.site.region}-aiplatform", f"v1/{name}", body, **query)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except GoogleAuthError as error:
        raise TpulineError(f"Vertex AI needs credentials ({error}). {SIGN_IN}") from None
    except (exceptions.GoogleAPIError, OSError) as error:
        raise TpulineError(f"Vertex AI: {error}\n`tpuline doctor` checks the project's APIs and roles.") from None
