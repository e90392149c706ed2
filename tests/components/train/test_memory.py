"""A node that runs out of memory."""

import pytest

from support import tpuline_json
from support.runs import JOB, write_job
from tpuline.components.train.memory import FOR_THE_HOST, what_would_fit
from tpuline.job.documents.node import Progress
from tpuline.job.documents.receipt import Receipt
from tpuline.job.documents.record import Record
from tpuline.job.documents.verdict import Verdict
from tpuline.job.problem import Problem
from tpuline.job.schema import Job

GIB = 2**30
USED = "RESOURCE_EXHAUSTED: Ran out of memory in memory space hbm. Used {}G of 15.75G hbm."


def advice(error, state_gib=1, peak=None, batch=256, **found):
    data = {"kind": "table", "source": "a.csv", "target": "y"}
    sections = {"model": {"recipe": "mlp"}, "train": {"batch_size": batch}, "tpu": {"type": "v5litepod-4"}}
    verdict = Verdict(**{"ok": True, "estimated": True, "state_bytes": state_gib * GIB, "hbm_bytes": 14 * GIB} | found)
    return what_would_fit(Job.model_validate({"name": "a", "data": data, **sections}), verdict, error, peak)


def test_the_nodes_own_figure_sets_the_settings_and_stands_beside_the_estimate():
    assert advice(USED.format(33), peak=2 * GIB) == (
        "On each core, the node wanted 33.00 GiB, its peak was 2.00 GiB, the check estimated 14.00 GiB, "
        "v5litepod-4 has 15.75 GiB. By an estimate, it fits with train.accumulate: 4; or train.batch_size: 104; "
        "or tpu.type: v5p-8."
    )


def test_a_node_that_names_no_figure_is_given_less_than_half_the_rows():
    assert "train.batch_size: 112;" in advice("Out of memory.")


def test_a_large_state_is_told_to_shard_unless_it_is_sharded():
    assert "fits with train.shard: weights" in advice(USED.format(18), state_gib=12)
    assert "shard" not in advice(USED.format(18), state_gib=12, shard="weights")


def test_the_checks_own_search_stands_unless_the_node_wanted_more():
    foreseen = {"hbm_bytes": 40 * GIB, "warnings": [Problem(where="", why="", fix="Searched.", too_large=True)]}
    assert advice(USED.format(33), **foreseen).endswith(" Searched.")
    assert "train.batch_size: 40" in advice(USED.format(81), **foreseen)


def test_a_tpus_host_that_ran_out_is_not_given_the_settings_for_its_chips():
    assert advice("The trainer was killed (SIGKILL), most likely because the host ran out of memory.") == FOR_THE_HOST


def test_where_nothing_helps_it_says_so():
    assert advice(USED.format(500), batch=4).endswith("Make the model smaller.")


@pytest.mark.parametrize(
    ("device", "line"), [("TPU", "3.00 GiB on each core at its peak; the check estimated 2.00 GiB"), ("CPU", None)]
)
def test_a_stand_ins_peak_is_not_shown_as_the_tpus(device, line):
    verdict = Verdict(ok=True, estimated=True, hbm_bytes=2 * GIB)
    receipt = Receipt(device=device, peak_bytes=3 * GIB)
    assert Record(run="r", name="a", plan="p", verdict=verdict, receipt=receipt).memory == line


BEYOND_ANY_ADDRESS = """
import keras
from keras import layers, ops

class Pairs(keras.Layer):
    def call(self, x, training=False):
        if training:
            wide = ops.tile(x, [1, 2**10])
            grid = ops.tanh(wide[:, :, None] * wide[:, None, :])
            return ops.mean(ops.reshape(grid @ grid, (x.shape[0], -1, 16)), axis=1)
        return x

def build(spec):
    parts = [layers.Flatten(), layers.Dense(16), Pairs(), layers.Dense(1)]
    model = keras.Sequential([keras.Input(spec.input_shape), *parts])
    model.compile("sgd", "mse")
    return model
"""


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["tensorflow", "jax"])
def test_a_node_that_really_runs_out_is_the_only_one_and_the_error_has_the_settings(tmp_path, engine):
    text = JOB.replace("recipe: simple_rnn", "build: 'model.py:build'")
    job = write_job(tmp_path, job=text, files={"model.py": BEYOND_ANY_ADDRESS})

    run = tpuline_json("run", job, "--set=train.batch_size=131072", f"--set=train.engine={engine}", status=1)

    assert (run["failed_step"], run["attempts"], run["nodes_left"]) == ("train", 1, 0)
    assert run["error"].startswith("Out of memory.")
    assert "By the estimate, it fits with" in run["error"]
    assert "set the batch size to" in run["error"]
    assert (run["estimated"], run["device"]) == (True, "CPU")
    assert run["hbm_bytes"] > 2**47 > run["peak_bytes"] == Progress(**run["nodes"][0]["progress"]).peak_bytes > 2**27
