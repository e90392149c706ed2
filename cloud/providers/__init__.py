"""The APIs that rent out machines. The lease, the deadline and the budget exist once, above them."""

from importlib import import_module
from typing import Protocol

from tpuline.cloud.nodes import Node, Order
from tpuline.job.deployment import Deployment
from tpuline.job.tpu import Api

PROVIDERS: dict[Api, str] = {
    "tpu": "tpuline.cloud.providers.tpu_api:TpuApi",
    "compute": "tpuline.cloud.providers.compute:ComputeEngine",
}


class Provider(Protocol):
    """Each call is one try, and raises ApiError. Names are in full, and states are the TPU API's."""

    def connect(self) -> None:
        """Load the client, so that no deadline has to wait for that."""

    def create(self, order: Order) -> str:
        """Returns the operation's name."""

    def result(self, operation: str) -> str | None:
        """None while it runs; then its error, or "" for success."""

    def get(self, name: str) -> Node | None: ...

    def listing(self, zone: str) -> list[Node]:
        """The stack's nodes and requests, and maybe others'. The zone "-" stands for all."""

    def delete(self, name: str) -> None:
        """With all that belongs to it. It also withdraws a request that is still waiting."""

    def deletion_url(self, name: str) -> str:
        """Where a deadline sends its DELETE."""


def open_provider(api: Api, deployment: Deployment) -> Provider:
    module, _, name = PROVIDERS[api].partition(":")
    return getattr(import_module(module), name)(deployment)
