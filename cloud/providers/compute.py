"""Compute Engine: TPUs of one host, GPUs and plain machines. Google itself deletes each at a time limit."""

import json
import uuid
from contextlib import suppress
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any, NoReturn

from tpuline.cloud.auth import SCOPE
from tpuline.cloud.calls import ONCE, api_call, connection, plain_calls, translated
from tpuline.cloud.catalog.accelerators import ACCELERATORS, MACHINES, accelerator
from tpuline.cloud.catalog.regions import region_of
from tpuline.cloud.nodes import SHORTEST_PENDING, ApiError, Busy, Missing, Node, NodeRef, Order, State, node_labels
from tpuline.cloud.rest import Rest
from tpuline.job.documents.deployment import Deployment
from tpuline.job.errors import BadInput

if TYPE_CHECKING:
    from google.cloud import compute_v1

STATES = {
    "PENDING": (State.WAITING, "WAITING_FOR_RESOURCES"),
    "PROVISIONING": (State.STARTING, "PROVISIONING"),
    "STAGING": (State.STARTING, "PROVISIONING"),
    "RUNNING": (State.READY, "READY"),
    "PENDING_STOP": (State.STOPPING, "STOPPING"),
    # Being deleted or preempted looks like being stopped. One that only stops shows as stopped next.
    **dict.fromkeys(("STOPPING", "DEPROVISIONING"), (State.DELETING, "STOPPING")),
    **dict.fromkeys(("STOPPED", "TERMINATED"), (State.STOPPED, "STOPPED")),
    "SUSPENDING": (State.SUSPENDED, "SUSPENDING"),
    "SUSPENDED": (State.SUSPENDED, "SUSPENDED"),
}
"""By an instance's status: its state, and the TPU API's word for that."""
TYPES = {
    (known.instance.machine_type, "+" in name): name
    for name, known in (ACCELERATORS | MACHINES).items()
    if known.instance
}
"""By the machine type, and whether a GPU is attached to it."""


class ComputeEngine:
    """Google's client takes seconds to import, so it is loaded only once there is a machine to deal with."""

    def __init__(self, deployment: Deployment) -> None:
        self.deployment = deployment

    @cached_property
    def _library(self) -> Any:
        return import_module("google.cloud.compute_v1")

    @cached_property
    def _instances(self) -> "compute_v1.InstancesClient":
        return self._library.InstancesClient(**connection(self.deployment.pipeline_account))

    @cached_property
    def _operations(self) -> "compute_v1.ZoneOperationsClient":
        return self._library.ZoneOperationsClient(**connection(self.deployment.pipeline_account))

    @cached_property
    def _rest(self) -> Rest:
        return plain_calls(self.deployment.pipeline_account)

    @api_call
    def connect(self) -> None:
        self._instances, self._operations  # noqa: B018

    @api_call
    def create(self, order: Order) -> str:
        # A second try after a lost reply then gets the first one's operation, with its error.
        request_id = str(uuid.uuid5(uuid.NAMESPACE_URL, self.path(order.ref)))
        request = {"instance_resource": self._instance(order), "request_id": request_id, **self._place(order.ref.zone)}
        return f"zones/{order.ref.zone}/operations/{self._instances.insert_unary(request, **ONCE).name}"

    @api_call
    def result(self, operation: str) -> str | None:
        _, zone, _, name = operation.split("/")
        found = self._operations.get(operation=name, **self._place(zone), **ONCE)
        if found.status != self._library.Operation.Status.DONE:
            return None
        return " ".join(map(_error, found.error.errors))

    @api_call
    def get(self, ref: NodeRef) -> Node | None:
        with suppress(Missing), translated():
            return self._node(self._instances.get(instance=ref.id, **self._place(ref.zone), **ONCE))
        return None

    @api_call
    def listing(self, zone: str) -> list[Node]:
        [(label, stack)] = node_labels(self.deployment.stack).items()
        scope = "aggregated" if zone == "-" else f"zones/{zone}"
        path, found = f"compute/v1/projects/{self.deployment.project}/{scope}/instances", []
        for page in self._rest.pages("compute", path, filter=f'labels.{label} = "{stack}"'):
            if unseen := page.get("unreachables"):
                raise Busy(f"Compute Engine could not list {', '.join(unseen)}.")
            if zone == "-":
                found += [each for listed in page.get("items", {}).values() for each in listed.get("instances", [])]
            else:
                found += page.get("items", [])
        return [
            self._node(self._library.Instance.from_json(json.dumps(each), ignore_unknown_fields=True)) for each in found
        ]

    @api_call
    def delete(self, ref: NodeRef) -> None:
        self._instances.delete_unary(instance=ref.id, **self._place(ref.zone), **ONCE)

    def start(self, ref: NodeRef) -> NoReturn:
        raise ApiError(f"tpuline cannot stop or start a Compute Engine machine. Delete {ref.id}, and rent another.")

    stop = stop_url = start

    def deletion_url(self, ref: NodeRef) -> str:
        return f"https://compute.googleapis.com/compute/v1/{self.path(ref)}"

    def path(self, ref: NodeRef) -> str:
        return f"projects/{self.deployment.project}/zones/{ref.zone}/instances/{ref.id}"

    def parse(self, name: str) -> NodeRef:
        *_, zone, _, instance = name.split("/")
        return NodeRef("compute", zone, instance)

    def enforces_time_limit(self, flex: bool) -> bool:
        return True

    def gcloud_command(self, verb: str, arguments: list[str], ref: NodeRef, worker: int) -> list[str]:
        if worker:
            raise BadInput(f"{ref.id} has only one host. Leave out --worker.")
        return ["compute", verb, *arguments]

    def hides_preemption(self, ref: NodeRef, state: State | None) -> bool:
        return state in (State.STOPPING, State.DELETING, None)  # Google deletes an instance when it preempts it.

    def _place(self, zone: str) -> dict[str, Any]:
        return {"project": self.deployment.project, "zone": zone}

    def _instance(self, order: Order) -> dict[str, Any]:
        kind, zone, deployment = accelerator(order.type), order.ref.zone, self.deployment
        assert kind.instance
        disk = {
            "source_image": order.runtime,
            "disk_size_gb": order.disk_gb,
            "disk_type": f"zones/{zone}/diskTypes/{kind.instance.disk_type}",
        }
        instance: dict[str, Any] = {
            "name": order.ref.id,
            "machine_type": f"zones/{zone}/machineTypes/{kind.instance.machine_type}",
            "disks": [{"boot": True, "auto_delete": True, "initialize_params": disk}],
            # With no access config, it gets no public address.
            "network_interfaces": [{"subnetwork": deployment.subnetwork(region_of(zone))}],
            "service_accounts": [{"email": deployment.node_account, "scopes": [SCOPE]}],
            "labels": order.labels,
            "metadata": {"items": [{"key": key, "value": value} for key, value in order.metadata.items()]},
            "scheduling": {
                "provisioning_model": _provisioning_model(order),
                "max_run_duration": {"seconds": order.time_limit},
                "instance_termination_action": "DELETE",
                "automatic_restart": False,  # The time limit would start again.
                "on_host_maintenance": "MIGRATE" if kind.device == "CPU" and not order.tier else "TERMINATE",
            },
        }
        if kind.machine and kind.machine.gpu and (attachment := kind.machine.gpu.attachment):
            gpus = {"accelerator_type": f"zones/{zone}/acceleratorTypes/{attachment}", "accelerator_count": kind.chips}
            instance["guest_accelerators"] = [gpus]
        if order.tier == "flex":
            wait = max(round(order.queue_seconds), SHORTEST_PENDING)
            instance["params"] = {"request_valid_for_duration": {"seconds": wait}}
            instance["reservation_affinity"] = {"consume_reservation_type": "NO_RESERVATION"}
        if order.reservation:
            instance["reservation_affinity"] = {
                "consume_reservation_type": "SPECIFIC_RESERVATION",
                "key": "compute.googleapis.com/reservation-name",
                "values": [order.reservation],
            }
        return instance

    def _node(self, instance: "compute_v1.Instance") -> Node:
        machine_type = _last_part(instance.machine_type)
        ref = NodeRef("compute", _last_part(instance.zone), instance.name)
        state, status = STATES.get(instance.status, (State.IMPAIRED, instance.status))
        return Node(
            ref=ref,
            state=state,
            name=self.path(ref),
            status=status,
            # Google lists the accelerators that a type includes, too.
            type=TYPES.get((machine_type, bool(instance.guest_accelerators)))
            or TYPES.get((machine_type, False), machine_type),
            spot=instance.scheduling.provisioning_model == "SPOT",
            labels=dict(instance.labels),
            detail=instance.status_message,
            unresponsive=instance.status == "REPAIRING",
        )


def _last_part(url: str) -> str:
    return url.rpartition("/")[2]


def _provisioning_model(order: Order) -> str:
    # Reservations of TPUs and H100s bind their machines. Those of other types are used by standard ones.
    kind = accelerator(order.type)
    if order.reservation and (kind.device == "TPU" or kind.generation == "a3"):
        return "RESERVATION_BOUND"
    return "FLEX_START" if order.tier == "flex" else "SPOT" if order.tier else "STANDARD"


def _error(error: "compute_v1.Errors") -> str:
    reasons = [detail.error_info.reason for detail in error.error_details if detail.error_info.reason]
    return f"{error.message} ({', '.join([error.code, *reasons])})"
