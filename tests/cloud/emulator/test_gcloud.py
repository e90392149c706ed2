"""The real gcloud, pointed at the emulator."""

import json
import os
import subprocess
from dataclasses import replace
from functools import partial

import pytest

from support.emulated import ZONE, create, emulated, listed, order
from support.stack import program
from tpuline.cloud.auth import ENDPOINT
from tpuline.cloud.catalog.renting import zones_for
from tpuline.cloud.nodes import new_order
from tpuline.job.tpu import Machine, Tpu

pytestmark = pytest.mark.slow


def run_gcloud(folder, *arguments, status=0):
    settings = {
        "CONFIG": str(folder / "gcloud"),
        "API_ENDPOINT_OVERRIDES_TPU": os.environ[ENDPOINT] + "/",
        "API_ENDPOINT_OVERRIDES_COMPUTE": os.environ[ENDPOINT] + "/compute/v1/",
        "AUTH_DISABLE_CREDENTIALS": "true",
        "CORE_PROJECT": "local",
        "CORE_CHECK_GCE_METADATA": "false",
        "CORE_DISABLE_USAGE_REPORTING": "true",
        "COMPONENT_MANAGER_DISABLE_UPDATE_CHECK": "true",
    }
    environment = os.environ | {f"CLOUDSDK_{name}": value for name, value in settings.items()}
    command = [program("gcloud"), "compute", *arguments, "--quiet"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done


def test_gcloud_lists_describes_and_deletes_nodes(home, tmp_path):
    def gcloud(*arguments, status=0):
        return run_gcloud(tmp_path, "tpus", "tpu-vm", *arguments, f"--zone={ZONE}", status=status)

    with emulated(home) as apis:
        create(apis, order("first", tier="spot", labels={"tpuline-stack": "local"}))
        create(apis, order("second", kind="v5litepod-8"))

        rows = [line.split() for line in gcloud("list").stdout.splitlines()[1:]]
        assert [(*row[:3], row[-1]) for row in rows] == [
            ("first", ZONE, "v5litepod-1", "READY"),
            ("second", ZONE, "v5litepod-8", "READY"),
        ]
        node = json.loads(gcloud("describe", "first", "--format=json").stdout)
        assert (node["labels"], node["schedulingConfig"]) == ({"tpuline-stack": "local"}, {"spot": True})

        gcloud("delete", "first")
        assert [node.ref.id for node in listed(apis, ZONE)] == ["second"]
        assert "NOT_FOUND" in gcloud("describe", "first", status=1).stderr


def test_gcloud_lists_describes_and_deletes_machines(home, tmp_path):
    gcloud = partial(run_gcloud, tmp_path, "instances")
    with emulated(home) as apis:
        names = []
        for tpu in Machine(type="n2-standard-8").rented(), Tpu(type="tpu7x-8", spot=True):
            made = new_order(apis.deployment, tpu, zones_for(tpu)[0], tpu.spot, tpu.type)
            create(apis, replace(made, limit_seconds=3600))
            names.append(made.ref.id)

        rows = [line.split() for line in gcloud("list").stdout.splitlines()[1:]]
        assert [(*row[:3], row[-1]) for row in rows] == [
            (names[0], "us-central1-a", "n2-standard-8", "RUNNING"),
            (names[1], "us-central1-c", "tpu7x-standard-4t", "RUNNING"),
        ]
        found = json.loads(gcloud("describe", names[1], "--zone=us-central1-c", "--format=json").stdout)
        assert found["scheduling"]["provisioningModel"] == "SPOT"

        gcloud("delete", names[1], "--zone=us-central1-c")
        assert run_gcloud(tmp_path, "disks", "list", "--format=value(name)").stdout.split() == names[:1]
