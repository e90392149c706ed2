"""When a host of a slice is lost, the program on the others fails too, through no fault of its own."""

import time

from tpuline.cloud.bucket import Bucket
from tpuline.job import layout
from tpuline.job.node import Heartbeat
from tpuline.trainer.node.host import Host

PATIENCE_POLLS = 60
"""Time for several heartbeats."""


def lost_fellow(bucket: Bucket, host: Host) -> int | None:
    """Another host that beats no more, or whose machine has failed its work."""

    def heartbeat(worker: int) -> Heartbeat | None:
        return bucket.find(layout.heartbeat(host.node, worker), Heartbeat)

    silent = {worker: heartbeat(worker) for worker in range(len(host.addresses)) if worker != host.worker}
    for _ in range(PATIENCE_POLLS):
        for worker, before in list(silent.items()):
            if (beat := heartbeat(worker)) and beat.progress.retry:
                return worker
            if beat != before:
                del silent[worker]
        if not silent:
            return None
        time.sleep(host.poll_seconds)
    return min(silent)
