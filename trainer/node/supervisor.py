"""Runs one assignment on one host: starts its processes, ships its log and reads its progress."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from tpuline.cloud.masking import masked
from tpuline.cloud.processes import ProcessGroup
from tpuline.cloud.secrets import read_secrets
from tpuline.cloud.storage.bucket import Bucket
from tpuline.job import layout
from tpuline.job.documents.node import Assignment, Heartbeat, Progress
from tpuline.trainer.cache import cached_code
from tpuline.trainer.node.host import Host
from tpuline.trainer.node.log import Log
from tpuline.trainer.node.progress import after_crash, describe_end

POLLS_PER_LOG_PART = 5
LAST_WORDS_SECONDS = 3
STACKS_SECONDS = 1
REUSE_MEMORY = {
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
    "MALLOC_MMAP_THRESHOLD_": str(64 * 2**20),
    "MALLOC_TOP_PAD_": str(64 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(512 * 2**20),
}
"""glibc would ask the kernel anew for each batch of images, and fresh pages cost half as much as decoding into them.

What is too large to keep, such as a step's temporaries on a CPU, comes in huge pages.
"""


class Supervisor:
    """A script, or JAX, runs on every host. TensorFlow trains from host 0, and each host serves it its chips."""

    def __init__(self, bucket: Bucket, host: Host, assignment: Assignment, folder: Path) -> None:
        self.bucket, self.host, self.id, self.folder = bucket, host, assignment.id, folder
        shutil.rmtree(folder, ignore_errors=True)  # First, since the work before may have filled the disk.
        # Not parsed as a Plan: a declared node's agent may be older than the tpuline that wrote it.
        plan = json.loads(bucket.read(layout.plan(assignment.plan)))
        self.code = cached_code(bucket, plan["tpuline"])
        self.secrets = read_secrets(bucket, plan["job"].get("secrets", {}))
        folder.mkdir(parents=True)
        (folder / "assignment.json").write_text(assignment.model_dump_json())

        self.request: str | None = None
        self.asked_to_stop = False
        self.shipped_at = time.monotonic()
        margin = f"[host {host.worker}] " if host.worker else ""
        self.log = Log(bucket, layout.logs(assignment.run), f"{host.node}-{host.worker}", margin)
        self.processes = ProcessGroup()
        self.main: subprocess.Popen | None = None
        self.server: subprocess.Popen | None = None
        on_jax = (plan["job"].get("train") or {}).get("engine") == "jax"
        self.has_peers = on_jax and host.in_slice
        if on_jax or plan["job"].get("script"):
            self.main = self._start("worker" if on_jax else "script.runner", *self._arguments(), *self._place())
            return
        if host.in_slice and host.stand_in is None:
            self.server = self._start("node.chip_server", plan["job"]["tpu"]["type"], str(host.worker), *host.addresses)
        if host.worker == 0:
            self.main = self._start("worker", *self._arguments())

    def obey(self, request: str | None) -> None:
        if request != self.request:
            self.request = request
            if request == "stacks":
                self.processes.send(signal.SIGUSR1)
                # Before the next heartbeat, since the train step deletes the node once it has heard a few.
                time.sleep(STACKS_SECONDS)
                self.log.ship()
            if request == "stop" and self.main:
                self.asked_to_stop = True
                self.main.terminate()

    def progress(self) -> Progress:
        first_words = self.log.last and not self.log.shipped
        if first_words or time.monotonic() - self.shipped_at > POLLS_PER_LOG_PART * self.host.poll_seconds:
            self.shipped_at = time.monotonic()
            self.log.ship()
        progress = self._own_progress(self.main) if self.main else self._coordinator_progress()
        if not progress.ended and self.server and (status := self.server.poll()) is not None:
            subject = f"The TPU server of host {self.host.worker}"
            return progress.failed(describe_end(subject, status, self._last_output()), retry=True)
        return masked(progress)

    def close(self) -> None:
        """The folder stays until the next work begins, for `tpu ssh`."""
        self._last_output()
        self.log.close()

    def _own_progress(self, main: subprocess.Popen) -> Progress:
        status = main.poll()  # Before the file is read: a process that has ended has written all that it will.
        try:
            progress = Progress.model_validate_json((self.folder / "progress.json").read_bytes())
        except FileNotFoundError:
            progress = Progress()
        if progress.phase == "failed":
            with suppress(subprocess.TimeoutExpired):
                main.wait(LAST_WORDS_SECONDS)
        if progress.phase == "stopped" and not self.asked_to_stop:
            return after_crash(progress, -signal.SIGTERM, "", asked_to_stop=False)
        if status is not None and not progress.ended:
            ending = after_crash(progress, status, self._last_output(), self.asked_to_stop)
            # JAX aborts when it loses another host.
            return ending.model_copy(update={"retry": True}) if self.has_peers and status < 0 else ending
        return progress

    def _coordinator_progress(self) -> Progress:
        heartbeat = self.bucket.find(layout.heartbeat(self.host.node, 0), Heartbeat)
        return heartbeat.progress if heartbeat and heartbeat.assignment == self.id else Progress()

    def _last_output(self) -> str:
        """Ends the processes, and gives what they said last."""
        if self.processes.running:
            self.processes.end()
            self.log.drain()
        return self.log.tail()

    def _arguments(self) -> list[str]:
        return [
            *("--bucket", self.bucket.url, "--work", str(self.folder)),
            *("--assignment", str(self.folder / "assignment.json"), "--progress", str(self.folder / "progress.json")),
            *(("--hosts", ",".join(self.host.addresses)) if self.host.in_slice else ()),
            *(("--stand-in", str(self.host.stand_in)) if self.host.stand_in is not None else ()),
        ]

    def _place(self) -> list[str]:
        return ["--node", self.host.node, "--worker", str(self.host.worker)]

    def _start(self, module: str, *arguments: str) -> subprocess.Popen:
        path = os.pathsep.join(filter(None, [str(self.code), os.environ.get("PYTHONPATH")]))
        variables = REUSE_MEMORY | self.secrets | {"PYTHONPATH": path, "PYTHONUNBUFFERED": "1"}
        # -P keeps the current folder off sys.path.
        command = [sys.executable, "-P", "-m", f"tpuline.trainer.{module}", *arguments]
        return self.processes.start(command, self.folder, variables, self.log.pipe)
