"""From a REST request to the emulated API that answers it."""

import re
from urllib.parse import parse_qsl, unquote, urlsplit

from tpuline.cloud.accelerators import ACCELERATORS, ZONES
from tpuline.cloud.emulator import tasks
from tpuline.cloud.emulator.state import Json, Refusal, append_journal, invalid, not_found, page
from tpuline.cloud.emulator.tpu import TpuApi

PATH = re.compile(
    r"/v2/(?P<parent>projects/[^/]+/locations/(?P<zone>[^/]+)(?:/queues/[^/]+)?)"
    r"/(?P<kind>nodes|queuedResources|operations|tasks|acceleratorTypes|runtimeVersions)"
    r"(?:/(?P<id>[^/:]+)(?::(?P<verb>\w+))?)?"
)


def answer(api: TpuApi, method: str, url: str, body: Json, token: str) -> tuple[int, Json]:
    """Only the URL's path and query count: nothing is ever sent on."""
    parts = urlsplit(url)
    path, query = unquote(parts.path), dict(parse_qsl(parts.query))
    append_journal(api.home, {"method": method, "path": path, "query": query, "body": body or None, "token": token})
    try:
        return 200, _route(api, method, path, query, body)
    except Refusal as refusal:
        return refusal.code, refusal.body


def _route(api: TpuApi, method: str, path: str, query: dict[str, str], body: Json) -> Json:
    if not (parts := PATH.fullmatch(path)):
        raise not_found(path)
    parent, zone, kind = parts["parent"], parts["zone"], parts["kind"]
    name = f"{parent}/{kind}/{parts['id']}"
    if kind != "tasks" and zone not in (*ZONES, "-"):
        raise Refusal(403, "PERMISSION_DENIED", f"Location {zone} is not found or access is unauthorized.")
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
            return api.create_request(f"{parent}/queuedResources/{query.get('queuedResourceId', '')}", body)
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
    offered = [known for known in ACCELERATORS.values() if zone in known.zones]
    if kind == "acceleratorTypes":
        return [{"name": f"{parent}/{kind}/{known.name}", "type": known.name} for known in offered]
    if kind == "runtimeVersions":
        return [{"name": f"{parent}/{kind}/{name}", "version": name} for name in {known.runtime for known in offered}]
    prefix = parent.removesuffix("-") if zone == "-" else f"{parent}/"
    return [item for item in api.state.of_kind(kind) if item["name"].startswith(prefix)]
