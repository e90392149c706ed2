"""A job with `serve`, under the real engine. The service's own command then runs, on a bare Python."""

import json
import os
import subprocess
import sys

import pytest

from support.iam import Use, read_grants, storage_uses, uncovered
from support.replay import acting_as
from support.runs import write_job
from support.server import publish, serving_apart
from support.serving import from_rows
from support.stack import open_stack
from tpuline.cloud.storage.opening import open_bucket
from tpuline.job import layout

CALLER = "group:shop@example.com"
JOB = {"name": "Prices $(HOME)", "script": {"run": "true"}, "serve": {"max_instances": 5, "callers": [CALLER]}}


@pytest.mark.slow
def test_an_endpoint_is_private_scales_to_zero_and_runs_the_server_on_its_own_model_alone(tmp_path):
    with open_stack(tmp_path) as stack:
        write_job(stack.folder / "job", job=JOB)
        write_job(stack.folder / "other", job={"name": "other", "script": {"run": "true"}})
        stack.configure(jobs=["job/job.yaml", "other/job.yaml"])
        stack.up()
        outputs = json.loads(stack.pulumi("stack", "output", "--json"))
        [service], [caller] = map(stack.provider.of_kind, ("cloudrunv2.Service", "cloudrunv2.ServiceIamMember"))
        template, slug = service["template"], layout.slug(JOB["name"])
        [container], account = template["containers"], template["serviceAccount"]
        assert outputs["endpoints"] == {JOB["name"]: f"{service['uri']}/v1/models/{slug}"}
        assert (caller["member"], caller["role"], service["invokerIamDisabled"]) == (CALLER, "roles/run.invoker", False)
        assert template["scaling"] == {"minInstanceCount": 0, "maxInstanceCount": 5}
        assert container["resources"]["cpuIdle"] and "$(" not in json.dumps(container)
        assert "run.googleapis.com" in [each["service"] for each in stack.provider.of_kind("projects.Service")]

        subprocess.run([sys.executable, "-m", "venv", bare := tmp_path / "bare"], check=True)
        variables = {"PATH": f"{bare / 'bin'}:{os.defpath}", "PYTHONPATH": "", "TMPDIR": str(bare)}
        variables |= acting_as(account) | {each["name"]: each["value"] for each in container["envs"]}
        arguments = [word.replace("0.0.0.0", "127.0.0.1") for word in container["args"]]
        with serving_apart(*arguments, command=container["commands"], env=os.environ | variables, cwd=bare) as (
            client,
            _,
        ):
            assert client.post({"instances": [1]}).status_code == 503
            table = from_rows(tmp_path, "table", {"x": range(30), "y": [n * 2.5 for n in range(30)]}, target="y")
            publish(bucket := open_bucket(outputs["site"]["bucket"]), JOB["name"], table.export(table.model()))
            client.await_versions({1: "AVAILABLE"})
            assert len(client.ask(instances=[1, None])) == 2

        grants = read_grants(stack.provider)
        used = {use for use in storage_uses(stack.storage.journal) if use.account == account}
        assert len(used) > 5 and uncovered(used, grants) == set()
        whole = f"projects/_/buckets/{bucket.url.removeprefix('gs://')}"
        others = layout.registry("other"), layout.registry(f"{slug}-2"), layout.DEPLOYMENT, layout.plan("a")
        forbidden = {Use(account, "storage.objects.get", f"{whole}/objects/{key}") for key in others}
        forbidden |= {Use(account, "storage.objects.list", whole)}
        forbidden |= {Use(account, "storage.objects.create", f"{whole}/objects/{layout.registry(slug)}")}
        assert uncovered(forbidden, grants) == forbidden
