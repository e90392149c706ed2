"""From a REST request to the emulated API that answers it."""

import re
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from tpuline.cloud.catalog.accelerators import ACCELERATORS, ZONES
from tpuline.cloud.catalog.regions import ZONE
from tpuline.cloud.emulator import tasks
from tpuline.cloud.emulator.compute import ComputeEngine, offered, refusal, shown
from tpuline.cloud.emulator.loopback import HttpError, Json, invalid, not_found, page
from tpuline.cloud.emulator.names import zone_of
from tpuline.cloud.emulator.service import Faults
from tpuline.cloud.emulator.state import State, append_journal
from tpuline.cloud.emulator.tpu import TpuApi

PATH = re.compile(
    r"/v2(?P<alpha>alpha1)?/(?P<parent>projects/[^/]+/locations/(?P<zone>[^/]+)(?:/queues/[^/]+)?)"
    r"/(?P<kind>nodes|queuedResources|operations|tasks|acceleratorTypes|runtimeVersions)"
    r"(?:/(?P<id>[^/:]+)(?::(?P<verb>\w+))?)?"
)
COMPUTE_PATH = re.compile(
    r"/compute/v1/(?P<parent>(?P<project>projects/[^/]+)/(?:aggregated|zones/(?P<zone>[^/]+)))"
    r"/(?P<kind>instances|disks|operations|machineTypes)(?:/(?P<id>[^/]+)(?:/(?P<verb>\w+))?)?"
)


class Cloud:
    def __init__(self, home: Path, state: State, faults: Faults, replicas: int | None) -> None:
        self.home = home
        self.tpu, self.compute = TpuApi(home, state, faults, replicas), ComputeEngine(home, state, faults, replicas)

    def advance(self) -> None:
        self.tpu.advance()
        self.compute.advance()

    def answer(self, method: str, url: str, body: Json, token: str) -> tuple[int, Json]:
        """Only the URL's path and query count: nothing is ever sent on."""
        parts = urlsplit(url)
        path, query = unquote(parts.path), dict(parse_qsl(parts.query))
        request = {"method": method, "path": path, "query": query, "body": body or None, "token": token}
        append_journal(self.home, request)
        try:
            if path.startswith("/compute/"):
                return 200, _route_compute(self.compute, method, path, query, body)
            return 200, _route(self.tpu, method, path, query, body)
        except HttpError as error:
            return error.code, error.body


def _route(api: TpuApi, method: str, path: str, query: dict[str, str], body: Json) -> Json:
    if not (parts := PATH.fullmatch(path)):
        raise not_found(path)
    parent, zone, kind = parts["parent"], parts["zone"], parts["kind"]
    name = f"{parent}/{kind}/{parts['id']}"
    if kind != "tasks" and zone not in (*ZONES, "-"):
        raise HttpError(403, f"Location {zone} is not found or access is unauthorized.", "PERMISSION_DENIED")
    match method, kind, bool(parts["id"]), parts["verb"]:
        case "GET", _, False, None:
            return page(kind, _collection(api, parent, zone, kind), query)
        case "GET", _, True, None:
            if found := [item for item in _collection(api, parent, zone, kind) if item["name"] == name]:
                return found[0]
            raise not_found(name)
        case "POST", "nodes", False, None:
            return api.create_node(f"{parent}/nodes/{query.get('nodeId', '')}", body)
        case "POST", "queuedResources", False, None:
            name = f"{parent}/queuedResources/{query.get('queuedResourceId', '')}"
            return api.create_request(name, body, alpha=bool(parts["alpha"]))
        case "DELETE", "nodes" | "queuedResources", True, None:
            return api.delete(name, force=query.get("force", "").lower() == "true")
        case "POST", "nodes", True, "stop":
            return api.stop(name)
        case "POST", "nodes", True, "start":
            return api.start(name)
        case "PATCH", "nodes", True, None:
            return api.patch(name, body, query.get("updateMask", ""))
        case "POST", "tasks", False, None:
            return tasks.create(api.state, parent, body["task"])
        case "DELETE", "tasks", True, None:
            del api.state.resources[api.get(name)["name"]]
            return {}
    raise invalid(f"The emulator does not serve {method} {path}")


def _collection(api: TpuApi, parent: str, zone: str, kind: str) -> list[Json]:
    types = [known for known in ACCELERATORS.values() if zone in known.zones and known.runtime]
    if kind == "acceleratorTypes":
        return [{"name": f"{parent}/{kind}/{known.name}", "type": known.name} for known in types]
    if kind == "runtimeVersions":
        return [{"name": f"{parent}/{kind}/{name}", "version": name} for name in {known.runtime for known in types}]
    prefix = parent.removesuffix("-") if zone == "-" else f"{parent}/"
    return [item for item in api.state.of_kind(kind) if item["name"].startswith(prefix)]


def _route_compute(api: ComputeEngine, method: str, path: str, query: dict[str, str], body: Json) -> Json:
    if not (parts := COMPUTE_PATH.fullmatch(path)):
        raise refusal(404, "notFound", f"The resource '{path}' was not found")
    parent, zone, kind = parts["parent"], parts["zone"], parts["kind"]
    name = f"{parent}/{kind}/{parts['id']}"
    if zone and not ZONE.fullmatch(zone):
        raise refusal(400, "invalid", f"Invalid value for field 'zone': '{zone}'. Unknown zone.")
    match method, kind, bool(parts["id"]), parts["verb"]:
        case "GET", _, False, None:
            return _compute_listing(api, f"{parent if zone else parts['project'] + '/zones'}/", kind, not zone, query)
        case "GET", "machineTypes", True, None if offered(zone, parts["id"]):
            return shown({"name": name, "kind": "compute#machineType"})
        case "GET", _, True, None:
            return shown(api.get(name))
        case "POST", "instances", False, None if zone:
            return shown(api.insert(parent, body, query.get("requestId")))
        case "DELETE", "instances", True, None:
            return shown(api.delete(name))
        case "POST", "operations", True, "wait":
            return shown(api.wait(name))
    raise refusal(400, "invalid", f"The emulator does not serve {method} {path}")


def _compute_listing(api: ComputeEngine, prefix: str, kind: str, by_zone: bool, query: dict[str, str]) -> Json:
    """Of a filter, only labels count: gcloud applies the rest again itself."""
    labels = re.findall(r'labels\.([\w-]+) ?= ?"?([\w-]*)', query.get("filter", ""))
    found = [each for each in api.state.of_kind(kind) if each["name"].startswith(prefix)]
    found = [each for each in found if set(labels) <= each.get("labels", {}).items()]
    listed = page("items", found, query | {"pageSize": query.get("maxResults", "")})
    if not by_zone:
        return listed | ({"items": [shown(each) for each in listed["items"]]} if listed else {})
    zones: Json = {}
    for each in listed.get("items", []):
        zones.setdefault(f"zones/{zone_of(each['name'])}", {kind: []})[kind].append(shown(each))
    return listed | {"items": zones}
