import json
import os
import time

import pytest

from support import tpuline, tpuline_json
from support.emulated import create, emulated, listed, order, resources
from support.node import until
from tpuline.cloud.emulator.state import open_state
from tpuline.cloud.leasing.deadline import Deadline
from tpuline.cloud.nodes import declared_id, node_labels


def ids(nodes):
    return sorted(node["id"] for node in nodes)


@pytest.mark.slow
def test_a_node_by_hand_can_be_reached_and_deleted_twice(tmp_path, home):
    (tmp_path / "my notes.txt").write_text("hello")
    with emulated(home) as apis:
        (node,) = tpuline_json("tpu", "create", "--hours", "1", "--type", "v5litepod-4")["nodes"]
        assert (node["state"], node["hourly_usd"], len(apis.queue.due_times())) == ("READY", 4.8, 1)

        tpuline("tpu", "scp", tmp_path / "my notes.txt", f"{node['id']}:notes")
        assert tpuline("tpu", "ssh", node["id"], "--", "cat notes; exit 3", status=3).stdout == "hello"
        assert node["id"] in tpuline("tpu", "ssh", node["id"][:-1], status=2).stderr

        assert ids(tpuline_json("tpu", "delete", node["id"])["deleted"]) == [node["id"]]
        assert "holds no node" in tpuline("tpu", "delete", node["id"]).stdout
        assert apis.queue.due_times() == {}


@pytest.mark.slow
def test_sweep_deletes_only_this_stacks_expired_nodes_in_any_zone(home):
    unrecorded = declared_id("local", "mine")
    with emulated(home) as apis:
        (live,) = tpuline_json("tpu", "create", "--hours", "1")["nodes"]
        for each in (
            order("leaked", "europe-west4-b", labels=node_labels("local", run="old")),
            order("request", queued=True, queue_seconds=60, labels=node_labels("local", run="old")),
            order("other-stack", labels=node_labels("other", run="old", expires="1")),
            order("unlabelled"),
            order(unrecorded, labels=node_labels("local", declared="mine")),
        ):
            create(apis, each)

        swept = tpuline_json("tpu", "sweep")
        assert ids(swept["deleted"]) == ["leaked", "request"]
        assert {node["id"]: node["orphaned"] for node in swept["nodes"]} == {live["id"]: False, unrecorded: True}

        tpuline("tpu", "delete", "mine", "other-stack")
        assert {node.ref.id for node in listed(apis)} == {live["id"], "other-stack", "unlabelled"}


def test_sweep_deletes_a_deadline_that_fires_in_vain(home):
    with emulated(home) as apis:
        Deadline(apis, order("gone").ref).move(time.time())
        until(lambda: 0 in apis.queue.due_times().values())
        with open_state(home) as state:  # Or the emulator might give it up first.
            state.of_kind("tasks")[0]["scheduleTime"] = "2999-01-01T00:00:00Z"
        tpuline("tpu", "sweep")
        assert resources(home) == []


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["ssh", "run-1", "--worker", "1", "--", "ls", "-l"], ["ssh", "tl-a", "--command=ls -l", "--worker=1"]),
        (["scp", "run-1:out", "./a:b"], ["scp", "--recurse", "tl-a:out", "./a:b", "--worker=0"]),
    ],
)
def test_on_a_stack_gcloud_is_sent_through_iap(tmp_path, home, arguments, expected):
    gcloud = tmp_path / "gcloud"
    gcloud.write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    gcloud.chmod(0o755)
    with emulated(home) as apis:
        create(apis, order("tl-a", kind="v5litepod-16", labels=node_labels("local", run="run-1")))
        (tmp_path / "stack.json").write_text(json.dumps({"site": apis.deployment.model_dump()}))
        verb, *rest = arguments
        done = tpuline("tpu", verb, "--stack", tmp_path / "stack.json", *rest, PATH=f"{tmp_path}:{os.environ['PATH']}")
    place = ["--project=local", "--zone=us-west4-a", "--tunnel-through-iap"]
    assert done.stdout.splitlines() == ["alpha", "compute", "tpus", "tpu-vm", *expected, *place]


@pytest.mark.slow
def test_a_machine_by_hand_is_listed_reached_through_iap_and_deleted(tmp_path, home):
    gcloud = tmp_path / "gcloud"
    gcloud.write_text('#!/bin/sh\necho "$@"\n')
    gcloud.chmod(0o755)
    with emulated(home) as apis:
        (node,) = tpuline_json("tpu", "create", "--hours", "1", "--type", "g2-standard-4", "--flex")["nodes"]
        assert (node["api"], node["type"], node["flex"], node["state"]) == ("compute", "g2-standard-4", True, "READY")
        (tmp_path / "stack.json").write_text(json.dumps({"site": apis.deployment.model_dump()}))
        path = f"{tmp_path}:{os.environ['PATH']}"
        called = tpuline("tpu", "ssh", node["id"], "--stack", tmp_path / "stack.json", PATH=path).stdout
        assert called == f"compute ssh {node['id']} --project=local --zone=us-central1-a --tunnel-through-iap\n"
        assert ids(tpuline_json("tpu", "delete", node["id"])["deleted"]) == [node["id"]]
        assert resources(home) == []
