"""Plays the part of a pipeline service: runs a stored request through kfp.local."""

import json
import subprocess
import sys

from tpuline.pipelines.vertex import schedule_request

DRIVER = "import json, sys; from tpuline.pipelines.local import run_spec; run_spec(*json.load(sys.stdin))"


def start(spec, parameters):
    """A process that runs the pipeline, against whatever APIs and bucket the environment names."""
    driver = subprocess.Popen([sys.executable, "-P", "-c", DRIVER], stdin=subprocess.PIPE, text=True)
    with driver.stdin:
        json.dump([spec, parameters], driver.stdin)
    return driver


def start_job(job):
    """`job` is a Vertex AI PipelineJob, as JSON."""
    return start(job["pipelineSpec"], job["runtimeConfig"]["parameterValues"])


def stored_request(site, draft):
    """What the schedule of a draft's job stores."""
    return schedule_request(site, draft.plan.job, draft.digest)["createPipelineJobRequest"]


def replay(request):
    """One firing of a schedule, to its end. Serve the emulator meanwhile."""
    assert start_job(request["pipelineJob"]).wait() == 0
