"""The worker as the agent starts it."""

import os
import signal
import subprocess
import sys

import pytest
import tensorflow as tf
from google.api_core.exceptions import ServiceUnavailable
from google.protobuf.message import DecodeError

from support.node import until
from support.tpu_vm import plain_python, tpu_vm_python, tpu_vm_variables
from support.training import numbers
from tpuline.job import layout
from tpuline.job.documents.node import Assignment, Progress
from tpuline.job.errors import BadInput
from tpuline.trainer.engine import NodeFault
from tpuline.trainer.faults import diagnose


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return numbers(tmp_path_factory.mktemp("table"))


def start(table, folder, *options, python=sys.executable, env=os.environ):
    table.bucket.save(layout.plan("plan"), table.plan({"recipe": "mlp", "options": {"units": [4]}}, steps=10**8))
    assignment = Assignment(id="a", run=folder.name, plan="plan", dataset=table.manifest.digest)
    (folder / "assignment.json").write_text(assignment.model_dump_json())
    (folder / "progress.json").write_text("{}")
    command = [python, "-P", "-m", "tpuline.trainer.worker", "--bucket", table.bucket.url, "--work", folder]
    command += ["--assignment", folder / "assignment.json", "--progress", folder / "progress.json", *options]
    return subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True)


def progress(folder):
    return Progress.model_validate_json((folder / "progress.json").read_bytes())


@pytest.mark.parametrize(
    ("python", "packages"),
    [
        pytest.param(plain_python, ["tensorflow", "keras"], marks=pytest.mark.slow, id="plain"),
        pytest.param(tpu_vm_python, ["tensorflow-tpu", "libtpu", "keras"], marks=pytest.mark.libtpu, id="tpu"),
    ],
)
def test_with_the_nodes_pins_it_trains_logs_and_on_sigterm_ends_with_a_checkpoint(table, tmp_path, python, packages):
    # Two replicas, since the TPU build has no XLA for the CPU, which one replica would use.
    worker = start(table, tmp_path, "--stand-in", "2", python=python(), env=tpu_vm_variables(tmp_path))
    try:
        until(lambda: progress(tmp_path).step or worker.poll() is not None)
        worker.send_signal(signal.SIGUSR1)
        worker.terminate()
        log = worker.communicate()[1]
    finally:
        worker.kill()
    last = progress(tmp_path)
    assert (worker.returncode, last.phase) == (0, "stopped"), log
    assert int(table.newest_checkpoint(tmp_path.name).name) == last.step > 0
    assert all(f"'{package}': " in log for package in packages)
    assert "most recent call first" in log


@pytest.mark.slow
def test_a_rented_node_with_the_wrong_tensorflow_does_not_train_on_its_cpu(table, tmp_path):
    start(table, tmp_path).communicate()
    last = progress(tmp_path)
    assert (last.phase, last.step, last.retry) == ("failed", 0, False)
    assert "it needs tensorflow-tpu" in last.error


@pytest.mark.libtpu
def test_a_rented_node_whose_tpu_is_absent_does_not_train_on_its_cpu(table, tmp_path):
    worker = start(table, tmp_path, python=tpu_vm_python(), env=tpu_vm_variables(tmp_path))
    log = worker.communicate()[1]
    last = progress(tmp_path)
    assert (last.phase, last.step, last.retry) == ("failed", 0, True), log
    assert "TPU" in last.error


@pytest.mark.parametrize(
    ("error", "words", "retry"),
    [
        (BadInput("model.py, line 3"), "model.py, line 3", False),
        (tf.errors.InvalidArgumentError(None, None, "bad shape"), "bad shape", False),
        (tf.errors.ResourceExhaustedError(None, None, "HBM"), "Out of memory", False),
        (tf.errors.InternalError(None, None, "Ran out of memory in memory space hbm."), "Out of memory", False),
        (ServiceUnavailable("RESOURCE_EXHAUSTED: a quota"), "a quota", True),
        (tf.errors.ResourceExhaustedError(None, None, "a.tmp; No space left on device"), "device. Resource", False),
        (OSError(28, "No space left on device"), "No space", False),
        (MemoryError(), "Out of memory", False),
        (NodeFault("no chips"), "no chips", True),
        (tf.errors.UnavailableError(None, None, "a host is gone"), "a host is gone", True),
        (ServiceUnavailable("the bucket"), "the bucket", True),
        (DecodeError("a bad message"), "a bad message", False),
    ],
)
def test_only_the_nodes_own_faults_are_worth_another_node(error, words, retry):
    message, worth_it = diagnose(error)
    assert words in message
    assert worth_it == retry
