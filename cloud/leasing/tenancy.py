"""How a lease comes by its node, guards it and parts with it. The lease does the waiting and counts the time."""

from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from tpuline.cloud.leasing.deadline import Deadline
from tpuline.cloud.nodes import ApiError, Busy, Exists, Node, NodeRef, Order, State
from tpuline.job.documents.receipt import Outcome
from tpuline.job.tpu import After

if TYPE_CHECKING:
    from tpuline.cloud.clients import Apis


class Ended(Exception):
    """An attempt is over."""

    def __init__(self, outcome: Outcome, detail: str = "") -> None:
        self.outcome, self.detail = outcome, detail


class Refused(Exception):
    """The order was turned down, in these words."""


class StillStopping(Exception):
    """The node can be started only once it has stopped."""


class Tenancy(ABC):
    queue_seconds: float = 0
    """How long the node may wait for capacity."""

    def __init__(self, apis: "Apis", ref: NodeRef, interruptible: bool = False) -> None:
        self.ref, self.interruptible = ref, interruptible
        self.provider = apis.provider(ref.provider)
        self.deadline = Deadline(apis, ref)
        self.held = False
        """Whether there may be a node to give back."""

    @abstractmethod
    def guard(self, due: float) -> None:
        """See to it that the node is dealt with at `due`, whatever becomes of this process."""

    @abstractmethod
    def obtain(self, limit_seconds: float) -> str | None:
        """One try at having the node come up. Returns the operation that brings it, if there is one."""

    def adopt(self) -> None:
        self.held = True
        with suppress(ApiError):  # The node matters more than its tasks.
            self.deadline.adopt()

    def look(self) -> Node | None:
        return self.provider.get(self.ref)

    def ending(self, node: Node, long_unready: bool) -> After:
        """What is still to be done to a node that is being given back."""
        return "delete"

    def let_go(self) -> None:
        """Called once the node needs no guard."""
        with suppress(ApiError):  # The name is never used again, so a task that stays behind can do no harm.
            self.deadline.cancel()

    def loss(self, node: Node | None) -> Ended:
        state = node.state if node else None
        preempted = state is State.PREEMPTED or (self.interruptible and self.provider.hides_preemption(self.ref, state))
        detail = f"The node is {node.status}. {node.detail}".strip() if node else "The node is gone."
        return Ended("preempted" if preempted else "lost", detail)


class Ordered(Tenancy):
    """Of a new node."""

    def __init__(self, apis: "Apis", order: Order) -> None:
        super().__init__(apis, order.ref, order.interruptible)
        self.order, self.queue_seconds = order, order.queue_seconds
        self._unanswered = False
        """Whether the order may still be on its way, with no sign of its node so far."""

    def guard(self, due: float) -> None:
        self.deadline.move(due)

    def obtain(self, limit_seconds: float) -> str | None:
        unsure, self.held, self._unanswered, operation = self.held, True, True, None
        try:
            operation = self.provider.create(replace(self.order, limit_seconds=limit_seconds))
        except Exists:
            pass  # An earlier call arrived, and its reply did not.
        except Busy:
            raise
        except ApiError as error:
            if not (unsure and self.look()):
                self.held, self._unanswered = False, unsure
                raise Refused(str(error)) from error
        self._unanswered = False
        return operation

    def look(self) -> Node | None:
        if found := super().look():
            self._unanswered = False
        return found

    def let_go(self) -> None:
        if not self._unanswered:
            super().let_go()


class Existing(Tenancy):
    """Of a node that another process rented. That one's deadline holds until this has made its own."""

    def __init__(self, apis: "Apis", ref: NodeRef, interruptible: bool = False) -> None:
        super().__init__(apis, ref, interruptible)
        self.held = True

    def guard(self, due: float) -> None:
        if not self.deadline.due:
            self.deadline.adopt()
        self.deadline.move(due)

    def obtain(self, limit_seconds: float) -> None:
        node = self.provider.get(self.ref.machine)
        if not node or node.state is not State.READY:
            raise self.loss(node)
