"""A job's schedule on Vertex AI, and the alert for a scheduled run that fails."""

import json
from collections.abc import Sequence
from typing import Any

import pulumi
import pulumi_gcp as gcp
from pydantic.alias_generators import to_snake

from tpuline.infra.component import Component
from tpuline.infra.storage import pin
from tpuline.job import layout
from tpuline.job.documents.deployment import Deployment
from tpuline.job.schedule import failure_mark
from tpuline.pipelines.plan import Draft
from tpuline.pipelines.vertex import schedule_request


class Schedule(Component):
    """The draft is a hosted one, whose objects are in the bucket. `channels` are Cloud Monitoring's."""

    def __init__(
        self,
        name: str,
        deployment: Deployment,
        draft: Draft,
        channels: Sequence[pulumi.Input[str]] = (),
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__(name, opts)
        job = draft.plan.job
        request = schedule_request(deployment, job, draft.digest)
        assert job.schedule
        pulumi.log.info(f"Job '{job.name}' runs {job.schedule.describe()}.", self)
        for note in draft.notes:
            pulumi.log.info(f"Job '{job.name}': {note}", self)
        if draft.files:
            pulumi.log.warn(
                f"Job '{job.name}' has local data, so its runs see new data only after the next `pulumi up`. "
                "To pick up new data automatically, name a gs:// or https:// address in data.source.",
                self,
            )
        pin(name, deployment.bucket_name, layout.pins(request["displayName"]), draft.digest, self.child())
        pipeline = request["createPipelineJobRequest"]["pipelineJob"]
        # The provider files Vertex AI's schedules under Colab.
        self.schedule = gcp.colab.Schedule(
            name,
            project=deployment.project,
            location=deployment.region,
            desired_state="PAUSED" if job.schedule.paused else "ACTIVE",
            **_arguments(request),
            # Never two at once. The provider would patch the pipeline job in, which Vertex AI is not known to take.
            opts=self.child(delete_before_replace=True, replace_on_changes=["createPipelineJobRequest"]),
        )
        failed = _failures(deployment, job.name, pipeline["pipelineSpec"]["pipelineInfo"]["name"])
        self.alert = gcp.monitoring.AlertPolicy(
            name,
            project=deployment.project,
            display_name=f"{request['displayName']} failed",
            user_labels=pipeline["labels"],
            combiner="OR",
            conditions=[{"display_name": "A run failed", "condition_matched_log": {"filter": failed}}],
            alert_strategy={"notification_rate_limit": {"period": "300s"}},  # A log alert must have one.
            notification_channels=list(channels),
            documentation={
                "content": "`tpuline runs --stack STACK` names the run, and `tpuline logs RUN --stack STACK` says why.",
                "mime_type": "text/markdown",
            },
            opts=self.child(),
        )
        self.register_outputs({})


def _arguments(request: Any) -> Any:
    """Vertex AI's JSON as the provider takes it: names in snake case, and the spec as text."""
    if isinstance(request, list):
        return list(map(_arguments, request))
    if not isinstance(request, dict):
        return request
    return {
        key if key.islower() else to_snake(key): go_json(value) if key == "pipelineSpec" else _arguments(value)
        for key, value in request.items()
    }


def go_json(value: object) -> str:
    """The provider reads a spec back through Go's encoder and compares the texts, so any other form is a change."""
    plain = json.loads(json.dumps(value), parse_float=lambda text: int(text[:-2]) if text[-2:] == ".0" else float(text))
    text = json.dumps(plain, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return text.translate({code: f"\\u{code:04x}" for code in map(ord, "<>&\u2028\u2029")})


def _failures(deployment: Deployment, job: str, pipeline: str) -> str:
    """A log filter. Vertex AI knows of a step that never started; only the run knows of a node that it left."""
    events = f"projects/{deployment.project}/logs/aiplatform.googleapis.com%2Fpipeline_job_events"
    mark = failure_mark(deployment.bucket, job)
    return (
        f'(logName="{events}" AND jsonPayload.pipelineName="{pipeline}" AND jsonPayload.state="PIPELINE_STATE_FAILED")'
        f' OR textPayload:"{mark}" OR jsonPayload.message:"{mark}"'
    )
