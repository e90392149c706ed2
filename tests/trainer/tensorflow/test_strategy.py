import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest

from support import shared_data
from support.training import Trainable, across_hosts, new_process
from tpuline.job.errors import BadInput
from tpuline.trainer.engine import Devices
from tpuline.trainer.tensorflow.strategy import device_kind, mirrored_strategy, open_strategy

SERVE = "import sys; from tpuline.trainer.node.chip_server import serve; serve(int(sys.argv[1]))"
STEP_BY_STEP = """
    from tpuline.models.recipes import mlp

    def build(spec, steps):
        model = mlp.build(spec, steps)
        model.supports_jit = False  # As on a TPU, the loop around the steps is then TensorFlow's and not XLA's.
        return model
"""


@pytest.fixture
def hosts():
    """Two hosts' real gRPC workers, which have a CPU and no TPU."""
    with ExitStack() as stack:
        addresses = []
        for _ in range(2):
            with socket.create_server(("127.0.0.1", 0)) as free:
                port = free.getsockname()[1]
            stack.callback(stack.enter_context(subprocess.Popen([sys.executable, "-c", SERVE, str(port)])).kill)
            addresses.append(f"127.0.0.1:{port}")
        yield addresses


@pytest.mark.slow
@pytest.mark.real_files
def test_the_coordinator_reaches_every_host_and_its_loop_needs_no_python_or_files_there(hosts, tmp_path):
    table = Trainable(tmp_path, kind="table", source=shared_data("tables/penguins.csv"), target="species")
    plan = table.plan(STEP_BY_STEP, steps=10, checkpoint_steps=4, validate_every=5)
    with new_process() as process:
        fault, devices, attempt = process.submit(across_hosts, hosts, table, plan).result()
    assert f"finds no TPU on {hosts[0]}, {hosts[1]}" in fault
    assert {"/job:worker/replica:0/task:0/device:CPU:0", "/job:worker/replica:0/task:1/device:CPU:0"} <= set(devices)
    assert (attempt.progress.phase, attempt.progress.checkpoint_step) == ("finished", 8)
    assert attempt.curves.validation[-1][1] < attempt.curves.validation[0][1]


def test_with_nothing_attached_the_cpu_does_the_arithmetic_and_says_so():
    strategy = open_strategy("v5litepod-1", Devices())
    assert (device_kind(strategy), strategy.num_replicas_in_sync) == ("CPU", 1)


def test_virtual_devices_asked_for_too_late_are_refused_plainly():
    mirrored_strategy()
    with pytest.raises(BadInput, match="already started with fewer than 64 devices"):
        mirrored_strategy(64)
