"""Time, as an argument, so that the lease can be simulated."""

import time
from datetime import UTC, datetime

SLOWEST_POLL = 5.0


class Clock:
    def now(self) -> float:
        return time.time()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def pause(self, since: float, at_most: float = SLOWEST_POLL) -> None:
        """Wait between two polls: a small share of the wait so far, so that short work is seen promptly."""
        self.sleep(min(max((self.now() - since) / 60, 0.06), at_most, SLOWEST_POLL))


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
