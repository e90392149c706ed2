"""Holding one node: the deadline comes before the node, and goes after it."""

from collections.abc import Callable
from contextlib import suppress

from tpuline.cloud.clock import SLOWEST_POLL, Clock
from tpuline.cloud.leasing.deadline import STILL_ASLEEP, WAKING
from tpuline.cloud.leasing.tenancy import Ended, Refused, StillStopping, Tenancy
from tpuline.cloud.log import log
from tpuline.cloud.nodes import Asleep, Busy, Missing, Node, State, WrongState, why_refused
from tpuline.job.errors import TpulineError

# Limits, in seconds.
ORDERING = 120
PROVISIONING = 1800
UNREADY = 120
RELEASING = 1800


class Lease:
    """The deadline lies at most `term` seconds ahead, and never lets the node bill for more than `allowance`."""

    def __init__(self, tenancy: Tenancy, clock: Clock, term: float, allowance: float) -> None:
        self.tenancy, self.clock, self.term, self.allowance = tenancy, clock, term, allowance
        self.ref, self.provider, self.deadline = tenancy.ref, tenancy.provider, tenancy.deadline
        self.on_renewal: Callable[[float], None] = lambda due: None
        """Told of each new deadline before it is made."""
        self.asked = self.billed_from = clock.now()
        """The last moment at which the node had surely not begun to bill."""
        self.billed_until: float | None = None
        """When it had surely stopped."""
        self.seen_ready = 0.0
        """The last moment at which it surely billed."""
        self.seen_waiting = 0.0
        """The last moment at which it was still waiting for capacity."""
        self._operation: str | None = None
        self._renew_at = 0.0

    @classmethod
    def adopt(cls, tenancy: Tenancy, clock: Clock) -> "Lease":
        """Take on a node that another process held, with its deadlines, in order to release it."""
        lease = cls(tenancy, clock, term=0, allowance=0)
        tenancy.adopt()
        return lease

    @property
    def end(self) -> float:
        return self.billed_from + self.allowance

    def acquire(self) -> None:
        """Wait until the node is ready, or raise Ended."""
        self._place()
        provisioning = self.clock.now()
        while True:
            self._renew()
            now = self.clock.now()
            with suppress(Busy):
                state = self._arrival()
                if state is State.READY:
                    self.seen_ready = now
                    return
                if state.is_coming:
                    self.billed_from = now
                if state is State.WAITING:
                    provisioning = self.seen_waiting = now
                    if now > self.asked + self.tenancy.queue_seconds:
                        raise self._waited_out()
            if now > provisioning + PROVISIONING:
                raise Ended("lost", f"The node was not ready after {PROVISIONING // 60} minutes.")
            self.pause()

    def check(self) -> Node | None:
        """Renew, and look at the node if the API answers. Raises Ended once it is lost."""
        self._renew()
        try:
            node = self.provider.get(self.ref.machine)
        except Busy:
            return None
        now = self.clock.now()
        if node and node.state is State.READY:
            self.seen_ready = now
        elif not node or node.state.is_over or now > self.seen_ready + UNREADY:
            raise self.tenancy.loss(node)
        return node

    def release(self) -> None:
        """Returns once the node is surely gone. Otherwise it raises, and leaves the deadline in place."""
        since = self.clock.now()
        trouble = "it is still listed"
        while self.tenancy.held:
            try:
                if self._dispose():
                    break
            except (Busy, WrongState) as error:
                trouble = str(error)
            if self.clock.now() > since + RELEASING:
                raise TpulineError(f"Could not give back {self.ref.id}: {trouble}. Run `tpuline tpu sweep`.")
            self.clock.pause(since)
        self._stopped_billing()
        self.tenancy.let_go()

    def pause(self) -> None:
        self.clock.pause(self.asked, at_most=self.term / 8)

    def _place(self) -> None:
        began = self.asked
        while True:
            try:
                self._extend()
                self._operation = self.tenancy.obtain(self.allowance)
                return
            except Refused as refusal:
                raise self._refused(str(refusal)) from refusal
            except Asleep:
                if self.asked == began:
                    log.warning(STILL_ASLEEP)
                self._wait_for_the_queue()
                if self.clock.now() > min(began + WAKING, self.end):
                    raise
            except StillStopping:
                self.billed_from = self.clock.now()
                if self.clock.now() > self.asked + PROVISIONING:
                    raise Ended("lost", f"The node had not stopped after {PROVISIONING // 60} minutes.") from None
            except Busy as error:
                if self.clock.now() > self.asked + ORDERING:
                    raise Ended("lost", str(error)) from error
            self.pause()

    def _wait_for_the_queue(self) -> None:
        """That time is no part of the wait for capacity, nor of the bill unless there is a node."""
        self.clock.sleep(SLOWEST_POLL)
        self.asked = self.clock.now()
        if not self.tenancy.held:
            self.billed_from = self.asked

    def _renew(self) -> None:
        if self.clock.now() > self.deadline.due > 0:
            raise Ended("lost", "The node's deadline passed before it could be renewed.")
        with suppress(Busy, Asleep):
            self._extend()

    def _extend(self) -> None:
        now = self.clock.now()
        if now >= self._renew_at:
            due = min(now + self.term, self.end)
            self.on_renewal(due)
            self.tenancy.guard(due)
            self._renew_at = now + max((due - now) / 4, 1)

    def _arrival(self) -> State:
        if error := self._outcome():
            raise self._refused(error)
        found = self.tenancy.look()
        if found and found.state is State.GRANTED:
            found = self.provider.get(self.ref.machine)
        if found and found.state is State.REFUSED:
            raise self._refused(found.detail or "The request could not be fulfilled.")
        if found and not found.state.is_over:
            return found.state
        if self._operation and not (found and found.state in (State.PREEMPTED, State.TERMINATED)):
            return State.STARTING  # The operation will say why.
        if found:
            raise self.tenancy.loss(found)
        raise Ended("stockout", "The request was accepted, and no node came of it.")

    def _outcome(self) -> str | None:
        """The error of the operation that brings the node, once, when it has ended."""
        try:
            error = self.provider.result(self._operation) if self._operation else None
        except Missing:
            error = ""  # Old operations are forgotten.
        if error is not None:
            self._operation = None
        return error

    def _refused(self, message: str) -> Ended:
        self.billed_from = self.billed_until = self.clock.now()
        if self.seen_waiting and self.clock.now() > self.asked + self.tenancy.queue_seconds:
            return self._waited_out()  # Google's own limit on the wait came first, in whatever words.
        return Ended(why_refused(message), message)

    def _waited_out(self) -> Ended:
        return Ended("stockout", f"The queue gave no capacity in {self.clock.now() - self.asked:.0f} seconds.")

    def _dispose(self) -> bool:
        """One move towards being rid of the node; true when none is left to make."""
        now = self.clock.now()
        found = self.tenancy.look()
        if found is None:
            # While its operation runs, the node may yet appear.
            settled = self._operation is None
            self._outcome()
            return settled
        if found.state in (State.READY, State.GRANTED):
            self.seen_ready = self.clock.now()
        match self.tenancy.ending(found, long_unready=self.clock.now() > max(self.seen_ready, self.asked) + UNREADY):
            case "keep":
                return True
            case "stop" if found.state is not State.STOPPING:
                self.provider.stop(self.ref)
            case "delete":
                self._delete(found.state, seen=now)
        self._stopped_billing()
        return False

    def _delete(self, state: State, seen: float) -> None:
        if state.is_coming and self.billed_until is None and not self.seen_ready:
            self.billed_from = seen
        if state is not State.DELETING:
            with suppress(Missing):
                self.provider.delete(self.ref)
        # Google's own limit on the wait may have run out since the last look.
        if state is State.WAITING or (state is State.REFUSED and self.seen_waiting and not self.seen_ready):
            self.billed_from = self.billed_until = self.seen_waiting = self.clock.now()

    def _stopped_billing(self) -> None:
        self.billed_until = self.billed_until or self.clock.now()
