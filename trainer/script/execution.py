"""One run of a script's command on one host, from its checkpoint to its delivered output."""

import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event

from tpuline.cloud.catalog.accelerators import accelerator
from tpuline.cloud.storage.bucket import Bucket
from tpuline.job.base import digest
from tpuline.job.documents.node import Assignment, Progress
from tpuline.job.documents.plan import Plan
from tpuline.job.script import BESIDE_CODE, Script
from tpuline.trainer.cache import fetch_code
from tpuline.trainer.node.host import Host, lost_peer
from tpuline.trainer.node.progress import describe_end, halt, halt_step
from tpuline.trainer.script.activity import Activity, signal_descendants
from tpuline.trainer.script.checkpoints import Mirror
from tpuline.trainer.script.command import bash_command
from tpuline.trainer.script.delivery import Delivery
from tpuline.trainer.script.leaks import Leaks
from tpuline.trainer.script.output import Output
from tpuline.trainer.script.results import Results
from tpuline.trainer.script.shell import write_shell
from tpuline.trainer.script.variables import script_variables

TICK_SECONDS = 0.1
WATCH_SECONDS = 0.03
STOP_SECONDS = 5
PEERS_SECONDS = 3
UNOPENED_SECONDS = 600
UNOPENED = "The script did not open the {0} that it rented. Check that its framework is a {0} build, and looks for one."


@dataclass
class Execution:
    """A sweep uses one for all its trials, so that progress counts on."""

    bucket: Bucket
    assignment: Assignment
    plan: Plan
    host: Host
    work: Path
    environment: Path
    report: Callable[[Progress], None]
    progress: Progress
    stop: Event = field(default_factory=Event)
    leaks: Leaks = field(default_factory=Leaks)

    def run(self, script: Script, run: str, lines: int = 0) -> Progress:
        """`run` owns the checkpoints and the output. Lines of output are counted on from `lines`."""
        assert self.plan.code
        for name in (BESIDE_CODE, "checkpoints", "output", "aside"):
            shutil.rmtree(self.work / name, ignore_errors=True)
        for name in ("checkpoints", "output"):
            (self.work / name).mkdir()
        code = fetch_code(self.bucket, self.plan.code, self.work / BESIDE_CODE)
        results = Results(self.work)
        mirror = Mirror(self.bucket, run, self.host, self.plan.code, results, self.leaks)
        delivery = Delivery(self.bucket, run, self.host.worker, results)
        delivery.begin(digest(f"{self.plan.code} {script.model_dump_json()}"))
        device = accelerator(self.plan.job.rented.type).device
        meeting = f"{self.assignment.id} {run}"
        variables = script_variables(script, self.host, meeting, self.work, self.environment, device)
        write_shell(self.work, variables, self.bucket, self.plan.job.secrets)

        # Until now there was nothing to save, and SIGTERM could simply end this process.
        signal.signal(signal.SIGTERM, lambda *_: self.stop.set())
        process = subprocess.Popen(
            bash_command(script.run, self.work / "script.run"),
            cwd=code,
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        ending = self._follow(process, mirror, delivery, device, lines)
        delivery.finish(self.leaks)
        ending.warnings = [*ending.warnings, *self.leaks.warnings, *results.warnings, *delivery.warnings]
        return ending.failed(self.leaks.refusal) if self.leaks.withheld else ending

    def _follow(
        self, process: subprocess.Popen, mirror: Mirror, delivery: Delivery, device: str, lines: int
    ) -> Progress:
        assert process.stdout
        output = Output(process.stdout, max(mirror.step, lines), halt_step())
        activity, busy_spells, seen, progress = Activity(), 0, mirror.seen, self.progress
        started = time.monotonic() - progress.train_seconds
        progress.phase = "training"
        progress.first_step = max(mirror.step, lines) if progress.first_step is None else progress.first_step

        def report(patience: float = UNOPENED_SECONDS) -> None:
            seconds = time.monotonic() - started
            unopened = self.host.stand_in is None and device not in ("CPU", activity.device) and seconds > patience
            progress.step, progress.checkpoint_step = output.lines, max(mirror.step, lines)
            progress.signs_of_life = output.bytes + busy_spells
            progress.device, progress.train_seconds = activity.device, seconds
            progress.warnings = mirror.warnings + ([UNOPENED.format(device)] if unopened else [])
            self.report(progress)

        with _repeating(mirror.watch, lambda: mirror.poll(output.lines), delivery.poll) as chores:
            # Once a checkpoint is withheld the run will fail, and going on would only cost money.
            while process.poll() is None and not (output.halted or self.leaks.withheld or self.stop.wait(TICK_SECONDS)):
                busy_spells += activity.busy() or mirror.seen != seen
                seen = mirror.seen
                for chore in filter(Future.done, chores):
                    chore.result()
                report()

        stopped = self.stop.is_set() and process.poll() != 0
        if stopped:
            mirror.poll(output.lines)
        status = 0 if output.halted else _end(process)
        output.join(timeout=1)
        # A script that a signal killed may have left half a checkpoint.
        if status >= 0:
            mirror.finish(output.lines, output.halted)
        report(patience=0)
        if output.halted:
            patience = time.monotonic() + PEERS_SECONDS
            while mirror.snapshot and not mirror.counts() and time.monotonic() < patience:
                time.sleep(TICK_SECONDS)
            halt()
        if stopped or status == 0:
            return progress.model_copy(update={"phase": "stopped" if stopped else "finished"})
        if (lost := lost_peer(self.bucket, self.host)) is not None:
            return progress.failed(f"Host {lost} of the slice was lost.", retry=True)
        return progress.failed(describe_end("The script", status, output.tail()))


@contextmanager
def _repeating(*chores: Callable[[], None]) -> Iterator[list[Future[None]]]:
    """Each in a thread of its own, which rests for longer than it has worked, up to a second."""
    over = Event()

    def repeat(chore: Callable[[], None]) -> None:
        busy = 0.0
        while not over.wait(min(max(WATCH_SECONDS, 10 * busy), 1)):
            started = time.thread_time()
            chore()
            busy = time.thread_time() - started

    with ThreadPoolExecutor(len(chores)) as threads:
        try:
            yield [threads.submit(repeat, chore) for chore in chores]
        finally:
            over.set()


def _end(process: subprocess.Popen) -> int:
    """The status, or minus the signal that killed the script. If it handles SIGTERM, it has a little while to save."""
    signal_descendants(signal.SIGTERM)
    with suppress(subprocess.TimeoutExpired):
        process.wait(STOP_SECONDS)
    signal_descendants(signal.SIGKILL)
    status = process.wait()
    return 128 - status if status - 128 in signal.valid_signals() else status
