"""Nodes and queued requests in plain terms: their identity, states and labels, and what the API's errors mean."""

import math
import re
import secrets
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Literal

from tpuline.cloud.catalog.regions import region_of
from tpuline.cloud.catalog.renting import api_of, runtime_of
from tpuline.job.base import digest
from tpuline.job.documents.deployment import Deployment
from tpuline.job.errors import BadInput, TpulineError
from tpuline.job.layout import slug
from tpuline.job.tpu import Api, Tpu

Tier = Literal["spot", "preemptible", "flex"]

PREFIX = "tl-"
"""Opens every node's name. On Compute Engine, a stack's rights reach no other machine."""
BY_HAND = "by-hand"
DISK_GB = 200

# Google's bounds, in seconds: on a machine's time limit, and on the wait of one request to Compute Engine.
TIME_LIMITS = (30, 120 * 86400)
FLEX_LIMITS = (600, 7 * 86400)
SHORTEST_PENDING, LONGEST_PENDING = 90, 7200


class ApiError(TpulineError):
    """A cloud API refused a call."""


class Busy(ApiError):
    """The call may or may not have taken effect, and may work later."""


class Asleep(ApiError):
    """Cloud Tasks does not find the queue. One that was idle for 30 days takes minutes to wake."""


class Missing(ApiError):
    pass


class Exists(ApiError):
    pass


class WrongState(ApiError):
    """The node cannot do that now."""


@dataclass(frozen=True)
class NodeRef:
    """Which node. Only its provider makes a path of it."""

    provider: Api
    zone: str
    id: str
    kind: Literal["node", "request"] = "node"
    """A request waits for capacity, and then has a node of the same id. Deleting it deletes both."""

    @property
    def machine(self) -> "NodeRef":
        """The node itself, and not its request."""
        return self if self.kind == "node" else replace(self, kind="node")

    def __str__(self) -> str:
        return f"{self.kind} {self.id} in {self.zone}"


class State(Enum):
    WAITING = auto()
    """For capacity."""
    STARTING = auto()
    GRANTED = auto()
    """A request has its node, whose own state says more."""
    READY = auto()
    IMPAIRED = auto()
    """Not ready, though it may be again. So is a node in a state that tpuline does not know."""
    STOPPING = auto()
    STOPPED = auto()
    PREEMPTED = auto()
    TERMINATED = auto()
    """Like a preempted node, it can never start again."""
    REFUSED = auto()
    """A request will get no node."""
    SUSPENDED = auto()
    """It has lost its machine, and may still hold quota."""
    DELETING = auto()
    """Its provider is shutting it down for good, and needs no delete meanwhile."""

    @property
    def is_coming(self) -> bool:
        """It does not bill yet."""
        return self in (State.WAITING, State.STARTING)

    @property
    def is_over(self) -> bool:
        """It will not be ready unless someone acts."""
        return not self.is_coming and self not in (State.GRANTED, State.READY, State.IMPAIRED)


@dataclass(frozen=True)
class Order:
    """A node to create."""

    ref: NodeRef
    type: str
    runtime: str
    tier: Tier | None = None
    queue_seconds: float = 0
    labels: dict[str, str] = field(default_factory=dict)
    metadata: dict[str, str] = field(default_factory=dict)
    reservation: str | None = None
    disk_gb: int = DISK_GB
    limit_seconds: float = 0
    """How long it may run, where Google can see to that by itself."""

    @property
    def interruptible(self) -> bool:
        return self.tier in ("spot", "preemptible")

    @property
    def time_limit(self) -> int:
        """The nearest to `limit_seconds` that Google takes."""
        least, most = FLEX_LIMITS if self.tier == "flex" else TIME_LIMITS
        return min(max(math.ceil(self.limit_seconds), least), most)

    def __str__(self) -> str:
        return f"{self.ref}, a {self.type}"


@dataclass
class Node:
    """A node, a queued request or an instance, as the API last showed it."""

    ref: NodeRef
    state: State
    name: str
    """Its full name. Like `status`, it is there to be shown."""
    status: str
    """Its state in words, which are the TPU API's for every provider."""
    type: str = ""
    spot: bool = False
    labels: dict[str, str] = field(default_factory=dict)
    detail: str = ""
    unresponsive: bool = False


def is_by_hand(node: str) -> bool:
    return bool(re.fullmatch(f"{PREFIX}{BY_HAND}-[0-9a-f]{{8}}", node))


def without_names(message: str) -> str:
    """Less the URLs, accounts, projects and nodes that it names, whose words are the user's."""
    return re.sub(r"\S*[/@]\S*|\btl-\S+|\bproject:? \S+", "", message)


def why_refused(message: str) -> Literal["quota", "stockout", "refused"]:
    """Quota and capacity share code 8, so only the text tells them apart."""
    message = without_names(message)
    if re.search(r"quota.*(exhausted|exceeded)", message, re.IGNORECASE):
        return "quota"
    if "configuration_availability" in message:  # It comes as a stock-out, but the zone will never have that set-up.
        return "refused"
    scarce = "capacity|internal error|state PREEMPTED|could not be fulfilled|POOL_EXHAUSTED|have available resources"
    if re.search(scarce, message, re.IGNORECASE):
        return "stockout"
    return "refused"


def node_labels(stack: str, **owner: str) -> dict[str, str]:
    """Who owns a node: besides the stack, `run`, `execution` and `expires`, or else `declared`."""
    if "declared" in owner:
        owner["declared"] = slug(owner["declared"], 63)
    return {f"tpuline-{key}": value for key, value in {"stack": stack, **owner}.items()}


def declared_id(stack: str, name: str) -> str:
    """The same at every `pulumi up`, so that a node can be found whatever Pulumi's state says."""
    return f"{PREFIX}{slug(stack, 20)}-{slug(name, 28)}-{digest(f'{stack}/{name}')[:6]}"


def dataflow_prefix(execution: str) -> str:
    """Opens the name of each Dataflow job that an execution starts, so that none has to be on record to be found."""
    return f"tpuline-convert-{digest(execution)[:16]}-"


def ref_for(tpu: Tpu, zone: str, node: str) -> NodeRef:
    # The TPU API takes Flex-start, and a reservation's name, only in a queued request.
    api = api_of(tpu)
    return NodeRef(api, zone, node, "request" if tpu.waits and api == "tpu" else "node")


def new_order(deployment: Deployment, tpu: Tpu, zone: str, spot: bool, hint: str, queue_seconds: float = 0) -> Order:
    """An order whose name no node has had."""
    api, fix = api_of(tpu), "Add the job to tpuline:jobs, and run `pulumi up`."
    if api == "compute" and not deployment.compute:
        raise BadInput(f"{tpu.section}.type: stack '{deployment.stack}' may not rent through Compute Engine. {fix}")
    if not deployment.subnetwork(region_of(zone)):
        raise BadInput(f"{tpu.section}.zones: stack '{deployment.stack}' has no network in {region_of(zone)}. {fix}")
    return Order(
        ref=ref_for(tpu, zone, f"{PREFIX}{slug(hint, 48)}-{secrets.token_hex(4)}"),
        type=tpu.type,
        runtime=runtime_of(tpu),
        tier="flex" if tpu.flex else ("preemptible" if tpu.preemptible else "spot") if spot else None,
        queue_seconds=min(queue_seconds, LONGEST_PENDING) if api == "compute" else queue_seconds,
        labels={"tpuline-flex": "true"} if tpu.flex else {},  # Version 2 of the TPU API does not show it.
        reservation=tpu.reservation,
        disk_gb=tpu.disk_gb or DISK_GB,
    )
