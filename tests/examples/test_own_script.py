"""A script as TPU tutorials write them, through the whole pipeline."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
import tensorflow as tf

from support import tpuline, tpuline_json
from support.server import predicted, serving
from support.tpu_vm import plain_python, tpu_vm_python
from tpuline.cloud.storage.opening import local_bucket
from tpuline.job.script import Script
from tpuline.trainer.node.host import Host, tpu_variables
from tpuline.trainer.script.variables import script_variables

pytestmark = pytest.mark.slow


def test_a_preempted_script_goes_on_from_its_checkpoint_and_leaves_a_model_version(tmp_path):
    tpuline("init", "own-script", tmp_path / "job")
    result = tpuline_json("run", tmp_path / "job" / "job.yaml", "--fault", "preempt@12")
    assert (result["status"], result["attempts"], result["nodes_left"]) == ("succeeded", 2, 0)
    assert result["metrics"] == json.loads(Path(result["output"], "metrics.json").read_text())
    assert result["metrics"]["accuracy"] > 0.85
    assert (result["model"]["version"], result["model"]["promoted"]) == (1, True)
    assert Path(result["model"]["path"], "saved_model.pb").is_file()

    log = tpuline("logs", result["run"]).stdout
    assert log.count("MirroredStrategy with 1 replica") == 2
    epochs = [int(epoch) for epoch in re.findall(r"epoch (\d+):", log)]
    assert (epochs.count(1), epochs[-1]) == (1, 20)

    flowers = [[5.1, 3.5, 1.4, 0.2], [5.7, 2.8, 4.1, 1.3], [7.7, 3.0, 6.1, 2.3]]
    (tmp_path / "new.jsonl").write_text("\n".join(map(json.dumps, flowers)))
    saved = tf.saved_model.load(result["model"]["path"])
    logits = saved.serve(flowers).numpy()
    assert logits.argmax(axis=1).tolist() == [0, 1, 2]
    with serving(local_bucket(), "own-script") as server:
        assert server.ask(instances=flowers) == pytest.approx(logits)
    answers = predicted("own-script", tmp_path / "new.jsonl")["predictions"]
    assert [answer["prediction"] for answer in answers] == pytest.approx(logits)


def opening_finds(variables, first=""):
    opening = f"""{first}
import tensorflow as tf
resolver = tf.distribute.cluster_resolver.TPUClusterResolver()
tf.config.experimental_connect_to_cluster(resolver)
print(resolver._tpu, repr(resolver.master()))
"""
    return subprocess.check_output(["python", "-c", opening], env=variables, text=True)


def variables_on_a_node(python, folder):
    host = Host("node", 0, ("127.0.0.1",), stand_in=None)
    return os.environ | script_variables(Script(run="true"), host, "attempt", folder, python.parents[1])


def test_the_usual_opening_means_this_hosts_tpu_and_asks_no_api(tmp_path):
    # Only after the import, which would load the library that they name.
    as_on_a_tpu = f"import os, tensorflow; os.environ.update({tpu_variables(tmp_path)})"
    assert opening_finds(variables_on_a_node(plain_python(), tmp_path), as_on_a_tpu) == "local ''\n"


@pytest.mark.libtpu
def test_on_a_node_the_tpu_build_finds_its_library(tmp_path, monkeypatch):
    monkeypatch.delenv("TPU_LIBRARY_PATH", raising=False)  # An earlier import of JAX sets it.
    variables = variables_on_a_node(tpu_vm_python(), tmp_path)
    assert Path(variables["TF_PLUGGABLE_DEVICE_LIBRARY_PATH"]).is_file()
    assert opening_finds(variables) == "local ''\n"
