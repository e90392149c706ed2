"""Runs the pipeline on Vertex AI. Requests are plain JSON, so that a schedule can store one."""

import json
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

from google.api_core import exceptions
from google.api_core.retry import Retry
from google.auth.exceptions import GoogleAuthError

from tpuline.cloud.clients import _connection as connection
from tpuline.cloud.gcs import SIGN_IN
from tpuline.cloud.lease import node_labels
from tpuline.job import layout
from tpuline.job.errors import BadInput, TpulineError
from tpuline.job.schema import Job
from tpuline.job.site import Site

PATIENT: dict[str, Any] = {"timeout": 60, "retry": Retry(timeout=120)}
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
        self.site = site

    def submit(self, parameters: dict[str, str]) -> str:
        from google.cloud.aiplatform_v1 import CreatePipelineJobRequest

        if not self.site.bucket.startswith("gs://"):
            raise BadInput(f"Vertex AI cannot reach the folder {self.site.bucket}. Give --stack.")
        request = job_request(self.site, parameters, f"tpuline-{self.site.stack}")
        # With an id of our own, a second try after a lost reply cannot start a second job.
        request["pipelineJobId"] = name = f"run-{layout.slug(parameters.get('run', ''), 63)}-{secrets.token_hex(4)}"
        with self._asking(), suppress(exceptions.Conflict):
            self._client.create_pipeline_job(CreatePipelineJobRequest.from_json(json.dumps(request)), **PATIENT)
        return f"{request['parent']}/pipelineJobs/{name}"

    def running(self, handle: str) -> bool:
        with self._asking(), suppress(exceptions.NotFound):
            return getattr(self._client.get_pipeline_job(name=handle, **PATIENT).state, "name", "") not in ENDED
        return False

    def cancel(self, handle: str) -> None:
        if self.running(handle):
            with self._asking():
                self._client.cancel_pipeline_job(name=handle, **PATIENT)

    @cached_property
    def _client(self) -> Any:
        from google.cloud.aiplatform_v1 import PipelineServiceClient

        regional = {"client_options": {"api_endpoint": f"{self.site.region}-aiplatform.googleapis.com"}}
        return PipelineServiceClient(**regional | connection("user"))

    @contextmanager
    def _asking(self) -> Iterator[None]:
        try:
            yield
        except GoogleAuthError as error:
            raise TpulineError(f"Vertex AI needs credentials ({error}). {SIGN_IN}") from None
        except (exceptions.GoogleAPIError, OSError) as error:
            raise TpulineError(f"Vertex AI: {error}\n`tpuline doctor` checks the project's APIs and roles.") from None
