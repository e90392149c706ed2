import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest

from support import ROOT
from tpuline.trainer.node.chip_server import PORT, mesh_variables

COORDINATOR = """
import sys, tensorflow as tf
from tpuline.trainer.tensorflow.strategy import NodeFault
from tpuline.trainer.tensorflow.strategy import tpu_strategy
try:
    tpu_strategy(hosts=sys.argv[1:])
except NodeFault as fault:
    print(fault)
for task in (0, 1):
    with tf.device(f"/job:worker/task:{task}/device:CPU:0"):
        print((tf.constant(1) + task).device)
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.mark.slow
def test_one_coordinator_computes_on_every_host_of_a_slice_and_refuses_one_with_no_chips():
    ports = [free_port(), free_port()]
    with ExitStack() as stack:
        for port in ports:
            serve = f"from tpuline.trainer.node.chip_server import serve; serve({port})"
            server = stack.enter_context(subprocess.Popen([sys.executable, "-P", "-c", serve]))
            stack.callback(server.kill)
        hosts = [f"127.0.0.1:{port}" for port in ports]
        lines = subprocess.check_output([sys.executable, "-P", "-c", COORDINATOR, *hosts], text=True).splitlines()
    assert f"finds no TPU on {', '.join(hosts)}" in lines[0]
    assert lines[1:] == [f"/job:worker/replica:0/task:{task}/device:CPU:0" for task in (0, 1)]


def test_the_port_is_the_manuals_and_clear_of_the_images_services_and_of_outgoing_connections():
    assert 60999 < PORT < 2**16  # Linux's ephemeral ports end at 60999. The TPU runtime's are far below.
    assert f"port {PORT}" in (ROOT / "docs/scripts.md").read_text()


# The bounds are those of tensorflow/python/tools/grpc_tpu_worker.py.
@pytest.mark.parametrize(
    ("tpu_type", "hosts", "bounds"),
    [
        ("v2-32", 4, "2,2,1"),
        ("v3-64", 8, "2,4,1"),
        ("v3-256", 32, "4,8,1"),
        ("v3-2048", 256, "16,16,1"),
        ("v4-16", 2, None),
    ],
)
def test_each_host_is_told_its_place_and_an_older_slices_shape(tpu_type, hosts, bounds):
    variables = mesh_variables(tpu_type, 1, [f"10.0.0.{host}" for host in range(hosts)])
    assert variables.get("TPU_HOST_BOUNDS") == bounds
    assert (variables["TPU_HOSTNAME_OVERRIDE"], variables["TPU_MESH_CONTROLLER_ADDRESS"]) == (
        "10.0.0.1",
        "10.0.0.0:8476",
    )
