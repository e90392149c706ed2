"""The gRPC worker through which a slice's coordinator reaches one host's chips.

Usage: python -m tpuline.trainer.node.chip_server WORKER ADDRESS...
"""

import faulthandler
import os
import signal
import sys
from pathlib import Path

from tpuline.trainer.node.variables import tpu_variables

PORT = 8470
MESH_PORT = 8476


def mesh_variables(worker: int, addresses: list[str]) -> dict[str, str]:
    """How the hosts' TPU libraries find each other."""
    return {
        "CLOUD_TPU_TASK_ID": str(worker),
        "TPU_HOSTNAME_OVERRIDE": addresses[worker],
        "TPU_MESH_CONTROLLER_ADDRESS": f"{addresses[0]}:{MESH_PORT}",
        "TPU_MESH_CONTROLLER_PORT": str(MESH_PORT),
    }


def serve(port: int) -> None:
    import tensorflow as tf

    # A cluster of one: the coordinator sends the real one when it connects.
    tf.distribute.Server({"worker": [f"localhost:{port}"]}, protocol="grpc").join()


if __name__ == "__main__":
    faulthandler.register(signal.SIGUSR1)
    os.environ.update(tpu_variables(Path(sys.prefix)) | mesh_variables(int(sys.argv[1]), sys.argv[2:]))
    serve(PORT)
