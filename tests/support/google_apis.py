"""Stand-ins for Vertex AI and for the APIs that describe a project, in front of the TPU emulator."""

import os
import re
import uuid
from contextlib import contextmanager
from dataclasses import dataclass, field
from unittest.mock import patch

import requests

from support import replay
from support.loopback import serve_json
from tpuline.cloud.emulator.local import serve
from tpuline.cloud.emulator.processes import kill_marked
from tpuline.cloud.emulator.state import folder


def refusal(status, message):
    return status, {"error": {"code": status, "message": message}}


@dataclass
class Google:
    emulator: str
    execute: bool = True
    """Really run each pipeline job, through kfp.local. However it ends, the job then reads as a success."""
    journal: list = field(default_factory=list)
    """The requests that do not go on to the emulator, in the form of its journal."""
    jobs: dict = field(default_factory=dict)
    schedules: dict = field(default_factory=dict)
    drivers: dict = field(default_factory=dict)
    lose_replies: int = 0
    disabled: set = field(default_factory=set)
    withheld: set = field(default_factory=set)
    """Permissions that the caller lacks."""
    bindings: dict = field(default_factory=dict)
    """IAM bindings, by the name of a project or a bucket."""
    queue_state: str = "RUNNING"

    def answer(self, method, path, query, body, token):
        if re.match("/v2/.*/(nodes|queuedResources|operations|tasks|acceleratorTypes|runtimeVersions)", path):
            headers = {"Authorization": f"Bearer {token}"}
            url = self.emulator + path
            reply = requests.request(method, url, params=query, json=body, headers=headers, timeout=60)
            return reply.status_code, reply.json()
        self.journal.append({"method": method, "path": path, "query": query, "body": body, "token": token})
        if re.search("/(pipelineJobs|schedules)", path):
            return self._vertex(method, path.removeprefix("/v1/"), query, body)
        if path.endswith("services:batchGet"):
            states = {
                name: "DISABLED" if name.split("/")[-1] in self.disabled else "ENABLED" for name in query["names"]
            }
            return 200, {"services": [{"name": name, "state": state} for name, state in states.items()]}
        if path.endswith(":testIamPermissions"):
            held = [permission for permission in body["permissions"] if permission not in self.withheld]
            return 200, {"permissions": held} if held else {}
        if policy := re.search(r"([^/]+)(:getIamPolicy|/iam)$", path):
            if "getIamPolicy" in self.withheld:
                return refusal(403, "The caller does not have permission")
            return 200, {"bindings": self.bindings.get(policy[1], [])}
        if re.search("/queues/[^/]+$", path):
            return 200, {"state": self.queue_state}
        return refusal(404, f"{path} was not found.")

    def _vertex(self, method, name, query, body):
        if name.endswith("/schedules"):
            name = f"{name}/{uuid.uuid4().int}"
            self.schedules[name] = body
            return 200, body | {"name": name}
        if name in self.schedules and method == "DELETE":
            return 200, self.schedules.pop(name) and {}
        if name.endswith("/pipelineJobs"):
            return self._create(f"{name}/{query['pipelineJobId'][0]}", body)
        name, _, verb = name.partition(":")
        if name not in self.jobs:
            return refusal(404, f"{name} was not found.")
        if verb == "cancel":
            self.jobs[name]["state"] = "PIPELINE_STATE_CANCELLED"
            if name in self.drivers:
                replay.kill(self.drivers.pop(name))
            return 200, {}
        if name in self.drivers and self.drivers[name].poll() is not None:
            self.jobs[name]["state"] = "PIPELINE_STATE_SUCCEEDED"
        return 200, {"name": name, "state": self.jobs[name]["state"]}

    def _create(self, name, job):
        if "aiplatform.pipelineJobs.create" in self.withheld:
            return refusal(403, "Permission 'aiplatform.pipelineJobs.create' denied.")
        if name in self.jobs:
            return refusal(409, f"{name} already exists.")
        self.jobs[name] = job | {"name": name, "state": "PIPELINE_STATE_RUNNING"}
        if self.execute:
            self.drivers[name] = replay.start_job(job)
        if self.lose_replies:
            self.lose_replies -= 1
            return refusal(503, "The service is unavailable.")
        return 200, self.jobs[name]


@contextmanager
def serve_google(home):
    with serve(home) as emulator:
        google = Google(emulator)
        with serve_json(google.answer) as endpoint, patch.dict(os.environ, TPULINE_API_ENDPOINT=endpoint):
            try:
                yield google
            finally:
                for driver in google.drivers.values():
                    replay.kill(driver)
                kill_marked(folder(home))
