"""Google's TPU and Cloud Tasks clients, over REST, behind the few calls that the lease makes."""

import os
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any

import google.auth
import google.cloud.common  # Registers the type of an operation's metadata, without which no operation can be parsed.
from google.api_core.exceptions import GoogleAPICallError, from_http_response
from google.auth import credentials, exceptions
from google.auth.transport.requests import AuthorizedSession
from google.cloud import tpu_v2
from google.protobuf.json_format import ParseError
from requests import RequestException

from tpuline.cloud.accelerators import region_of
from tpuline.cloud.clock import moment
from tpuline.cloud.nodes import ApiError, Busy, Exists, Missing, Node, Order, WrongState, id_of, is_queued, zone_of
from tpuline.job.site import Site

if TYPE_CHECKING:
    from google.cloud import tasks_v2

ENDPOINT = "TPULINE_API_ENDPOINT"
ONCE: dict[str, Any] = {"timeout": 15, "retry": None}
"""The lease does its own retrying, between renewals."""
SCOPE = "https://www.googleapis.com/auth/cloud-platform"


class _Named(credentials.AnonymousCredentials):
    """Tells the emulator who calls. No real token goes to it."""

    def __init__(self, account: str) -> None:
        super().__init__()
        self.account = account

    def before_request(self, request: object, method: str, url: str, headers: MutableMapping[str, str]) -> None:
        headers["authorization"] = f"Bearer {self.account}"


def _connection(account: str) -> dict[str, Any]:
    if endpoint := os.environ.get(ENDPOINT):
        return {"transport": "rest", "client_options": {"api_endpoint": endpoint}, "credentials": _Named(account)}
    return {"transport": "rest"}


def tpu_client(account: str) -> tpu_v2.TpuClient:
    return tpu_v2.TpuClient(**_connection(account))


def tasks_client(account: str) -> "tasks_v2.CloudTasksClient":
    from google.cloud import tasks_v2

    return tasks_v2.CloudTasksClient(**_connection(account))


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except GoogleAPICallError as error:
        raise _meaning(int(error.code or 500), error.message) from error
    except (RequestException, exceptions.TransportError) as error:
        raise Busy(f"Google Cloud did not answer: {error}") from error
    except ParseError as error:  # As when a reply is lost, the call may have taken effect.
        raise Busy(f"Google Cloud's answer could not be read: {error}") from error
    except exceptions.GoogleAuthError as error:
        raise ApiError(f"{error} Run `gcloud auth application-default login`.") from error


def _meaning(status: int, message: str) -> ApiError:
    if status == 404:
        return Missing(message)
    if status == 409 and "exist" in message:
        return Exists(message)
    if status == 409 or (status == 400 and "state" in message):
        return WrongState(message)
    # Status 429 stands both for too many calls and for too many TPUs.
    if status == 429 and ("ForTPUAPI" in message or "capacity" in message):
        return ApiError(message)
    return Busy(message) if status in (408, 429, 499) or status >= 500 else ApiError(message)


class Apis:
    """Each method is one try, and raises ApiError. A name is a node's or a queued request's, in full."""

    def __init__(self, site: Site) -> None:
        self.site = site

    @cached_property
    def _tpu(self) -> tpu_v2.TpuClient:
        return tpu_client(self.site.pipeline_account)

    @cached_property
    def _tasks(self) -> "tasks_v2.CloudTasksClient":
        return tasks_client(self.site.pipeline_account)

    @cached_property
    def _session(self) -> AuthorizedSession:
        named = _connection(self.site.pipeline_account).get("credentials")
        return AuthorizedSession(named or google.auth.default([SCOPE])[0])

    @_translated()
    def create(self, order: Order) -> str:
        """Returns the operation's name."""
        parent, node_id = order.name.rsplit("/", 2)[0], id_of(order.name)
        node = tpu_v2.Node(
            accelerator_type=order.type,
            runtime_version=order.runtime,
            labels=order.labels,
            metadata=order.metadata,
            service_account={"email": self.site.node_account, "scope": [SCOPE]},
            network_config={
                "network": self.site.network,
                "subnetwork": self.site.subnetworks[region_of(zone_of(order.name))],
                "enable_external_ips": False,
            },
        )
        if not is_queued(order.name):
            if order.tier:
                node.scheduling_config = tpu_v2.SchedulingConfig({order.tier: True})
            return self._tpu.create_node(parent=parent, node_id=node_id, node=node, **ONCE).operation.name
        request = tpu_v2.QueuedResource(
            tpu={"node_spec": [{"parent": parent, "node_id": node_id, "node": node}]},
            queueing_policy={"valid_until_duration": timedelta(seconds=round(order.queue_seconds))},
            spot={} if order.tier else None,
        )
        return self._tpu.create_queued_resource(
            parent=parent, queued_resource_id=node_id, queued_resource=request, **ONCE
        ).operation.name

    @_translated()
    def result(self, operation: str) -> str | None:
        """None while it runs; then its error, or "" for success."""
        # A finished operation holds the whole node, and the client's get_operation fails on any field newer than it.
        reply = self._session.get(f"{self._tpu.transport.host}/v2/{operation}", timeout=ONCE["timeout"])
        if not reply.ok:
            raise from_http_response(reply)
        found = reply.json()
        if not found.get("done"):
            return None
        error = found.get("error", {})
        return (error.get("message") or f"error {error['code']}") if error.get("code") else ""

    def get(self, name: str) -> Node | None:
        with suppress(Missing), _translated():
            if is_queued(name):
                return _request(self._tpu.get_queued_resource(name=name, **ONCE))
            return _node(self._tpu.get_node(name=name, **ONCE))
        return None

    @_translated()
    def listing(self, zone: str) -> list[Node]:
        """The project's nodes and queued requests. The zone "-" stands for all."""
        parent = f"projects/{self.site.project}/locations/{zone}"
        nodes = list(self._tpu.list_nodes(parent=parent, **ONCE).pages)
        requests = list(self._tpu.list_queued_resources(parent=parent, **ONCE).pages)
        if unseen := [name for pages in (nodes, requests) for page in pages for name in page.unreachable]:
            raise Busy(f"The TPU API could not list {', '.join(unseen)}.")
        found = [_node(node) for page in nodes for node in page.nodes]
        return found + [_request(request) for page in requests for request in page.queued_resources]

    @_translated()
    def delete(self, name: str) -> None:
        if is_queued(name):
            self._tpu.delete_queued_resource({"name": name, "force": True}, **ONCE)
        else:
            self._tpu.delete_node(name=name, **ONCE)

    @_translated()
    def start(self, name: str) -> str:
        return self._tpu.start_node({"name": name}, **ONCE).operation.name

    @_translated()
    def stop(self, name: str) -> None:
        self._tpu.stop_node({"name": name}, **ONCE)

    @_translated()
    def create_task(self, task: str, due: float, name: str, stop: bool, retry_seconds: int | None) -> None:
        """Have Google delete or stop a node at a given time. By default it retries as the queue says."""
        suffix = ":stop" if stop else "?force=true" if is_queued(name) else ""
        body: dict[str, Any] = {
            "name": f"{self.site.queue}/tasks/{task}",
            "schedule_time": moment(due),
            "http_request": {
                "http_method": "POST" if stop else "DELETE",
                "url": f"https://tpu.googleapis.com/v2/{name}{suffix}",
                "oauth_token": {"service_account_email": self.site.deadline_account, "scope": SCOPE},
            },
        }
        if retry_seconds:
            body["retry_config"] = {
                "max_attempts": 3,
                "max_retry_duration": timedelta(seconds=retry_seconds),
                "min_backoff": timedelta(seconds=5),
                "max_backoff": timedelta(seconds=20),
            }
        self._tasks.create_task({"parent": self.site.queue, "task": body}, **ONCE)

    def delete_task(self, task: str) -> None:
        with suppress(Missing), _translated():
            self._tasks.delete_task(name=f"{self.site.queue}/tasks/{task}", **ONCE)

    @_translated()
    def tasks(self) -> dict[str, float]:
        """When each task that has not yet fired is due; 0 for one that is being retried."""
        listed = self._tasks.list_tasks({"parent": self.site.queue}, **ONCE)
        return {id_of(task.name): 0 if task.dispatch_count else task.schedule_time.timestamp() for task in listed}


def _node(node: tpu_v2.Node) -> Node:
    return Node(
        name=node.name,
        state=getattr(node.state, "name", "UNKNOWN"),  # A state newer than the client arrives as a number.
        type=node.accelerator_type,
        spot=node.scheduling_config.spot or node.scheduling_config.preemptible,
        labels=dict(node.labels),
        detail=node.health_description,
        unresponsive=node.health == tpu_v2.Node.Health.TIMEOUT,
    )


def _request(request: tpu_v2.QueuedResource) -> Node:
    node = next((spec.node for spec in request.tpu.node_spec), tpu_v2.Node())
    return Node(
        name=request.name,
        state=getattr(request.state.state, "name", "UNKNOWN"),
        type=node.accelerator_type,
        spot="spot" in request,
        labels=dict(node.labels),
        detail=request.state.failed_data.error.message,
    )
