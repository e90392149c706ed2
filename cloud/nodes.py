"""Nodes and queued requests in plain terms, and what the API's errors mean."""

import re
from dataclasses import dataclass, field
from typing import Literal

from tpuline.job.errors import TpulineError


class ApiError(TpulineError):
    """A cloud API refused a call."""


class Busy(ApiError):
    """The call may or may not have taken effect, and may work later."""


class Missing(ApiError):
    pass


class Exists(ApiError):
    pass


class WrongState(ApiError):
    """The node cannot do that now."""


@dataclass(frozen=True)
class Order:
    """A node to create."""

    name: str
    """Its full name; for a queued request, the request's."""
    type: str
    runtime: str
    tier: Literal["spot", "preemptible"] | None = None
    queue_seconds: float = 0
    labels: dict[str, str] = field(default_factory=dict)
    metadata: dict[str, str] = field(default_factory=dict)


@dataclass
class Node:
    """A node or a queued request, as the API last showed it."""

    name: str
    state: str
    type: str = ""
    spot: bool = False
    labels: dict[str, str] = field(default_factory=dict)
    detail: str = ""
    unresponsive: bool = False

    @property
    def id(self) -> str:
        return id_of(self.name)

    @property
    def zone(self) -> str:
        return zone_of(self.name)


def full_name(project: str, zone: str, node: str, queued: bool = False) -> str:
    return f"projects/{project}/locations/{zone}/{'queuedResources' if queued else 'nodes'}/{node}"


def is_queued(name: str) -> bool:
    return "/queuedResources/" in name


def node_of(name: str) -> str:
    """A queued request's node has the request's id."""
    return name.replace("/queuedResources/", "/nodes/")


def id_of(name: str) -> str:
    return name.rpartition("/")[2]


def zone_of(name: str) -> str:
    return name.split("/")[3]


def refusal(message: str) -> Literal["quota", "stockout", "refused"]:
    """Why a request got no node. Quota and capacity share code 8, so only the text tells them apart."""
    if re.search(r"quota.*(exhausted|exceeded)", message, re.IGNORECASE):
        return "quota"
    if re.search(r"capacity|internal error|state PREEMPTED|could not be fulfilled", message, re.IGNORECASE):
        return "stockout"
    return "refused"
