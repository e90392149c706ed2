"""`pulumi up`, with today's program, on the stack that the release made."""

import json
import shutil

import pytest
from release.public import ask

from support.gcp_provider import kind_of
from support.stack import open_stack
from tpuline.cloud.storage.opening import open_bucket

# Google's provider changes these in place.
IN_PLACE = {
    "projects.IAMCustomRole": {"permissions", "title", "description"},
    "storage.Bucket": {"labels", "lifecycleRules", "forceDestroy"},
    "monitoring.AlertPolicy": {"conditions", "documentation"},
    "billing.Budget": {"allUpdatesRule"},
    "tpu.V2Vm": {"labels", "metadata"},
}
# These hold no state, and are there to follow tpuline's version: the schedule's pipeline, and site.json.
REWRITTEN = {"colab.Schedule": {"createPipelineJobRequest", "desiredState"}, "storage.BucketObject": {"content"}}


def resources(state):
    return {each["urn"]: each for each in state["deployment"]["resources"] if "::pulumi:" not in each["urn"]}


def plain(inputs):
    """Less the wrapping of secrets."""
    wrapped = {key for key, value in inputs.items() if isinstance(value, dict) and "plaintext" in value}
    return {key: json.loads(value["plaintext"]) if key in wrapped else value for key, value in inputs.items()}


def restore(stack, old):
    """Put the old resources in the stand-in cloud."""
    for urn, resource in old.items():
        if resource["custom"]:
            kind, outputs = kind_of(urn), plain(resource["outputs"])
            stack.provider.resources[resource["id"]] = kind, outputs
            if kind == "tpu.V2Vm" or "content" in outputs:
                stack.provider._make(kind, outputs)


@pytest.mark.slow
def test_up_on_the_old_stack_replaces_and_deletes_nothing(stored):
    old = resources(json.loads((stored / "stack/state.json").read_text()))
    then = json.loads((stored / "stack/outputs.json").read_text())["site"]
    with open_stack(stored) as stack:
        shutil.copy(stored / "jobs/nightly.yaml", stack.folder)
        stack.configure(**json.loads((stored / "stack/config.json").read_text()) | {"force_destroy": True})
        stack.pulumi("stack", "import", "--file", stored / "stack/state.json")
        restore(stack, old)
        bucket = open_bucket(then["bucket"])
        bucket.upload_folder(stored / "home/models/table", "models/table")
        models = list(bucket.entries("models"))
        assert "gcp:region us-central1" in stack.pulumi("preview", "--config", "gcp:region=us-west4", fails=True)
        stack.pulumi("config", "set", "gcp:region", "us-central1")
        stack.up()
        assert list(bucket.entries("models")) == models != []
        new = resources(json.loads(stack.pulumi("stack", "export", "--show-secrets")))
        site = json.loads(stack.pulumi("stack", "output", "--json"))["site"]
        [node] = ask("tpu list --stack stack/outputs.json")["nodes"]
        checks = ask("doctor --stack stack/outputs.json")

    for urn, resource in old.items():
        if urn not in new:
            # Older code and plans leave Pulumi's state, and stay in the bucket.
            assert (kind_of(urn), resource.get("retainOnDelete")) == ("storage.BucketObject", True), urn
            assert resource["id"] in stack.provider.resources
        elif resource["custom"]:
            before, after = plain(resource["inputs"]), plain(new[urn]["inputs"])
            changed = {key for key in before | after if before.get(key) != after.get(key)} - {"source"}
            assert changed <= (IN_PLACE | REWRITTEN).get(kind_of(urn), set()), urn

    assert {key: site[key] for key in then if key != "nodes"} == {key: then[key] for key in then if key != "nodes"}
    assert (node["id"], node["declared"]) == (then["nodes"]["lab"]["id"], "lab")
    assert {"check", "problem", "fix"} <= checks["checks"][0].keys()
    assert "ok" in checks
