"""One node's stay: hand it the work, follow it, and say how it ended."""

from collections.abc import Callable
from contextlib import suppress
from typing import Literal

from tpuline.cloud.clock import moment
from tpuline.cloud.lease import Ended, Lease
from tpuline.components.train.channel import Channel
from tpuline.components.train.watchdog import Watchdog
from tpuline.job.node import Heartbeat
from tpuline.job.receipt import Rental

STACKS_SECONDS = 20
CANCEL_SECONDS = 10


class Attempt:
    def __init__(self, lease: Lease, channel: Channel, rental: Rental, announce: Callable[[str], object]) -> None:
        self.lease, self.clock, self.channel, self.rental, self.announce = lease, lease.clock, channel, rental, announce

    def run(self, stall_seconds: float, notice: float) -> Ended:
        """`notice` is how long before the lease's end the work must begin to stop."""
        try:
            self.lease.acquire()
            self.rental.ready = moment(self.clock.now())
            self.channel.assign()
            return self._follow(Watchdog(self.clock.now(), len(self.channel.hosts), stall_seconds), notice)
        except Ended as loss:
            # The node may have been lost just after its last word.
            return Ended("finished") if self.rental.ready and self.has_finished() else loss
        except KeyboardInterrupt:
            self.rental.outcome = "cancelled"
            if self.rental.progress.phase == "training":
                self._ask("stop", CANCEL_SECONDS)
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
            if phase != self.rental.progress.phase:
                phase = self.rental.progress.phase
                self.announce(f"{phase} on {self.rental.node} in {self.rental.zone}")
            self.lease.pause()

    def _ask(self, request: Literal["stop", "stacks"], seconds: float) -> bool:
        """Wait until the hosts have had time to obey. True if they finished the work meanwhile."""
        self.channel.assign(request)
        since = self.clock.now()
        heard = set()
        with suppress(Ended):
            while self.clock.now() < min(since + seconds, self.lease.end):
                beats = self._listen()
                heard.add(beats[0] and beats[0].time)
                if self._all(beats, "finished", "stopped", "failed") or (request == "stacks" and len(heard) > 3):
                    break
                self.lease.check()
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
