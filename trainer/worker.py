"""The one process on a node that loads TensorFlow. It tells the agent how it fares through a file."""

import argparse
import faulthandler
import importlib.metadata
import logging
import math
import os
import signal
import sys
import tempfile
import time
from pathlib import Path
from threading import Event

from tpuline.cloud.accelerators import accelerator
from tpuline.cloud.bucket import open_bucket
from tpuline.job import layout
from tpuline.job.errors import TpulineError
from tpuline.job.manifest import Manifest
from tpuline.job.node import Assignment, Progress
from tpuline.job.plan import Plan
from tpuline.trainer.lean import import_keras
from tpuline.trainer.node.progress import halt, halt_step, write_progress
from tpuline.trainer.node.variables import tpu_variables
from tpuline.trainer.usercode import summary

WRITE_SECONDS = 0.1
LOG_SECONDS = 10
PACKAGES = ("tensorflow", "tensorflow-tpu", "libtpu", "keras", "numpy")

log = logging.getLogger("tpuline")


class ProgressFile:
    """Keeps the file current and the log informed, without slowing a fast loop."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self.latest = Progress()
        self.written = self.logged = -math.inf

    def report(self, progress: Progress) -> None:
        changed, self.latest, now = progress.phase != self.latest.phase, progress, time.monotonic()
        if changed or now - self.written >= WRITE_SECONDS:
            self.write()
        if changed or now - self.logged >= LOG_SECONDS:
            self.logged = now
            loss = "" if progress.loss is None else f", loss {progress.loss:.5g}"
            log.info("%s: step %d of %s%s", progress.phase, progress.step, progress.steps, loss)

    def write(self) -> None:
        self.written = time.monotonic()
        write_progress(self.file, self.latest)

    def write_and_halt(self) -> None:
        self.write()
        halt()


def tpu_environment(hosts: list[str]) -> dict[str, str]:
    """What TensorFlow must find at import. A slice's coordinator leaves the chips to the hosts' gRPC workers."""
    if "tensorflow-tpu" not in versions():
        raise TpulineError(f"This environment cannot drive a TPU: it needs tensorflow-tpu, and has {versions()}.")
    return {"TPU_LOAD_LIBRARY": "0"} if hosts else tpu_variables(Path(sys.prefix))


def versions() -> dict[str, str]:
    return {name: found.version for name in PACKAGES for found in importlib.metadata.distributions(name=name)}


def work(options: argparse.Namespace, progress: ProgressFile, stop: Event) -> None:
    log.info("Python %s with %s", sys.version.split()[0], versions())
    bucket = open_bucket(options.bucket)
    assignment = Assignment.model_validate_json(options.assignment.read_bytes())
    plan = bucket.load(layout.plan(assignment.plan), Plan)
    manifest = bucket.load(layout.manifest(str(assignment.dataset)), Manifest)
    hosts = options.hosts.split(",") if "," in options.hosts else []
    if options.stand_in is None:
        os.environ.update(tpu_environment(hosts))
    import_keras()

    from tpuline.trainer.strategy import mirrored_strategy, tpu_strategy
    from tpuline.trainer.training import Control, train

    if options.stand_in is None:
        strategy = tpu_strategy(accelerator(plan.job.tpu.type).replicas, hosts)
    else:
        strategy = mirrored_strategy(options.stand_in)
    control = Control(stop, halt_step(), progress.write_and_halt)
    train(bucket, assignment.run, plan, manifest, strategy, progress.report, control)


def diagnose(error: Exception) -> tuple[str, bool]:
    """What to tell the user, and whether another node may do better."""
    from tensorflow import errors

    from tpuline.trainer.strategy import NodeFault

    if isinstance(error, TpulineError):
        return str(error), isinstance(error, NodeFault)
    if isinstance(error, errors.ResourceExhaustedError | MemoryError):
        advice = "Lower train.batch_size, set train.precision to bfloat16, or choose a larger tpu.type."
        return f"Out of memory. {advice} {summary(error)}", False
    lost = (errors.UnavailableError, errors.AbortedError, errors.DeadlineExceededError, errors.InternalError, OSError)
    from_the_bucket = type(error).__module__.startswith("google.")
    return summary(error), isinstance(error, lost) or from_the_bucket


def main() -> int:
    stop = Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bucket", required=True)
    for name in ("--assignment", "--progress", "--work"):
        parser.add_argument(name, type=Path, required=True)
    parser.add_argument("--stand-in", type=int, help="virtual CPU devices in place of the TPU; 0 for what is there")
    parser.add_argument("--hosts", default="", help="the addresses of a slice's hosts, with commas")
    options = parser.parse_args()
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    # Shards and checkpoints on their way then go when the node's folder does, however this process ends.
    options.work.mkdir(parents=True, exist_ok=True)
    tempfile.tempdir = str(options.work.absolute())

    progress = ProgressFile(options.progress.absolute())
    progress.write()
    try:
        work(options, progress, stop)
    except Exception as error:
        log.exception("Training failed")
        progress.report(progress.latest.failed(*diagnose(error)))
        return 1
    return 0


if __name__ == "__main__":
    status = main()
    sys.stdout.flush()
    os._exit(status)  # The node bills while TensorFlow tears itself down.
