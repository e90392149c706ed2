"""The gRPC worker through which a slice's coordinator reaches one host's chips.

Usage: python -m tpuline.trainer.node.chip_server TYPE WORKER ADDRESS...
"""

import faulthandler
import math
import os
import signal
import sys
from pathlib import Path

from tpuline.trainer.node.host import tpu_variables

PORT = 61470
"""Not the customary 8470, which the image's tpu-runtime container may hold, and above Linux's ephemeral ports."""
MESH_PORT = 8476


def mesh_variables(tpu_type: str, worker: int, addresses: list[str]) -> dict[str, str]:
    """How the hosts' TPU libraries find each other. From v4 on, they learn the slice's shape themselves."""
    rows = 2 ** int(math.log2(len(addresses)) / 2)
    shape = {"TPU_CHIPS_PER_HOST_BOUNDS": "2,2,1", "TPU_HOST_BOUNDS": f"{rows},{len(addresses) // rows},1"}
    return {
        **(shape if tpu_type.startswith(("v2-", "v3-")) else {}),
        "TPU_LOCK_DEVICE": "true",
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
    tpu_type, worker, *addresses = sys.argv[1:]
    os.environ.update(tpu_variables(Path(sys.prefix)) | mesh_variables(tpu_type, int(worker), addresses))
    serve(PORT)
