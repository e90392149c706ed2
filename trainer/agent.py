"""A node's one lasting process: it takes assignments from the bucket, and reports there. It loads no TensorFlow."""

import signal
import sys
import time
from pathlib import Path

from tpuline.cloud.log import log
from tpuline.cloud.storage.bucket import Bucket
from tpuline.cloud.storage.disk import NO_ROOM, disk_full, is_full, usage
from tpuline.cloud.storage.opening import open_bucket
from tpuline.job import layout
from tpuline.job.base import now
from tpuline.job.documents.node import Assignment, Heartbeat, Progress
from tpuline.job.errors import BadInput, TpulineError
from tpuline.trainer.node.host import Host, host_parser
from tpuline.trainer.node.supervisor import Supervisor

POLLS_PER_HEARTBEAT = 10
"""Where there is no news."""
WRITE_GAP_SECONDS = 1.1
"""Cloud Storage takes one write a second to an object."""
GRANT_SECONDS = 480
"""How long a new grant on the bucket may take to hold."""
STAND_IN_GRANT_SECONDS = 1
DISK_FULL = (
    "The disk of host {host} of the node ran full. It holds {gb:,.0f} GB, so a retry on another node would fail too. "
    "Write or install less, and note that checkpoints and output are copied on the disk before they are uploaded. "
    "Or raise disk_gb, which on a TPU needs tpu.api: compute."
)


class Agent:
    def __init__(self, bucket: Bucket, host: Host, folder: Path) -> None:
        self.bucket, self.host, self.folder = bucket, host, folder
        self.write_gap = WRITE_GAP_SECONDS if bucket.url.startswith("gs://") else 0
        self.key = layout.heartbeat(host.node, host.worker)
        self.supervisor: Supervisor | None = None
        # After a restart, work that had ended stays ended.
        last = bucket.find(self.key, Heartbeat)
        self.assignment, self.progress = (last.assignment, last.progress) if last else (None, Progress())
        if not self.progress.ended:
            self.assignment, self.progress = None, Progress()
        self.beat()

    def serve(self) -> None:
        try:
            while True:
                try:
                    self.follow(self.bucket.find(layout.assignment(self.host.node), Assignment))
                    if self.heartbeat_due():
                        self.beat()
                except (TpulineError, OSError) as error:
                    # The work may be sound. If the silence lasts, the train step gives the node up.
                    log.error("tpuline agent: %s", error)
                    time.sleep(1)
                time.sleep(self.host.poll_seconds)
        finally:
            self.end_work()

    def follow(self, assignment: Assignment | None) -> None:
        wanted = assignment.id if assignment else None
        if wanted != self.assignment:
            self.end_work()
            self.assignment, self.progress = wanted, Progress()
            if assignment:
                self.start_work(assignment)
        if assignment and self.supervisor:
            self.supervisor.obey(assignment.request)
            self.progress = self.minding_the_disk(self.supervisor.progress())
            if self.progress.ended:
                # First, so that whoever reads of the end finds the whole log and a free TPU.
                self.end_work()

    def start_work(self, assignment: Assignment) -> None:
        try:
            self.supervisor = Supervisor(self.bucket, self.host, assignment, self.folder / "work")
        except FileNotFoundError as error:
            self.progress = self.progress.failed(f"The bucket lacks this run's plan or code: {error}")
        except (TpulineError, OSError) as error:
            passing = not isinstance(error, BadInput)
            failed = self.progress.failed(f"The node could not start the work: {error}", retry=passing)
            self.progress = self.minding_the_disk(failed)

    def minding_the_disk(self, progress: Progress) -> Progress:
        """A full disk ends the work, whatever that makes of it: it may blame something else, or hang."""
        if progress.phase in ("finished", "stopped"):
            return progress
        if not (NO_ROOM.search(progress.error or "") or is_full(self.folder)):
            return progress
        if self.host.stand_in is not None:
            return progress.failed(str(disk_full()))
        return progress.failed(DISK_FULL.format(host=self.host.worker, gb=usage(self.folder).total / 2**30))

    def end_work(self) -> None:
        supervisor, self.supervisor = self.supervisor, None
        if supervisor:
            supervisor.close()

    def heartbeat_due(self) -> bool:
        silence = time.monotonic() - self.sent_at
        news = (self.assignment, self.progress) != self.sent
        return silence >= max(self.write_gap, 0 if news else self.host.poll_seconds * POLLS_PER_HEARTBEAT)

    def beat(self) -> None:
        self.bucket.save(self.key, Heartbeat(time=now(), assignment=self.assignment, progress=self.progress))
        self.sent, self.sent_at = (self.assignment, self.progress), time.monotonic()


def main() -> None:
    options = host_parser(__doc__).parse_args()

    for ending in (signal.SIGTERM, signal.SIGINT):
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    # Children inherit this, so a request for stacks kills none that has no handler.
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    host = Host.of(options)
    patience = time.monotonic() + (GRANT_SECONDS if host.stand_in is None else STAND_IN_GRANT_SECONDS)
    while True:
        try:
            agent = Agent(open_bucket(options.bucket), host, options.work.absolute())
            break
        except (TpulineError, OSError) as error:
            if time.monotonic() > patience:
                sys.exit(f"The node cannot use its bucket. {error}")
            time.sleep(host.poll_seconds)
    agent.serve()


if __name__ == "__main__":
    main()
