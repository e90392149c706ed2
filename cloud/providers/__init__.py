"""The APIs that rent out machines. The lease, the deadline and the budget exist once, above them."""

from importlib import import_module
from typing import Protocol

from tpuline.cloud.nodes import Node, NodeRef, Order, State
from tpuline.job.documents.deployment import Deployment
from tpuline.job.tpu import Api

PROVIDERS: dict[Api, str] = {
    "tpu": "tpuline.cloud.providers.tpu_api:TpuApi",
    "compute": "tpuline.cloud.providers.compute:ComputeEngine",
}


class Provider(Protocol):
    """Each call is one try, and raises ApiError. No other code knows its API's paths, states or quirks."""

    def connect(self) -> None:
        """Load the client, so that no deadline has to wait for that."""

    def create(self, order: Order) -> str:
        """Returns the operation's name."""

    def result(self, operation: str) -> str | None:
        """None while it runs; then its error, or "" for success."""

    def get(self, ref: NodeRef) -> Node | None: ...

    def listing(self, zone: str) -> list[Node]:
        """The stack's nodes and requests, and maybe others'. The zone "-" stands for all."""

    def delete(self, ref: NodeRef) -> None:
        """With all that belongs to it. It also withdraws a request that is still waiting."""

    def start(self, ref: NodeRef) -> str:
        """Returns the operation's name. Only a declared node is ever started or stopped."""

    def stop(self, ref: NodeRef) -> None: ...

    def deletion_url(self, ref: NodeRef) -> str:
        """Where a deadline sends its DELETE."""

    def stop_url(self, ref: NodeRef) -> str:
        """Where a deadline sends its POST."""

    def parse(self, name: str) -> NodeRef:
        """The node that has this full name."""

    def enforces_time_limit(self, flex: bool) -> bool:
        """Whether Google itself ends a new node at its order's time limit."""

    def gcloud_command(self, verb: str, arguments: list[str], ref: NodeRef, worker: int) -> list[str]:
        """What follows `gcloud` to reach one of the node's hosts, less the project and zone. `verb` is ssh or scp."""

    def hides_preemption(self, ref: NodeRef, state: State | None) -> bool:
        """Whether a spot node that was preempted would look so. With no state, it is gone."""


def providers_of(deployment: Deployment) -> list[Api]:
    """Those that the stack may use."""
    return ["tpu", "compute"] if deployment.compute else ["tpu"]


def open_provider(api: Api, deployment: Deployment) -> Provider:
    module, _, name = PROVIDERS[api].partition(":")
    return getattr(import_module(module), name)(deployment)
