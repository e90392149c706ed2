"""Holding a node that Pulumi declared or `tpu create` rented. It outlasts runs, so a run claims it first."""

from contextlib import suppress
from typing import TYPE_CHECKING

from tpuline.cloud.clock import Clock
from tpuline.cloud.leasing.deadline import Deadline
from tpuline.cloud.leasing.tenancy import Ended, StillStopping, Tenancy
from tpuline.cloud.nodes import Asleep, Busy, Node, NodeRef, State, is_by_hand
from tpuline.cloud.storage.bucket import Bucket, Conflict
from tpuline.job import layout
from tpuline.job.base import Stored
from tpuline.job.documents.damage import parse
from tpuline.job.errors import TpulineError
from tpuline.job.tpu import After

if TYPE_CHECKING:
    from tpuline.cloud.clients import Apis

RETRY_SECONDS = 1800
"""Bounded, or an old task would delete the node that the next `pulumi up` brings back."""


class Holder(Stored):
    run: str
    execution: str
    expires: float


class Claim:
    """One execution's right to a declared node. It lapses with the lease, and a resumed run takes its own back."""

    def __init__(self, bucket: Bucket, clock: Clock, node: str, run: str, execution: str) -> None:
        self.bucket, self.clock, self.node, self.run, self.execution = bucket, clock, node, run, execution
        self.key = f"{layout.NODES}/{node}/claim.json"
        self.taken = False

    def hold(self, expires: float) -> None:
        def swap() -> None:
            holder, generation = self._read()
            if holder and not self._mine(holder) and (self.taken or self._excludes(holder)):
                raise TpulineError(f"Run {holder.run} is using the node {self.node}. Wait for it, or cancel it.")
            self.bucket.save(self.key, Holder(run=self.run, execution=self.execution, expires=expires), generation)

        self.clock.retry(swap, lambda error: isinstance(error, Conflict))
        self.taken = True

    def held(self) -> bool:
        holder = self._read()[0]
        return holder is not None and self._mine(holder)

    def drop(self) -> None:
        if self.held():
            self.bucket.delete(self.key)

    def _mine(self, holder: Holder) -> bool:
        return (holder.run, holder.execution) == (self.run, self.execution)

    def _excludes(self, holder: Holder) -> bool:
        return holder.run != self.run and holder.expires > self.clock.now()

    def _read(self) -> tuple[Holder | None, int]:
        try:
            data, generation = self.bucket.read_with_generation(self.key)
        except FileNotFoundError:
            return None, 0
        return parse(data, Holder, self.bucket.locate(self.key)), generation


class Declared(Tenancy):
    def __init__(self, apis: "Apis", ref: NodeRef, claim: Claim, after: After) -> None:
        super().__init__(apis, ref)
        self.claim, self.after = claim, after
        self.by_hand = is_by_hand(ref.id)
        self.deadline = Deadline(apis, ref, after == "stop", None if self.by_hand else RETRY_SECONDS)

    @property
    def _keeps_its_deadline(self) -> bool:
        """Unlike a declared node, one of `tpu create` must never be without."""
        return self.by_hand and self.after == "keep"

    def guard(self, due: float) -> None:
        self.claim.hold(due)
        self.held = True
        if self._keeps_its_deadline:
            return
        if not self.deadline.due:
            self.deadline.adopt()
        if self.after == "keep":
            self.deadline.cancel()
        else:
            self.deadline.move(due)

    def obtain(self, limit_seconds: float) -> str | None:
        node = self.look()
        if node is None or node.state is State.DELETING:
            fix = "`tpuline tpu create` to rent another" if self.by_hand else "`pulumi up --refresh` to make it"
            raise Ended("refused", f"The node {self.ref.id} does not exist. Run {fix}.")
        if node.state is State.STOPPING:
            raise StillStopping
        return self.provider.start(self.ref) if node.state is State.STOPPED else None

    def ending(self, node: Node, long_unready: bool) -> After:
        if not self.claim.held():
            return "keep"
        if self.after == "delete" or node.state in (State.PREEMPTED, State.TERMINATED, State.DELETING):
            return "delete"
        if self.after == "keep" or node.state is State.STOPPED:
            return "keep"
        stoppable = node.state.is_coming or node.state in (State.READY, State.STOPPING)
        return "delete" if long_unready and not stoppable else "stop"  # It would bill if it recovered.

    def let_go(self) -> None:
        if self.claim.held():
            with suppress(Busy, Asleep):  # The next run to claim the node clears what is left.
                if not self._keeps_its_deadline:
                    self.deadline.adopt()
                    self.deadline.cancel()
            self.claim.drop()
