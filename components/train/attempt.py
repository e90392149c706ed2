"""One node's stay: hand it the work through the bucket, follow its heartbeats, and say how it ended."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from tpuline.cloud.catalog.accelerators import accelerator
from tpuline.cloud.clock import moment
from tpuline.cloud.leasing.lease import Lease
from tpuline.cloud.leasing.tenancy import Ended
from tpuline.components.billing import STOP_SECONDS
from tpuline.components.run import Run
from tpuline.job import layout
from tpuline.job.base import digest
from tpuline.job.documents.node import Assignment, Heartbeat
from tpuline.job.documents.receipt import Rental
from tpuline.trainer.node.log import mark

# Limits, in seconds.
FIRST_HEARTBEAT = 900
SILENCE = 180
PREPARING = 1800
UNRESPONSIVE = 8
STACKS_SECONDS = 20
STOP_SILENCE = 30

LOSSES = {"preempted": "was preempted", "hung": "hung", "lost": "was lost"}

PACE = 5
"""A stall is this many times the longest pause between steps so far, or the limit if that is more."""


class Channel:
    """The train step's end of its talk with one node."""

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

    def mark(self, event: str) -> None:
        mark(self.bucket, layout.logs(self.run.id), event)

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
                f"It wrote no log either. Check that {self.run.deployment.node_account} has storage.objects.create "
                f"(roles/storage.objectUser) on {self.bucket.url}."
            )
        return "\n".join([f"The end of {self.bucket.locate(key)}:", *log.splitlines()[-10:]])

    def _text(self, key: str) -> str | None:
        try:
            return self.bucket.read(key).decode(errors="replace").strip()
        except FileNotFoundError:
            return None


@dataclass
class _Watched:
    """A value, and when it last changed."""

    since: float
    value: object = None

    def age(self, now: float, value: object) -> float:
        if value != self.value:
            self.value, self.since = value, now
        return now - self.since


class Watchdog:
    """Judges an attempt by its hosts' heartbeats. Only the controller's clock counts: a node's may be wrong."""

    def __init__(self, now: float, hosts: int, stall_seconds: float) -> None:
        self.stall_seconds = stall_seconds
        self._beats = [_Watched(now) for _ in range(hosts)]
        self._work = _Watched(now)
        self._longest_pause = 0.0
        self._training = False

    def judge(self, now: float, beats: list[Heartbeat | None], unresponsive: bool = False) -> Ended | None:
        """None while all is well. `unresponsive` is the TPU API's own view of the node."""
        hosts = [beat.progress for beat in beats if beat]
        if failed := [host for host in hosts if host.phase == "failed"]:
            own = [host for host in failed if not host.retry]
            return Ended("failed" if own else "lost", (own or failed)[0].error or "The work failed.")
        if len(hosts) == len(beats) and all(host.phase in ("finished", "stopped") for host in hosts):
            if all(host.phase == "finished" for host in hosts):
                return Ended("finished")
            return Ended("preempted", "The work was told to stop.")

        for host, (beat, watched) in enumerate(zip(beats, self._beats, strict=True)):
            silence = watched.age(now, beat and beat.time)
            if silence > (SILENCE if beat else FIRST_HEARTBEAT) and not (beat and beat.progress.phase == "finished"):
                return Ended("hung", f"Host {host} sent no heartbeat for {silence:.0f} seconds.")

        pause = now - self._work.since
        stall = self._work.age(now, [(host.phase, host.step, host.signs_of_life) for host in hosts])
        if not stall and self._training:
            self._longest_pause = max(self._longest_pause, pause)
        self._training = any(host.phase == "training" for host in hosts)
        if self._training:
            least = min(self.stall_seconds, UNRESPONSIVE) if unresponsive else self.stall_seconds
            limit = max(least, PACE * self._longest_pause)
        else:
            limit = max(self.stall_seconds, PREPARING)
        if stall > limit:
            return Ended("hung", f"The work took no step for {stall:.0f} seconds.")
        return None


class Attempt:
    def __init__(self, lease: Lease, channel: Channel, rental: Rental, announce: Callable[[str], object]) -> None:
        self.lease, self.clock, self.channel, self.rental, self.announce = lease, lease.clock, channel, rental, announce

    def run(self, stall_seconds: float, notice: float, on_ready: Callable[[], None]) -> Ended:
        """`notice` is how long before the lease's end the work must begin to stop."""
        ended = self._run(stall_seconds, notice, on_ready)
        if self.rental.ready and ended.outcome in LOSSES:
            self.channel.mark(f"{self.rental.node} {LOSSES[ended.outcome]}. {' '.join(ended.detail.split())}")
        return ended

    def _run(self, stall_seconds: float, notice: float, on_ready: Callable[[], None]) -> Ended:
        try:
            self.lease.acquire()
            rental = self.rental
            rental.ready = moment(self.clock.now())
            on_ready()
            kind = "Reused" if rental.reused or rental.declared else "New"
            self.channel.mark(f"{kind} node {rental.node}: {rental.type}, {rental.tier}, in {rental.zone}")
            self.channel.assign()
            return self._follow(Watchdog(self.clock.now(), len(self.channel.hosts), stall_seconds), notice)
        except Ended as loss:
            # The node may have been lost just after its last word.
            return Ended("finished") if self.rental.ready and self.has_finished() else loss
        except KeyboardInterrupt:
            self.rental.outcome = "cancelled"
            if self.rental.progress.phase == "training":
                self._ask("stop", STOP_SECONDS)
            raise

    def has_finished(self) -> bool:
        return self._all(self._listen(), "finished")

    def _follow(self, watchdog: Watchdog, notice: float) -> Ended:
        phase = ""
        while True:
            # Heartbeats first: a failure that a preemption caused must read as the preemption.
            beats = self._listen()
            node = self.lease.check()
            now = self.clock.now()
            ended = watchdog.judge(now, beats, bool(node and node.unresponsive))
            silent = [host for host, beat in enumerate(beats) if beat is None]
            if ended and ended.outcome == "hung":
                self.announce(f"{ended.detail} Saving the stacks to the log.")
                self._ask("stacks", STACKS_SECONDS)
                if silent:
                    ended.detail += " " + self.channel.why_silent(silent[0])
            if ended:
                return ended
            if silent and (failure := self.channel.startup_failure(silent[0])):
                return Ended("lost", failure)
            if now >= self.lease.end - notice:
                self.announce("taking a checkpoint: the budget is nearly spent")
                finished = self.rental.progress.phase == "training" and self._ask("stop", notice)
                return Ended("finished" if finished else "budget")
            if phase != (doing := "searching" if self.rental.progress.trial else self.rental.progress.phase):
                phase = doing
                self.announce(f"{phase} on {self.rental.node} in {self.rental.zone}")
            self.lease.pause()

    def _ask(self, request: Literal["stop", "stacks"], seconds: float) -> bool:
        """Wait, while the node shows life, until the hosts have obeyed. True if they finished the work meanwhile."""
        self.channel.assign(request)
        since = self.clock.now()
        heard, alive = set(), _Watched(since)
        with suppress(Ended):
            while self.clock.now() < min(since + seconds, self.lease.end):
                beats = self._listen()
                heard.add(latest := beats[0] and beats[0].time)
                if self._all(beats, "finished", "stopped", "failed") or (request == "stacks" and len(heard) > 3):
                    break
                node = self.lease.check()
                if alive.age(self.clock.now(), None if node and node.unresponsive else latest) > STOP_SILENCE:
                    break
                self.clock.pause(since)
        return self.has_finished()

    def _listen(self) -> list[Heartbeat | None]:
        beats = self.channel.heartbeats()
        if beats[0]:
            self.rental.progress = beats[0].progress
            if not self.rental.began and beats[0].progress.train_seconds:
                self.rental.began = min(self.clock.now(), self.rental.deadline) - beats[0].progress.train_seconds
        return beats

    @staticmethod
    def _all(beats: list[Heartbeat | None], *phases: str) -> bool:
        return all(beat and beat.progress.phase in phases for beat in beats)
