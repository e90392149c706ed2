"""The real gcloud, pointed at the emulator."""

import json
import os
import subprocess

from support.emulated import ZONE, emulated, order, outcome
from support.stack import program
from tpuline.cloud.clients import ENDPOINT


def test_gcloud_lists_describes_and_deletes_nodes(home, tmp_path):
    def gcloud(*arguments, status=0):
        settings = {
            "CONFIG": str(tmp_path / "gcloud"),
            "API_ENDPOINT_OVERRIDES_TPU": os.environ[ENDPOINT] + "/",
            "AUTH_DISABLE_CREDENTIALS": "true",
            "CORE_PROJECT": "local",
            "CORE_CHECK_GCE_METADATA": "false",
            "CORE_DISABLE_USAGE_REPORTING": "true",
            "COMPONENT_MANAGER_DISABLE_UPDATE_CHECK": "true",
        }
        environment = os.environ | {f"CLOUDSDK_{name}": value for name, value in settings.items()}
        command = [program("gcloud"), "compute", "tpus", "tpu-vm", *arguments, f"--zone={ZONE}", "--quiet"]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done

    with emulated(home) as apis:
        outcome(apis, apis.create(order("first", tier="spot", labels={"tpuline-stack": "local"})))
        outcome(apis, apis.create(order("second", kind="v5litepod-8")))

        rows = [line.split() for line in gcloud("list").stdout.splitlines()[1:]]
        assert [(*row[:3], row[-1]) for row in rows] == [
            ("first", ZONE, "v5litepod-1", "READY"),
            ("second", ZONE, "v5litepod-8", "READY"),
        ]
        node = json.loads(gcloud("describe", "first", "--format=json").stdout)
        assert (node["labels"], node["schedulingConfig"]) == ({"tpuline-stack": "local"}, {"spot": True})

        gcloud("delete", "first")
        assert [node.id for node in apis.listing(ZONE)] == ["second"]
        assert "NOT_FOUND" in gcloud("describe", "first", status=1).stderr
