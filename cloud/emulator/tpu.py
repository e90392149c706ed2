"""The Cloud TPU API, as far as tpuline, Pulumi and gcloud use it."""

import time
import uuid

from tpuline.cloud.catalog.accelerators import ACCELERATORS
from tpuline.cloud.emulator import machines
from tpuline.cloud.emulator.loopback import HttpError, Json, invalid, not_found
from tpuline.cloud.emulator.names import is_node, is_queued, node_of, zone_of
from tpuline.cloud.emulator.service import KEPT_OPERATIONS, LATENCY, Service, check_names
from tpuline.cloud.emulator.state import timestamp

TYPES = "type.googleapis.com/google"
MAX_HOSTS = 16
PATCHABLE = ("description", "tags", "labels", "metadata")
ALPHA_ONLY = ("provisioningModel", "runDuration")


class TpuApi(Service):
    def advance(self) -> None:
        """Let happen what is due: operations end, queues time out, and machines show their faults."""
        resources, now = self.state.resources, time.time()
        for change in [change for change in self.state.pending if change["at"] <= now]:
            self.state.pending.remove(change)
            self._finish(change)
        for name, machine in list(self.state.machines.items()):
            if is_node(name) and resources[name]["state"] == "READY":
                resources[name] |= machines.symptoms(self.home, name, machine)
                if resources[name]["state"] != "READY":
                    self.power_off(name)
                    if request := resources[name].get("queuedResource"):
                        resources[request]["state"] = {"state": "SUSPENDED", "stateInitiator": "SERVICE"}

    def create_node(self, name: str, node: Json) -> Json:
        self._validate(name, node)
        if error := self._over_quota(name, node) or self._stockout(name):
            return self._begin("create", name, error=error)
        self._build(name, node)
        return self._begin("create", name, {name: {"state": "READY"}})

    def create_request(self, name: str, request: Json, alpha: bool = False) -> Json:
        model, duration = (request.pop(key, None) for key in ALPHA_ONLY)
        if (model or duration) and not alpha:
            raise invalid(f"Cannot find field: version 2 has no {' or '.join(ALPHA_ONLY)}")
        if model == "FLEX_START" and not duration:
            raise invalid("FLEX_START needs a runDuration")
        spec = request["tpu"]["nodeSpec"][0]
        node_name = f"{spec['parent']}/nodes/{spec['nodeId']}"
        self._validate(name, spec["node"])
        if error := self._over_quota(name, spec["node"]):
            raise HttpError(429, error["message"], "RESOURCE_EXHAUSTED")
        self.state.resources[name] = request | {"name": name, "createTime": timestamp(time.time())}
        if self._stockout(name):
            self.state.resources[name]["state"] = {"state": "WAITING_FOR_RESOURCES"}
            if wait := request.get("queueingPolicy", {}).get("validUntilDuration"):
                error = {"code": 8, "message": "The request could not be fulfilled in the time allowed."}
                failed = {"state": {"state": "FAILED", "failedData": {"error": error}}}
                self.state.pending.append({"at": time.time() + float(wait[:-1]), "target": name, "set": {name: failed}})
            return self._begin("create", name)
        self.state.resources[name]["state"] = {"state": "PROVISIONING"}
        if duration:  # Then the node goes, and the request stays.
            ends, over = time.time() + float(duration["maxRunDuration"][:-1]), {"state": {"state": "SUSPENDED"}}
            self.state.pending.append({"at": ends, "target": name, "set": {name: over, node_name: None}})
        self._build(node_name, spec["node"] | {"queuedResource": name, "schedulingConfig": {"spot": "spot" in request}})
        return self._begin("create", name, {name: {"state": {"state": "ACTIVE"}}, node_name: {"state": "READY"}})

    def delete(self, name: str, force: bool) -> Json:
        found = self.get(name)
        state = found["state"]["state"] if is_queued(name) else found["state"]
        if state in ("PROVISIONING", "CREATING") or (state == "ACTIVE" and not force):
            raise HttpError(400, f"Deletion is not supported when state is {state}", "FAILED_PRECONDITION")
        changes: dict[str, Json | None] = {name: None}
        if node := self.state.resources.get(node_of(name)):
            self.power_off(node["name"])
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
        if any(node.get("schedulingConfig", {}).get(tier) for tier in ("spot", "preemptible")):
            raise invalid("A Spot or preemptible TPU cannot be stopped and restarted")
        self.power_off(name)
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
            raise HttpError(400, f"That is not supported while in state {node['state']}", "FAILED_PRECONDITION")
        return node

    def _validate(self, name: str, node: Json) -> None:
        kind = ACCELERATORS.get(node.get("acceleratorType", ""))
        try:
            check_names(name, node.get("labels", {}))
        except ValueError as error:
            raise invalid(str(error)) from None
        if name in self.state.resources:
            raise HttpError(409, f"Resource '{name}' already exists", "ALREADY_EXISTS")
        if not (kind and kind.runtime) or zone_of(name) not in kind.zones:
            raise invalid(f"The accelerator {node.get('acceleratorType')} was not found in zone {zone_of(name)}")
        if not node.get("runtimeVersion"):
            raise invalid("runtimeVersion is required")
        if kind.hosts > MAX_HOSTS:
            raise invalid(f"The emulator stands in for at most {MAX_HOSTS} hosts. Rehearse with a smaller tpu.type")

    def _over_quota(self, name: str, node: Json) -> Json | None:
        if not self.over_quota():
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
        self.power_on(node["name"], node.get("metadata") or {}, len(node["networkEndpoints"]))

    def _begin(self, verb: str, target: str, changes: Json | None = None, error: Json | None = None) -> Json:
        """An operation that will soon change some resources' fields, or delete those that map to None."""
        name, now = f"{target.rsplit('/', 2)[0]}/operations/operation-{uuid.uuid4().hex}", time.time()
        metadata = {"@type": f"{TYPES}.cloud.common.OperationMetadata", "createTime": timestamp(now)}
        metadata |= {"target": target, "verb": verb, "apiVersion": "v2"}
        self.state.resources[name] = {"name": name, "metadata": metadata, "done": False}
        change = {"at": now + LATENCY, "operation": name, "target": target, "set": changes or {}, "error": error}
        self.state.pending.append(change)
        for old in [each for each in self.state.of_kind("operations") if each.get("done")][:-KEPT_OPERATIONS]:
            del self.state.resources[old["name"]]
        return self.state.resources[name]

    def _finish(self, change: Json) -> None:
        resources = self.state.resources
        for name, fields in change["set"].items():
            if fields is None:
                if name in self.state.machines:
                    self.power_off(name)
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
