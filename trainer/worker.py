"""The one process on a node that loads Keras. It tells the agent how it fares through a file."""

import argparse
import faulthandler
import importlib.metadata
import math
import os
import resource
import signal
import socket
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from threading import Event

from tpuline.cloud.catalog.accelerators import accelerator
from tpuline.cloud.log import log
from tpuline.cloud.storage.bucket import Bucket
from tpuline.cloud.storage.opening import open_bucket
from tpuline.job import layout
from tpuline.job.documents.manifest import Manifest
from tpuline.job.documents.node import Assignment, Progress
from tpuline.job.documents.plan import Plan
from tpuline.job.documents.record import Record
from tpuline.job.errors import TpulineError
from tpuline.trainer.engine import Devices, Engine, NodeFault, open_engine
from tpuline.trainer.faults import diagnose
from tpuline.trainer.node.host import tpu_variables
from tpuline.trainer.node.progress import halt, halt_step, write_progress
from tpuline.trainer.packages.install import jax_environment

WRITE_SECONDS = 0.1
LOG_SECONDS = 10
JOIN_SECONDS = 900
PACKAGES = ("tensorflow", "tensorflow-tpu", "jax", "libtpu", "keras", "numpy")


class ProgressFile:
    """Keeps the file current and the log informed, without slowing a fast loop."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self.latest = Progress.model_validate_json(file.read_bytes()) if file.exists() else Progress()
        self.written = self.logged = -math.inf
        self.peak = self.latest.peak_bytes or 0
        self.engine: Engine | None = None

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
        if self.engine:
            self.peak = max(self.peak, process_peak() if self.engine.device == "CPU" else 0, self.engine.peak_bytes())
        write_progress(self.file, self.latest.model_copy(update={"peak_bytes": self.peak or None}))

    def write_and_halt(self) -> None:
        self.write()
        halt()


def process_peak() -> int:
    """macOS counts it in bytes, and Linux in KiB."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def tpu_environment(hosts: list[str]) -> dict[str, str]:
    """What TensorFlow must find at import. A slice's coordinator leaves the chips to the hosts' gRPC workers."""
    if "tensorflow-tpu" not in versions():
        raise TpulineError(f"This environment cannot drive a TPU: it needs tensorflow-tpu, and has {versions()}.")
    return {"TPU_LOAD_LIBRARY": "0"} if hosts else tpu_variables(Path(sys.prefix))


def versions() -> dict[str, str]:
    return {name: found.version for name in PACKAGES for found in importlib.metadata.distributions(name=name)}


def start_again(python: str, stop: Event) -> None:
    """As the same process, with nothing of the old one's memory or devices. Its progress file carries over."""
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    # A request to stop must not be lost on the way: from here on it ends the process, which has nothing to save.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if stop.is_set():
        signal.raise_signal(signal.SIGTERM)
    for descriptor in {int(file.name) for file in Path("/dev/fd").iterdir()} - {0, 1, 2}:
        with suppress(OSError):  # A driver's files, and its lock on the chips, would otherwise stay open.
            os.set_inheritable(descriptor, False)
    os.execv(python, [python, *sys.orig_argv[1:]])


def meeting_port(bucket: Bucket, key: str, first: bool) -> int:
    """The first host picks a free one, since stand-ins share a machine."""
    if first:
        with socket.create_server(("127.0.0.1", 0)) as free:
            bucket.write(key, str(free.getsockname()[1]).encode())
    limit = time.monotonic() + JOIN_SECONDS
    while not bucket.exists(key):
        if time.monotonic() > limit:
            raise NodeFault(f"The first host of the slice did not start in {JOIN_SECONDS // 60} minutes.")
        time.sleep(0.5)
    return int(bucket.read(key))


def work(options: argparse.Namespace, progress: ProgressFile, stop: Event) -> None:
    log.info("Python %s with %s", sys.version.split()[0], versions())
    bucket = open_bucket(options.bucket)
    assignment = Assignment.model_validate_json(options.assignment.read_bytes())
    plan = bucket.load(layout.plan(assignment.plan), Plan)
    inherited = bucket.find(layout.inherited_manifest(assignment.run), Manifest)
    manifest = inherited or bucket.load(layout.manifest(str(assignment.dataset)), Manifest)
    hosts = options.hosts.split(",") if "," in options.hosts else []
    rented, real = accelerator(plan.job.rented.type), options.stand_in is None
    on_tpu = real and rented.device == "TPU"
    if on_tpu and plan.job.engine == "jax":
        if (environment := jax_environment()) != Path(sys.prefix):
            start_again(str(environment / "bin" / "python"), stop)
    elif on_tpu:
        os.environ.update(tpu_environment(hosts))
    port = 0
    if plan.job.engine == "jax":
        if not options.node:
            raise TpulineError("This node's agent is older than the JAX engine. Run `pulumi up`, and restart the node.")
        if verdict := bucket.load(layout.record(assignment.run), Record).verdict:
            plan.job.train.shard = verdict.shard or plan.job.train.shard
        if hosts:
            meeting = layout.coordinator(options.node, f"{assignment.id}-{progress.latest.trial or 0}")
            port = meeting_port(bucket, meeting, first=options.worker == 0)
    engine = open_engine(plan.job, Devices(on_tpu, options.stand_in or 0, hosts, options.worker, port))
    progress.engine = engine
    if real and (engine.replicas, engine.device) != (rented.replicas, rented.device):
        found, wanted = f"{engine.replicas} x {engine.device}", f"{rented.replicas} x {rented.device}"
        raise NodeFault(f"The machine shows {found}, and a {rented.name} has {wanted}. Its image may lack the driver.")
    from tpuline.trainer.training import Control
    from tpuline.trainer.work import work_of

    control = Control(stop, halt_step(), progress.write_and_halt, renewable=True, so_far=progress.latest)
    if not work_of(plan.job)(bucket, assignment.run, plan, manifest, engine, progress.report, control).ended:
        start_again(sys.executable, stop)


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
    parser.add_argument("--node")
    parser.add_argument("--worker", type=int, default=0, help="this host's place in the slice")
    options = parser.parse_args()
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
