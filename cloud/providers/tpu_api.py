"""The Cloud TPU API: every TPU up to v6e, as a node or through a queued request."""

from contextlib import suppress
from datetime import timedelta
from functools import cached_property

import google.cloud.common  # noqa: F401  It registers the type of an operation's metadata, which parsing one needs.
from google.cloud import tpu_v2
from google.protobuf.json_format import MessageToDict

from tpuline.cloud.auth import SCOPE
from tpuline.cloud.calls import ONCE, api_call, connection, plain_calls, translated
from tpuline.cloud.catalog.regions import region_of
from tpuline.cloud.nodes import Busy, Missing, Node, NodeRef, Order, State
from tpuline.cloud.rest import Rest
from tpuline.job.documents.deployment import Deployment

URL = "https://tpu.googleapis.com/v2"
COLLECTIONS = {"node": "nodes", "request": "queuedResources"}
STATES = {
    **dict.fromkeys(("ACCEPTED", "WAITING_FOR_RESOURCES"), State.WAITING),
    **dict.fromkeys(("CREATING", "PROVISIONING", "STARTING"), State.STARTING),
    "ACTIVE": State.GRANTED,
    "READY": State.READY,
    "STOPPING": State.STOPPING,
    "STOPPED": State.STOPPED,
    "PREEMPTED": State.PREEMPTED,
    "TERMINATED": State.TERMINATED,
    "FAILED": State.REFUSED,
    **dict.fromkeys(("SUSPENDING", "SUSPENDED"), State.SUSPENDED),
    "DELETING": State.DELETING,
}
"""Of nodes and of queued requests."""


def tpu_client(account: str) -> tpu_v2.TpuClient:
    return tpu_v2.TpuClient(**connection(account))


class TpuApi:
    def __init__(self, deployment: Deployment) -> None:
        self.deployment = deployment

    @cached_property
    def _tpu(self) -> tpu_v2.TpuClient:
        return tpu_client(self.deployment.pipeline_account)

    @cached_property
    def _rest(self) -> Rest:
        return plain_calls(self.deployment.pipeline_account)

    def connect(self) -> None:
        """The client came with this module."""

    @api_call
    def create(self, order: Order) -> str:
        parent, node_id = self._parent(order.ref.zone), order.ref.id
        node = tpu_v2.Node(
            accelerator_type=order.type,
            runtime_version=order.runtime,
            labels=order.labels,
            metadata=order.metadata,
            service_account={"email": self.deployment.node_account, "scope": [SCOPE]},
            network_config={
                "network": self.deployment.network,
                "subnetwork": self.deployment.subnetworks[region_of(order.ref.zone)],
                "enable_external_ips": False,
            },
        )
        if order.ref.kind == "node":
            if order.tier:
                node.scheduling_config = tpu_v2.SchedulingConfig({order.tier: True})
            return self._tpu.create_node(parent=parent, node_id=node_id, node=node, **ONCE).operation.name
        request = tpu_v2.QueuedResource(
            tpu={"node_spec": [{"parent": parent, "node_id": node_id, "node": node}]},
            queueing_policy={"valid_until_duration": timedelta(seconds=round(order.queue_seconds))},
            spot={} if order.interruptible else None,
        )
        if order.reservation:
            owner, _, reservation = order.reservation.rpartition("/reservations/")
            owner = owner or f"projects/{self.deployment.project}"
            request.reservation_name = f"{owner}/locations/{order.ref.zone}/reservations/{reservation}"
        if order.tier == "flex":  # It exists only in the alpha version, and in no release of the client.
            body = MessageToDict(tpu_v2.QueuedResource.pb(request)) | {"provisioningModel": "FLEX_START"}
            body["runDuration"] = {"maxRunDuration": f"{order.time_limit}s"}
            return self._rest.ask("tpu", f"v2alpha1/{parent}/queuedResources", body, queuedResourceId=node_id)["name"]
        return self._tpu.create_queued_resource(
            parent=parent, queued_resource_id=node_id, queued_resource=request, **ONCE
        ).operation.name

    @api_call
    def result(self, operation: str) -> str | None:
        # A finished operation holds the whole node, and the client's get_operation fails on any field newer than it.
        found = self._rest.ask("tpu", f"v2/{operation}")
        if not found.get("done"):
            return None
        error = found.get("error", {})
        return (error.get("message") or f"error {error['code']}") if error.get("code") else ""

    @api_call
    def get(self, ref: NodeRef) -> Node | None:
        with suppress(Missing), translated():
            if ref.kind == "request":
                return self._request(self._tpu.get_queued_resource(name=self.path(ref), **ONCE))
            return self._node(self._tpu.get_node(name=self.path(ref), **ONCE))
        return None

    @api_call
    def listing(self, zone: str) -> list[Node]:
        parent = self._parent(zone)
        nodes = list(self._tpu.list_nodes(parent=parent, **ONCE).pages)
        requests = list(self._tpu.list_queued_resources(parent=parent, **ONCE).pages)
        if unseen := [name for pages in (nodes, requests) for page in pages for name in page.unreachable]:
            raise Busy(f"The TPU API could not list {', '.join(unseen)}.")
        found = [self._node(node) for page in nodes for node in page.nodes]
        return found + [self._request(request) for page in requests for request in page.queued_resources]

    @api_call
    def delete(self, ref: NodeRef) -> None:
        if ref.kind == "request":
            self._tpu.delete_queued_resource({"name": self.path(ref), "force": True}, **ONCE)
        else:
            self._tpu.delete_node(name=self.path(ref), **ONCE)

    @api_call
    def start(self, ref: NodeRef) -> str:
        return self._tpu.start_node({"name": self.path(ref)}, **ONCE).operation.name

    @api_call
    def stop(self, ref: NodeRef) -> None:
        self._tpu.stop_node({"name": self.path(ref)}, **ONCE)

    def deletion_url(self, ref: NodeRef) -> str:
        return f"{URL}/{self.path(ref)}{'?force=true' if ref.kind == 'request' else ''}"

    def stop_url(self, ref: NodeRef) -> str:
        return f"{URL}/{self.path(ref)}:stop"

    def path(self, ref: NodeRef) -> str:
        return f"{self._parent(ref.zone)}/{COLLECTIONS[ref.kind]}/{ref.id}"

    def parse(self, name: str) -> NodeRef:
        *_, zone, collection, node = name.split("/")
        return NodeRef("tpu", zone, node, "request" if collection == COLLECTIONS["request"] else "node")

    def enforces_time_limit(self, flex: bool) -> bool:
        return flex

    def gcloud_command(self, verb: str, arguments: list[str], ref: NodeRef, worker: int) -> list[str]:
        # Only the alpha commands go through IAP.
        return ["alpha", "compute", "tpus", "tpu-vm", verb, *arguments, f"--worker={worker}"]

    def hides_preemption(self, ref: NodeRef, state: State | None) -> bool:
        return ref.kind == "request"  # Google deletes a request's node when it preempts it.

    def _parent(self, zone: str) -> str:
        return f"projects/{self.deployment.project}/locations/{zone}"

    def _node(self, node: tpu_v2.Node) -> Node:
        status = _status(node.state)
        return Node(
            ref=self.parse(node.name),
            state=STATES.get(status, State.IMPAIRED),
            name=node.name,
            status=status,
            type=node.accelerator_type,
            spot=node.scheduling_config.spot or node.scheduling_config.preemptible,
            labels=dict(node.labels),
            detail=node.health_description,
            unresponsive=node.health == tpu_v2.Node.Health.TIMEOUT,
        )

    def _request(self, request: tpu_v2.QueuedResource) -> Node:
        node = next((spec.node for spec in request.tpu.node_spec), tpu_v2.Node())
        status = _status(request.state.state)
        return Node(
            ref=self.parse(request.name),
            state=STATES.get(status, State.IMPAIRED),
            name=request.name,
            status=status,
            type=node.accelerator_type,
            spot="spot" in request,
            labels=dict(node.labels),
            detail=request.state.failed_data.error.message,
        )


def _status(state: object) -> str:
    return getattr(state, "name", "UNKNOWN")  # A state newer than the client arrives as a number.
