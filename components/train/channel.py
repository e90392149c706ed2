"""The train step's end of its talk with one node, through the bucket."""

from typing import Literal

from tpuline.cloud.accelerators import accelerator
from tpuline.components.run import Run
from tpuline.job import layout
from tpuline.job.base import digest
from tpuline.job.node import Assignment, Heartbeat
from tpuline.job.receipt import Rental


class Channel:
    def __init__(self, run: Run, rental: Rental) -> None:
        self.run, self.bucket, self.node = run, run.bucket, rental.node
        self.hosts = range(accelerator(rental.type).hosts)
        # From the receipt alone, so that the work of a step that was killed can be withdrawn.
        self.id = digest(f"{run.id} {rental.execution} {rental.requested.timestamp()}")

    def assign(self, request: Literal["stop", "stacks"] | None = None) -> None:
        run = self.run
        work = Assignment(id=self.id, run=run.id, plan=run.plan_digest, dataset=run.record().dataset, request=request)
        self.bucket.save(layout.assignment(self.node), work)

    def withdraw(self) -> None:
        """A declared node's next run must find neither this work nor this boot's failure."""
        work = self.bucket.find(layout.assignment(self.node), Assignment)
        if work and work.id == self.id:
            self.bucket.delete(layout.assignment(self.node))
            for host in self.hosts:
                self.bucket.delete(layout.startup_status(self.node, host))

    def heartbeats(self) -> list[Heartbeat | None]:
        """None for a host that has not yet taken up this work."""
        beats = (self.bucket.find(layout.heartbeat(self.node, host), Heartbeat) for host in self.hosts)
        return [beat if beat and beat.assignment == self.id else None for beat in beats]

    def startup_failure(self, host: int) -> str | None:
        status = self._text(layout.startup_status(self.node, host))
        if status in (None, "0"):
            return None
        return f"The startup script of host {host} ended with status {status}. {self.why_silent(host)}"

    def why_silent(self, host: int) -> str:
        key = layout.startup_log(self.node, host)
        if (log := self._text(key)) is None:
            return (
                f"It wrote no log either. Check that {self.run.site.node_account} has storage.objects.create "
                f"(roles/storage.objectUser) on {self.bucket.url}."
            )
        return "\n".join([f"The end of {self.bucket.locate(key)}:", *log.splitlines()[-10:]])

    def _text(self, key: str) -> str | None:
        try:
            return self.bucket.read(key).decode(errors="replace").strip()
        except FileNotFoundError:
            return None
