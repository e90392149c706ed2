"""One machine of a node: its place in the slice, its TPU chips, and whether the other hosts are alive."""

import argparse
import sysconfig
import time
from dataclasses import dataclass
from pathlib import Path

from tpuline.cloud.storage.bucket import Bucket
from tpuline.job import layout
from tpuline.job.documents.node import Heartbeat

PEER_POLLS = 60
"""Time for several heartbeats."""


@dataclass(frozen=True)
class Host:
    node: str
    worker: int
    addresses: tuple[str, ...]
    """Of every host in the slice, by worker number."""
    stand_in: int | None
    """None where there is a TPU. Otherwise the number of virtual devices, or 0 for the devices at hand."""

    @classmethod
    def of(cls, options: argparse.Namespace) -> "Host":
        return cls(options.node, options.worker, tuple(options.hosts.split(",")), options.stand_in)

    @property
    def in_slice(self) -> bool:
        return len(self.addresses) > 1

    @property
    def poll_seconds(self) -> float:
        """The pause between looks at the bucket. A stand-in's looks cost nothing, and someone is waiting."""
        return 1.0 if self.stand_in is None else 0.1


def host_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--bucket", required=True)
    parser.add_argument("--node", required=True)
    parser.add_argument("--work", required=True, type=Path, help="a folder for this host alone")
    parser.add_argument("--worker", type=int, default=0, help="this host's place in the slice")
    parser.add_argument("--hosts", default="127.0.0.1", help="every host's address, with commas between")
    parser.add_argument("--stand-in", type=int, help="there is no TPU: use so many virtual devices, or 0 for any")
    return parser


def tpu_variables(environment: Path) -> dict[str, str]:
    """What TensorFlow, in this virtual environment, must find before it is imported to open the host's chips."""
    packages = sysconfig.get_path("platlib", "venv", {"platbase": str(environment)})
    return {
        "TPU_NAME": "local",
        "PJRT_DEVICE": "TPU",
        "NEXT_PLUGGABLE_DEVICE_USE_C_API": "true",
        "TF_PLUGGABLE_DEVICE_LIBRARY_PATH": f"{packages}/libtpu/libtpu.so",
        "TF_XLA_FLAGS": "--tf_mlir_enable_mlir_bridge=true",
    }


def lost_peer(bucket: Bucket, host: Host) -> int | None:
    """Another host that beats no more, or whose machine has failed its work. The program here then fails too."""

    def heartbeat(worker: int) -> Heartbeat | None:
        return bucket.find(layout.heartbeat(host.node, worker), Heartbeat)

    silent = {worker: heartbeat(worker) for worker in range(len(host.addresses)) if worker != host.worker}
    for _ in range(PEER_POLLS):
        for worker, before in list(silent.items()):
            if (beat := heartbeat(worker)) and beat.progress.retry:
                return worker
            if beat != before:
                del silent[worker]
        if not silent:
            return None
        time.sleep(host.poll_seconds)
    return min(silent)
