"""Runs a job's script on one host. To the agent it looks like the trainer's worker."""

import errno
import faulthandler
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from threading import Event

from tpuline.cloud import bundle
from tpuline.cloud.accelerators import accelerator
from tpuline.cloud.bucket import Bucket, open_bucket
from tpuline.cloud.secrets import from_variables
from tpuline.job import layout
from tpuline.job.errors import BadInput, TpulineError
from tpuline.job.node import Assignment, Progress
from tpuline.job.plan import Plan
from tpuline.trainer.cache import cached_code
from tpuline.trainer.node.host import Host, host_parser, lost_peer
from tpuline.trainer.node.progress import describe_end, halt, halt_step, write_progress
from tpuline.trainer.packages.install import node_environment, stand_in_environment
from tpuline.trainer.packages.resolve import lock_of
from tpuline.trainer.packages.uv import Refused
from tpuline.trainer.script.activity import Activity, signal_descendants
from tpuline.trainer.script.checkpoints import Mirror
from tpuline.trainer.script.data import fetch_dataset
from tpuline.trainer.script.leaks import Leaks
from tpuline.trainer.script.output import Output
from tpuline.trainer.script.variables import FOLDERS, only_here, script_variables

TICK_SECONDS = 0.1
SYNC_SECONDS = 1.1
"""Cloud Storage takes one write a second to an object."""
STOP_SECONDS = 5
UNOPENED_SECONDS = 600
UNOPENED = "The script did not open the {0} that it rented. Check that its framework is a {0} build, and looks for one."
STRAY = "The script wrote {} beside its code, and that went with the node. Have it write into $TPULINE_OUTPUT."
ONLY_HERE = "Here the script can see your variables {}, which a node will not have. Name them in script.env or secrets."
OLD_AGENT = "This node was made by a tpuline that reads no secrets. Delete it, and `pulumi up` makes a new one."
SHELL_OPENING = "trap 'exit $?' TERM; "
"""Asked to stop, the shell waits for the running program, passes its status on, and starts no other."""


class Attempt:
    def __init__(self, bucket: Bucket, assignment: Assignment, host: Host, work: Path, progress_file: Path) -> None:
        self.bucket, self.assignment, self.host, self.work = bucket, assignment, host, work
        self.progress_file = progress_file
        self.progress = Progress()
        self.stop = Event()
        self.leaks = Leaks()

    def run(self) -> Progress:
        for name in FOLDERS:
            (self.work / name).mkdir(exist_ok=True)
        plan = self.bucket.load(layout.plan(self.assignment.plan), Plan)
        assert plan.job.script and plan.code
        if from_variables(plan.job.secrets).keys() != plan.job.secrets.keys():
            raise BadInput(OLD_AGENT)
        code = bundle.unpack(self.bucket, plan.code, self.work / "code")
        given = _files(code)
        borrowed = only_here(plan.job, code) if self.host.stand_in is not None else []
        environment, device = self._environment(plan), accelerator(plan.job.rented.type).device
        if self.assignment.dataset:
            fetch_dataset(self.bucket, self.assignment.dataset, self.work / "data")
        home = layout.checkpoints(self.assignment.run)
        mirror = Mirror(self.bucket, home, self.host.worker, self.work / "checkpoints", self.leaks)

        # Until now there was nothing to save, and SIGTERM could simply end this process.
        signal.signal(signal.SIGTERM, lambda *_: self.stop.set())
        # Back to ignoring a request for stacks, so that the shell inherits that and survives one.
        faulthandler.unregister(signal.SIGUSR1)
        process = subprocess.Popen(
            ["bash", "-c", SHELL_OPENING + plan.job.script.run],
            cwd=code,
            env=script_variables(plan.job.script, self.host, self.assignment.id, self.work, environment, device),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        ending = self._follow(process, mirror, device)
        self.leaks.clean(self.work / "output")
        ending.warnings += self.leaks.warnings
        if borrowed:
            ending.warnings.append(ONLY_HERE.format(", ".join(borrowed)))

        own_folder = f"/host-{self.host.worker}" if self.host.worker else ""
        self.bucket.upload_folder(self.work / "output", layout.output(self.assignment.run) + own_folder)
        if self.leaks.withheld:
            return ending.failed(self.leaks.refusal)
        if not _files(self.work / "output") and (strays := _files(code) - given):
            ending.warnings.append(STRAY.format(min(strays)))
        return ending

    def _environment(self, plan: Plan) -> Path:
        if not (plan.code and (lock := lock_of(self.bucket, plan))):
            return Path(sys.prefix)
        print(f"Installing {lock.file}.")
        # An editable install points at this copy, which outlasts the attempt's own.
        code = cached_code(self.bucket, plan.code)
        return node_environment(code, lock) if self.host.stand_in is None else stand_in_environment(code, lock)

    def _follow(self, process: subprocess.Popen, mirror: Mirror, device: str) -> Progress:
        assert process.stdout
        output = Output(process.stdout, mirror.snapshot.step, halt_step())
        activity, busy_spells = Activity(), 0
        started = time.monotonic()
        self.progress = Progress(phase="training", first_step=mirror.snapshot.step)

        def report(patience: float = UNOPENED_SECONDS) -> None:
            seconds = time.monotonic() - started
            unopened = self.host.stand_in is None and device not in ("CPU", activity.device) and seconds > patience
            self.progress.step, self.progress.checkpoint_step = output.lines, mirror.snapshot.step
            self.progress.signs_of_life = output.bytes + busy_spells
            self.progress.device, self.progress.train_seconds = activity.device, seconds
            self.progress.warnings = [UNOPENED.format(device)] if unopened else []
            write_progress(self.progress_file, self.progress)

        with ThreadPoolExecutor(1) as background:
            syncing, synced, seen = background.submit(mirror.poll, output.lines), started, mirror.seen
            # Once a checkpoint is withheld the run will fail, and going on would only cost money.
            while process.poll() is None and not (output.halted or self.leaks.withheld or self.stop.wait(TICK_SECONDS)):
                busy_spells += activity.busy() or mirror.seen != seen
                seen = mirror.seen
                if not syncing.done():
                    synced = time.monotonic()
                elif time.monotonic() - synced > SYNC_SECONDS:
                    syncing.result()
                    syncing = background.submit(mirror.poll, output.lines)
                report()

        stopped = self.stop.is_set() and process.poll() != 0
        if stopped:
            mirror.poll(output.lines)
        status = 0 if output.halted else _end(process)
        output.join(timeout=1)
        # A script that a signal killed may have left half a checkpoint.
        if status >= 0:
            mirror.save(output.lines)
        report(patience=0)
        if output.halted:
            halt()
        if stopped or status == 0:
            return self.progress.model_copy(update={"phase": "stopped" if stopped else "finished"})
        if (lost := lost_peer(self.bucket, self.host)) is not None:
            return self.progress.failed(f"Host {lost} of the slice was lost.", retry=True)
        return self.progress.failed(describe_end("The script", status, output.tail()))


def _end(process: subprocess.Popen) -> int:
    """The status, or minus the signal that killed the script. If it handles SIGTERM, it has a little while to save."""
    signal_descendants(signal.SIGTERM)
    with suppress(subprocess.TimeoutExpired):
        process.wait(STOP_SECONDS)
    signal_descendants(signal.SIGKILL)
    status = process.wait()
    return 128 - status if status - 128 in signal.valid_signals() else status


def _files(folder: Path) -> set[Path]:
    return {file.relative_to(folder) for file in folder.rglob("*") if file.is_file() and file.suffix != ".pyc"}


def main() -> None:
    faulthandler.register(signal.SIGUSR1)
    parser = host_parser(__doc__)
    parser.add_argument("--assignment", type=Path, required=True)
    parser.add_argument("--progress", type=Path, required=True)
    options = parser.parse_args()
    assignment = Assignment.model_validate_json(options.assignment.read_bytes())
    attempt = Attempt(open_bucket(options.bucket), assignment, Host.of(options), options.work, options.progress)
    try:
        ending = attempt.run()
    except (TpulineError, OSError) as error:
        # Trouble with the bucket or the network may pass. A full disk, bad requirements or a refusal would not.
        lasting = isinstance(error, BadInput | Refused) or getattr(error, "errno", None) == errno.ENOSPC
        ending = attempt.progress.failed(str(error), retry=not lasting)
    write_progress(options.progress, ending)


if __name__ == "__main__":
    main()
