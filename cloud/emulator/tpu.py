"""The Cloud TPU API v2, as far as tpuline, Pulumi and gcloud use it."""

import re
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

from tpuline.cloud.accelerators import ACCELERATORS
from tpuline.cloud.emulator import machines
from tpuline.cloud.emulator.faults import Faults
from tpuline.cloud.emulator.state import Json, Refusal, State, invalid, not_found, timestamp
from tpuline.cloud.nodes import id_of, is_queued, node_of, zone_of

TYPES = "type.googleapis.com/google"
LATENCY = 0.05
KEPT_OPERATIONS = 20
MAX_HOSTS = 16
PATCHABLE = ("description", "tags", "labels", "metadata")


@dataclass
class TpuApi:
    home: Path
    state: State
    faults: Faults
    replicas: int | None

    def advance(self) -> None:
        """Let happen what is due: operations end, queues time out, and machines show their faults."""
        resources, now = self.state.resources, time.time()
        for change in [change for change in self.state.pending if change["at"] <= now]:
            self.state.pending.remove(change)
            self._finish(change)
        for name, machine in list(self.state.machines.items()):
            if resources[name]["state"] == "READY":
                resources[name] |= machines.symptoms(self.home, name, machine)
                if resources[name]["state"] != "READY":
                    self._power_off(name)
                    if request := resources[name].get("queuedResource"):
                        resources[request]["state"] = {"state": "SUSPENDED", "stateInitiator": "SERVICE"}

    def create_node(self, name: str, node: Json) -> Json:
        self._validate(name, node)
        if error := self._over_quota(name, node) or self._stockout(name):
            return self._begin("create", name, error=error)
        self._build(name, node)
        return self._begin("create", name, {name: {"state": "READY"}})

    def create_request(self, name: str, request: Json) -> Json:
        spec = request["tpu"]["nodeSpec"][0]
        node_name = f"{spec['parent']}/nodes/{spec['nodeId']}"
        self._validate(name, spec["node"])
        if error := self._over_quota(name, spec["node"]):
            raise Refusal(429, "RESOURCE_EXHAUSTED", error["message"])
        self.state.resources[name] = request | {"name": name, "createTime": timestamp(time.time())}
        if self._stockout(name):
            self.state.resources[name]["state"] = {"state": "WAITING_FOR_RESOURCES"}
            if wait := request.get("queueingPolicy", {}).get("validUntilDuration"):
                error = {"code": 8, "message": "The request could not be fulfilled in the time allowed."}
                failed = {"state": {"state": "FAILED", "failedData": {"error": error}}}
                self.state.pending.append({"at": time.time() + float(wait[:-1]), "target": name, "set": {name: failed}})
            return self._begin("create", name)
        self.state.resources[name]["state"] = {"state": "PROVISIONING"}
        self._build(node_name, spec["node"] | {"queuedResource": name, "schedulingConfig": {"spot": "spot" in request}})
        return self._begin("create", name, {name: {"state": {"state": "ACTIVE"}}, node_name: {"state": "READY"}})

    def delete(self, name: str, force: bool) -> Json:
        found = self.get(name)
        state = found["state"]["state"] if is_queued(name) else found["state"]
        if state in ("PROVISIONING", "CREATING") or (state == "ACTIVE" and not force):
            raise Refusal(400, "FAILED_PRECONDITION", f"Deletion is not supported when state is {state}")
        changes: dict[str, Json | None] = {name: None}
        if node := self.state.resources.get(node_of(name)):
            self._power_off(node["name"])
            node["state"], changes[node["name"]] = "DELETING", None
        if is_queued(name):
            found["state"] = {"state": "DELETING"}
        elif request := found.get("queuedResource"):
            changes[request] = {"state": {"state": "SUSPENDED", "stateInitiator": "USER"}}
        return self._begin("delete", name, changes)

    def stop(self, name: str) -> Json:
        node = self._in_state(name, "READY")
        if len(node["networkEndpoints"]) > 1:
            raise invalid("Stopping is only supported for single-host TPUs")
        self._power_off(name)
        node["state"] = "STOPPING"
        return self._begin("stop", name, {name: {"state": "STOPPED"}})

    def start(self, name: str) -> Json:
        node = self._in_state(name, "STOPPED")
        if error := self._stockout(name):
            return self._begin("start", name, error=error)
        node["state"] = "STARTING"
        self._boot(node)
        return self._begin("start", name, {name: {"state": "READY"}})

    def patch(self, name: str, node: Json, mask: str) -> Json:
        self.get(name)
        if fixed := set(mask.split(",")) - set(PATCHABLE):
            raise invalid(f"Cannot update {', '.join(sorted(fixed))}")
        return self._begin("update", name, {name: {key: node.get(key) for key in mask.split(",")}})

    def get(self, name: str) -> Json:
        if name not in self.state.resources:
            raise not_found(name)
        return self.state.resources[name]

    def _in_state(self, name: str, state: str) -> Json:
        if (node := self.get(name))["state"] != state:
            raise Refusal(400, "FAILED_PRECONDITION", f"That is not supported while in state {node['state']}")
        return node

    def _validate(self, name: str, node: Json) -> None:
        kind = ACCELERATORS.get(node.get("acceleratorType", ""))
        if not re.fullmatch(r"[a-z]([a-z0-9-]{0,61}[a-z0-9])?", id_of(name)):
            raise invalid(f"Invalid resource name '{name}'")
        if name in self.state.resources:
            raise Refusal(409, "ALREADY_EXISTS", f"Resource '{name}' already exists")
        if not kind or zone_of(name) not in kind.zones:
            raise invalid(f"The accelerator {node.get('acceleratorType')} was not found in zone {zone_of(name)}")
        if not node.get("runtimeVersion"):
            raise invalid("runtimeVersion is required")
        if kind.hosts > MAX_HOSTS:
            raise invalid(f"The emulator stands in for at most {MAX_HOSTS} hosts. Rehearse with a smaller tpu.type")
        for key, value in node.get("labels", {}).items():
            if not re.fullmatch(r"[a-z][a-z0-9_-]{0,62}=[a-z0-9_-]{0,63}", f"{key}={value}"):
                raise invalid(f"Invalid label {key}={value}")

    def _over_quota(self, name: str, node: Json) -> Json | None:
        held = {node_of(other["name"]) for kind in ("nodes", "queuedResources") for other in self.state.of_kind(kind)}
        if self.faults.quota is None or len(held) < self.faults.quota:
            return None
        quota = f"TPU{node['acceleratorType'].partition('-')[0].title()}PerProjectPerZoneForTPUAPI"
        message = f"Quota '{quota}' exhausted. Limit {self.faults.quota} in zone {zone_of(name)}"
        failure = {"@type": f"{TYPES}.rpc.QuotaFailure", "violations": [{"description": message}]}
        return {"code": 8, "message": message, "details": [failure]}

    def _stockout(self, name: str) -> Json | None:
        message = f'There is no more capacity in the zone "{zone_of(name)}"; you can try in another zone'
        return {"code": 8, "message": message} if zone_of(name) in self.faults.stockouts else None

    def _build(self, name: str, node: Json) -> None:
        self.state.resources[name] = node | {
            "name": name,
            "id": str(uuid.uuid4().int >> 66),
            "state": "CREATING",
            "apiVersion": "V2",
            "bootDiskConfig": {},  # Like Google, send a field that its Python client lacks.
            "createTime": timestamp(time.time()),
            "networkEndpoints": [{"ipAddress": "127.0.0.1", "port": 8470}]
            * ACCELERATORS[node["acceleratorType"]].hosts,
        }
        self._boot(self.state.resources[name])

    def _boot(self, node: Json) -> None:
        node["health"] = "HEALTHY"
        machines.disk(self.home, node["name"]).mkdir(parents=True, exist_ok=True)
        if "tpuline-bucket" in (node.get("metadata") or {}):
            halt = self.faults.halts.pop(0) if self.faults.halts else None
            self.state.machines[node["name"]] = machines.boot(self.home, node, self.replicas, halt)

    def _power_off(self, name: str) -> None:
        self.state.machines.pop(name, None)
        machines.power_off(self.home, name)

    def _begin(self, verb: str, target: str, changes: Json | None = None, error: Json | None = None) -> Json:
        """An operation that will soon change some resources' fields, or delete those that map to None."""
        name, now = f"{target.rsplit('/', 2)[0]}/operations/operation-{uuid.uuid4().hex}", time.time()
        metadata = {"@type": f"{TYPES}.cloud.common.OperationMetadata", "createTime": timestamp(now)}
        metadata |= {"target": target, "verb": verb, "apiVersion": "v2"}
        self.state.resources[name] = {"name": name, "metadata": metadata, "done": False}
        change = {"at": now + LATENCY, "operation": name, "target": target, "set": changes or {}, "error": error}
        self.state.pending.append(change)
        for old in [each for each in self.state.of_kind("operations") if each["done"]][:-KEPT_OPERATIONS]:
            del self.state.resources[old["name"]]
        return self.state.resources[name]

    def _finish(self, change: Json) -> None:
        resources = self.state.resources
        for name, fields in change["set"].items():
            if fields is None:
                resources.pop(name, None)
            elif name in resources and resources[name]["state"] not in ("DELETING", {"state": "DELETING"}):
                resources[name] |= fields
        if operation := resources.get(change.get("operation", "")):
            kind = "QueuedResource" if is_queued(change["target"]) else "Node"
            response = {"@type": f"{TYPES}.protobuf.Empty"}
            if target := resources.get(change["target"]):
                response = {"@type": f"{TYPES}.cloud.tpu.v2.{kind}", **target}
            operation["metadata"]["endTime"] = timestamp(time.time())
            operation |= {"done": True} | ({"error": change["error"]} if change["error"] else {"response": response})
