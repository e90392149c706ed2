"""With real processes: however a run is disturbed, it ends with the weights of one that was not."""

import math
import os
import signal
import subprocess

import numpy as np
import psutil
import pytest

from support import TPULINE, tpuline_json
from support.emulated import emulated, listed, train_job
from support.journal import read_journal
from support.node import until
from support.runs import write_job
from tpuline.client.runs.lookup import find_record
from tpuline.cloud.emulator.machines import MACHINE
from tpuline.cloud.emulator.state import open_state
from tpuline.cloud.processes import marked
from tpuline.cloud.storage.folder import FolderBucket
from tpuline.job import layout
from tpuline.job.documents.node import Heartbeat

MODEL = """
import keras

def build(spec):
    layers = [keras.layers.Flatten(), keras.layers.Dense(16, "relu"), keras.layers.Dropout(0.3), keras.layers.Dense(1)]
    model = keras.Sequential([keras.Input(spec.input_shape), *layers])
    model.compile(optimizer="adam", loss="mse")
    return model
"""
SERIES = "level\n" + "".join(f"{math.sin(day / 5) + math.sin(day * day) / 9:.4f}\n" for day in range(400))
STEPS = 100


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return write_job(
        tmp_path_factory.mktemp("job"),
        job={
            "name": "test",
            "data": {"kind": "timeseries", "source": "series.csv", "target": "level", "window": 8},
            "model": {"build": "model.py:build"},
            "train": {"steps": STEPS, "batch_size": 16, "checkpoint_steps": 15, "validate_every": STEPS},
            "tpu": {"spot": True},
        },
        files={"model.py": MODEL, "series.csv": SERIES},
    )


def weights(home, run):
    with np.load(home / layout.weights(run)) as arrays:
        return [arrays[name].tobytes() for name in arrays]


@pytest.fixture(scope="module")
def undisturbed(job, tmp_path_factory):
    home = tmp_path_factory.mktemp("undisturbed")
    with emulated(home):
        record = train_job(job, home)
    assert (record.failure, record.receipt.attempts, record.receipt.steps) == (None, 1, STEPS)
    return weights(home, record.run)


@pytest.mark.slow
def test_three_preemptions_change_no_bit_of_the_weights(job, undisturbed, home):
    with emulated(home, ["preempt@20", "preempt@50", "preempt@89"]) as apis:
        record = train_job(job, home)
        assert (listed(apis), apis.queue.due_times(), marked(MACHINE, home)) == ([], {}, [])

    assert [rental.outcome for rental in record.receipt.nodes] == ["preempted"] * 3 + ["finished"]
    assert record.receipt.resumed_from == [15, 45, 75]
    assert weights(home, record.run) == undisturbed


@pytest.mark.slow
def test_after_kill_9_of_the_pipeline_the_deadline_deletes_the_node_and_resume_finishes(job, undisturbed, home):
    bucket = FolderBucket(home)
    # The hang holds training in its middle, however fast the machine is.
    command = [TPULINE, "run", job, "--fault", "hang@40", "--set", "tpu.lease_seconds=20"]
    with subprocess.Popen(command, start_new_session=True, stderr=subprocess.DEVNULL) as pipeline:

        def in_mid_training():
            assert pipeline.poll() is None
            beats = (bucket.find(layout.heartbeat(node, 0), Heartbeat) for node in bucket.folders(layout.NODES))
            return any(beat and beat.progress.step == 40 for beat in beats)

        try:
            until(in_mid_training)
        finally:
            family = psutil.Process(pipeline.pid).children(recursive=True)
            os.killpg(pipeline.pid, signal.SIGKILL)
    until(lambda: not any(member.is_running() and member.status() != psutil.STATUS_ZOMBIE for member in family))
    with open_state(home) as state:
        assert [node["state"] for node in state.of_kind("nodes")] == ["READY"]

    until(lambda: not marked(MACHINE, home))
    assert tpuline_json("tpu", "list")["nodes"] == []
    deletes = [call for call in read_journal(home) if call["method"] == "DELETE" and "/nodes/" in call["path"]]
    assert {call["token"] for call in deletes} == {"deadline@local.invalid"}

    run = find_record(bucket, None).run
    result = tpuline_json("run", "--resume", run, "--set", "tpu.lease_seconds=240")
    assert (result["status"], result["resumed_from"], result["nodes_left"]) == ("succeeded", [30], 0)
    assert [node["outcome"] for node in result["nodes"]] == ["abandoned", "finished"]
    assert weights(home, run) == undisturbed
