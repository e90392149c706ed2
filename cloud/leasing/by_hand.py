"""The TPU nodes of `tpu create`, which a job can name as it names a declared one."""

import time

from tpuline.cloud.storage.bucket import Bucket
from tpuline.job import layout
from tpuline.job.base import Stored
from tpuline.job.documents.deployment import DeclaredNode, Deployment


class NodesByHand(Stored):
    nodes: dict[str, DeclaredNode] = {}


def named_nodes(bucket: Bucket, deployment: Deployment) -> dict[str, DeclaredNode]:
    """All that `tpu.node` may name."""
    return deployment.nodes | _alive(bucket.find(layout.by_hand(deployment.stack), NodesByHand) or NodesByHand())


def note_node(bucket: Bucket, stack: str, node: DeclaredNode) -> None:
    def add(stored: NodesByHand) -> None:
        stored.nodes = _alive(stored) | {node.id: node}

    bucket.update(layout.by_hand(stack), NodesByHand, add, create=True)


def _alive(stored: NodesByHand) -> dict[str, DeclaredNode]:
    return {name: node for name, node in stored.nodes.items() if (node.until or 0) > time.time()}
