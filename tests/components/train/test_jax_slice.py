"""A JAX job on a slice: the emulator runs a real process for each host, and they talk over loopback."""

import math
import signal
import threading

import numpy as np
import pytest
import tensorflow as tf

from support import tpuline_json
from support.emulated import emulated, train_job
from support.node import until
from support.runs import write_job
from tpuline.cloud.emulator.machines import MACHINE
from tpuline.cloud.processes import marked
from tpuline.job import layout

JOB = {
    "name": "sliced",
    "data": {"kind": "timeseries", "source": "series.csv", "target": "level"},
    "model": {"recipe": "mlp", "options": {"units": [64, 32]}},
    "train": {"shard": "weights", "steps": 300, "batch_size": 16, "checkpoint_steps": 20, "validate_every": 50},
    "tpu": {"type": "v4-16", "spot": True},
}
SERIES = "level\n" + "".join(f"{math.sin(day / 5) + math.sin(day * day) / 9:.4f}\n" for day in range(1000))

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return write_job(tmp_path_factory.mktemp("job"), job=JOB, files={"series.csv": SERIES})


@pytest.fixture(scope="module")
def unbroken(job, tmp_path_factory):
    home = tmp_path_factory.mktemp("unbroken")
    return home, tpuline_json("run", job, TPULINE_HOME=home)


def weights(home, run):
    with np.load(home / layout.weights(run)) as arrays:
        return {name: arrays[name].tobytes() for name in arrays}


def signature(run):
    return tf.saved_model.load(run["model"]["path"]).signatures["serving_default"].structured_input_signature


def test_it_scores_as_the_default_engine_does_and_its_export_takes_the_same_inputs(job, unbroken):
    on_jax = unbroken[1]
    default = tpuline_json("run", job, "--set", "train.shard=", "--set", "tpu.type=v5litepod-1")
    assert (on_jax["engine"], on_jax["replicas"], on_jax["nodes_left"], default["engine"]) == (
        "jax",
        2,
        0,
        "tensorflow",
    )
    assert 0 <= on_jax["input_wait"] < 1
    assert on_jax["metrics"]["rmse"] == pytest.approx(default["metrics"]["rmse"], rel=0.15)
    assert signature(on_jax) == signature(default)


def test_a_killed_host_and_a_preemption_change_no_bit_of_the_weights(job, unbroken, home):
    def kill_the_second_host():
        until(lambda: any((home / layout.CHECKPOINTS).glob("*/*/marker-1.json")))
        for process in marked(MACHINE, home):
            if "tpuline.trainer.worker" in (words := process.cmdline()) and words[-1] == "1":
                process.send_signal(signal.SIGKILL)

    killer = threading.Thread(target=kill_the_second_host)
    killer.start()
    with emulated(home, ["preempt@290"]):
        record = train_job(job, home)
    killer.join()

    assert [rental.outcome for rental in record.receipt.nodes][-1] == "finished"
    assert record.receipt.nodes[0].outcome == "lost"
    assert weights(home, record.run) == weights(unbroken[0], unbroken[1]["run"])
