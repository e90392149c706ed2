"""Compute Engine's instances, with their disks and operations, as far as tpuline and gcloud use them."""

import re
import time
import uuid

from tpuline.cloud.catalog.accelerators import ACCELERATORS, MACHINES, Accelerator
from tpuline.cloud.catalog.regions import region_of
from tpuline.cloud.emulator import machines
from tpuline.cloud.emulator.loopback import HttpError, Json
from tpuline.cloud.emulator.names import id_of, zone_of
from tpuline.cloud.emulator.service import KEPT_OPERATIONS, LATENCY, Service, check_names
from tpuline.cloud.emulator.state import timestamp
from tpuline.cloud.nodes import FLEX_LIMITS, LONGEST_PENDING, SHORTEST_PENDING, TIME_LIMITS

LINK = "https://www.googleapis.com/compute/v1"


def refusal(code: int, reason: str, message: str) -> HttpError:
    """Compute Engine's errors have a reason, and no status."""
    error = HttpError(code, message)
    error.body["error"]["errors"] = [{"message": message, "domain": "global", "reason": reason}]
    return error


def offered(zone: str, machine_type: str) -> Accelerator | None:
    for known in (*ACCELERATORS.values(), *MACHINES.values()):
        if known.instance and known.instance.machine_type == machine_type and known.may_be_in(zone):
            return known
    return None


def shown(resource: Json) -> Json:
    """As the API shows it: by its short name, and less the emulator's own notes."""
    name = resource["name"]
    links = {"name": id_of(name), "selfLink": f"{LINK}/{name}", "zone": f"{LINK}/{name.rsplit('/', 2)[0]}"}
    return {key: value for key, value in resource.items() if key not in ("due", "fate")} | links


class ComputeEngine(Service):
    """An instance's `due` is when its status next changes by itself, and `fate` what follows once it has stopped."""

    def advance(self) -> None:
        for instance in self.state.of_kind("instances"):
            name = instance["name"]
            if instance["status"] == "RUNNING" and (machine := self.state.machines.get(name)):
                self._suffer(instance, machines.symptoms(self.home, name, machine))
            if "due" in instance and instance["due"] <= time.time():
                del instance["due"]
                self._move_on(instance)

    def get(self, name: str) -> Json:
        if name not in self.state.resources:
            raise refusal(404, "notFound", f"The resource '{name}' was not found")
        return self.state.resources[name]

    def insert(self, parent: str, instance: Json, request_id: str | None) -> Json:
        name = f"{parent}/instances/{instance['name']}"
        for operation in self._operations():
            if request_id and operation.get("clientOperationId") == request_id:
                return operation
        try:
            _validate(name, instance)
        except ValueError as error:
            raise refusal(400, "invalid", f"Invalid value for field 'resource'. {error}") from None
        if name in self.state.resources:
            raise refusal(409, "alreadyExists", f"The resource '{name}' already exists")
        operation, lack = self._begin("insert", name, request_id), self._lack(name)
        wait = _seconds(instance.pop("params", {}).get("requestValidForDuration"))
        if lack and not wait:
            self._end(name, "insert", lack)
            return operation
        instance |= {"name": name, "kind": "compute#instance", "id": str(uuid.uuid4().int >> 66)}
        instance |= {"machineType": f"{LINK}/{parent}/machineTypes/{id_of(instance['machineType'])}"}
        instance["networkInterfaces"][0]["networkIP"] = "127.0.0.1"
        instance["creationTimestamp"] = timestamp(time.time())
        self.state.resources[name] = instance
        if lack:
            self._enter(instance, "PENDING", wait)
        else:
            self._build(instance)
        return operation

    def delete(self, name: str) -> Json:
        instance = self.get(name)
        if instance["status"] == "STOPPING":
            raise refusal(400, "resourceNotReady", f"The resource '{name}' is not ready")
        self._end(name, "insert", {"code": "OPERATION_CANCELED_BY_USER", "message": "The instance was deleted."})
        self._stop(instance, "DELETE")
        return self._begin("delete", name)

    def wait(self, operation: str) -> Json:
        time.sleep(LATENCY)
        self.advance()
        return self.get(operation)

    def _build(self, instance: Json) -> None:
        name, size = instance["name"], instance["disks"][0]["initializeParams"].get("diskSizeGb", "10")
        disk = {"name": _disk(name), "kind": "compute#disk", "status": "READY", "sizeGb": size}
        self.state.resources[disk["name"]] = disk
        items = instance.get("metadata", {}).get("items", [])
        self.power_on(name, {item["key"]: item["value"] for item in items}, hosts=1)
        self._enter(instance, "STAGING", LATENCY)

    def _suffer(self, instance: Json, symptoms: Json) -> None:
        if symptoms.get("state") == "PREEMPTED":
            self._stop(instance, instance.get("scheduling", {}).get("instanceTerminationAction", "STOP"))
        elif "state" in symptoms:
            instance["statusMessage"] = symptoms["healthDescription"]
            self._stop(instance, "STOP")
        elif symptoms:
            instance["status"] = "REPAIRING"

    def _move_on(self, instance: Json) -> None:
        name, scheduling = instance["name"], instance.get("scheduling", {})
        match instance["status"]:
            case "PENDING":
                self._end(name, "insert", _stockout(name))
                del self.state.resources[name]
            case "STAGING":
                self._enter(instance, "RUNNING", _seconds(scheduling.get("maxRunDuration")))
                self._end(name, "insert")
            case "RUNNING" | "REPAIRING":
                self._stop(instance, scheduling["instanceTerminationAction"])
            case "STOPPING" if instance["fate"] == "DELETE":
                del self.state.resources[name]
                if instance["disks"][0].get("autoDelete"):
                    self.state.resources.pop(_disk(name), None)
                self._end(name, "delete")
            case "STOPPING":
                instance["status"] = "TERMINATED"

    def _stop(self, instance: Json, fate: str) -> None:
        self.power_off(instance["name"])
        instance["fate"] = fate
        self._enter(instance, "STOPPING", LATENCY)

    def _enter(self, instance: Json, status: str, seconds: float) -> None:
        instance |= {"status": status} | ({"due": time.time() + seconds} if seconds else {})

    def _lack(self, name: str) -> Json | None:
        if self.over_quota():
            limit = f"{self.faults.quota}.0 in region {region_of(zone_of(name))}"
            return {"code": "QUOTA_EXCEEDED", "message": f"Quota 'INSTANCES' exceeded. Limit: {limit}."}
        return _stockout(name) if zone_of(name) in self.faults.stockouts else None

    def _operations(self) -> list[Json]:
        return [each for each in self.state.of_kind("operations") if "status" in each]

    def _begin(self, verb: str, target: str, request_id: str | None = None) -> Json:
        for old in [each for each in self._operations() if each["status"] == "DONE"][:-KEPT_OPERATIONS]:
            del self.state.resources[old["name"]]
        name = f"{target.rsplit('/', 2)[0]}/operations/operation-{uuid.uuid4().hex}"
        operation = {"name": name, "kind": "compute#operation", "operationType": verb, "status": "RUNNING"}
        operation |= {"targetLink": f"{LINK}/{target}"} | ({"clientOperationId": request_id} if request_id else {})
        self.state.resources[name] = operation
        return operation

    def _end(self, target: str, verb: str, error: Json | None = None) -> None:
        for operation in self._operations():
            ours = (operation["targetLink"], operation["operationType"]) == (f"{LINK}/{target}", verb)
            if ours and operation["status"] != "DONE":
                operation |= {"status": "DONE"} | ({"error": {"errors": [error]}} if error else {})


def _disk(instance: str) -> str:
    return instance.replace("/instances/", "/disks/")


def _stockout(name: str) -> Json:
    message = f"The zone '{name.rsplit('/', 2)[0]}' does not have enough resources available to fulfill the request."
    return {"code": "ZONE_RESOURCE_POOL_EXHAUSTED", "message": message}


def _seconds(duration: Json | None) -> int:
    return int((duration or {}).get("seconds", 0))


def _validate(name: str, instance: Json) -> None:
    """Raises ValueError for what Google documents that it refuses."""
    check_names(name, instance.get("labels", {}))
    machine_type, scheduling = id_of(instance["machineType"]), instance.get("scheduling", {})
    if not (kind := offered(zone_of(name), machine_type)):
        raise ValueError(f"Machine type with name '{machine_type}' does not exist in zone '{zone_of(name)}'.")
    model, limit = scheduling.get("provisioningModel", "STANDARD"), _seconds(scheduling.get("maxRunDuration"))
    flex, wait = model == "FLEX_START", _seconds(instance.get("params", {}).get("requestValidForDuration"))
    least, most = FLEX_LIMITS if flex else TIME_LIMITS
    disk = id_of(instance["disks"][0]["initializeParams"].get("diskType", ""))
    accelerated = kind.device != "CPU" or bool(instance.get("guestAccelerators"))
    terminates = scheduling.get("onHostMaintenance") == "TERMINATE"
    specific = instance.get("reservationAffinity", {}).get("consumeReservationType") == "SPECIFIC_RESERVATION"
    rules = {
        f"The disk type {disk} does not suit {machine_type}.": (
            not disk or disk.startswith("hyperdisk") == bool(re.match("ct6e|tpu7x", machine_type))
        ),
        "This instance cannot migrate.": terminates or not (accelerated or model != "STANDARD"),
        "An E2 instance must migrate, unless it is spot.": kind.generation != "e2" or model == "SPOT" or not terminates,
        f"maxRunDuration must be from {least} to {most} seconds.": least <= limit <= most or not (limit or flex),
        "A time limit needs a termination action.": not limit or "instanceTerminationAction" in scheduling,
        "Only an instance with accelerators takes FLEX_START.": accelerated or not flex,
        "requestValidForDuration is out of range.": not wait or (flex and SHORTEST_PENDING <= wait <= LONGEST_PENDING),
        "RESERVATION_BOUND needs a specific reservation.": specific or model != "RESERVATION_BOUND",
    }
    if broken := [rule for rule, kept in rules.items() if not kept]:
        raise ValueError(broken[0])
