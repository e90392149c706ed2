"""Checks requests against Google's own descriptions of its APIs, which ship in google-api-python-client."""

import json
import re
from functools import cache

from googleapiclient.discovery_cache import get_static_doc

FORMATS = {
    "google-datetime": r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,9})?Z",
    "google-duration": r"\d+(\.\d{1,9})?s",
    "int64": r"-?\d+",
}
TYPES = {"string": str, "boolean": bool, "integer": int, "number": (int, float), "array": list, "object": dict}


@cache
def document(api):
    return json.loads(get_static_doc(*api.split(".")))


def methods(resource):
    yield from resource.get("methods", {}).values()
    for inner in resource.get("resources", {}).values():
        yield from methods(inner)


def find_method(apis, verb, path):
    """The API and the method that a request's verb and path name."""
    for api in apis:
        for method in methods(document(api)):
            template = document(api)["servicePath"] + method.get("flatPath", method["path"])
            if method["httpMethod"] == verb and re.fullmatch(re.sub(r"{[^}]+}", "[^/:]+", template), path.lstrip("/")):
                return api, method
    raise AssertionError(f"None of {apis} has {verb} {path}")


def faults(apis, request):
    """What Google would refuse or ignore in a journal's request."""
    api, method = find_method(apis, request["method"], request["path"])
    known = {*method.get("parameters", {}), *document(api)["parameters"], "$alt"}
    found = [f"?{name} is unknown" for name in request["query"] if name not in known]
    if "request" in method:
        in_path = {f"body.{name} is required" for name in method["parameterOrder"]}
        found += set(_faults(document(api)["schemas"], method["request"], request["body"] or {}, "body")) - in_path
    elif request["body"]:
        found.append("a body is not expected")
    return [f"{method['id']}: {fault}" for fault in found]


def _faults(schemas, schema, value, place):
    if schema.get("readOnly"):
        yield f"{place} is output only"
    schema = schemas.get(schema.get("$ref"), schema)
    if "enum" in schema:
        # Google's clients send an enum's number, which the JSON mapping allows. The documents list only the names.
        if value not in schema["enum"] and type(value) is not int:
            yield f"{place} cannot be {value!r}"
    elif not isinstance(value, TYPES.get(schema["type"], object)):
        yield f"{place} is no {schema['type']}"
    elif isinstance(value, str) and not re.fullmatch(FORMATS.get(schema.get("format"), ".*"), value, re.DOTALL):
        yield f"{place} is no {schema['format']}"
    elif schema["type"] == "array":
        for index, item in enumerate(value):
            yield from _faults(schemas, schema["items"], item, f"{place}[{index}]")
    elif schema["type"] == "object":
        fields = schema.get("properties", {})
        for name, field in fields.items():
            if field.get("description", "").startswith("Required.") and name not in value:
                yield f"{place}.{name} is required"
        for name, item in value.items():
            if field := fields.get(name) or schema.get("additionalProperties"):
                yield from _faults(schemas, field, item, f"{place}.{name}")
            else:
                yield f"{place}.{name} is unknown"
