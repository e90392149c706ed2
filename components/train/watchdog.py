"""Judges an attempt by its hosts' heartbeats. Only the controller's clock counts: a node's may be wrong."""

from dataclasses import dataclass

from tpuline.cloud.lease import Ended
from tpuline.job.node import Heartbeat

# Limits, in seconds.
FIRST_HEARTBEAT = 900
SILENCE = 180
PREPARING = 1800
UNRESPONSIVE = 8

PACE = 5
"""A stall is this many times the longest pause between steps so far, or the limit if that is more."""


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
