"""docs/job.md's tables are made from the job file's JSON Schema. `UPDATE_GOLDEN=1` writes them anew."""

import json
import os
import re

from support import ROOT
from tpuline.job.schema import Job

PAGE = ROOT / "docs/job.md"
TABLE = re.compile(r"^<!-- keys of (.+) -->\n(?:\|.*\n)*", re.MULTILINE)
SCHEMA = Job.model_json_schema()
TYPES = {"string": "text", "integer": "whole number", "boolean": "`true`, `false`", "array": "list", "object": "map"}
BOUNDS = {"minimum": "at least", "exclusiveMinimum": "above", "maximum": "at most", "exclusiveMaximum": "below"}


def forms(key):
    return [form for form in key.get("anyOf", [key]) if form.get("type") != "null"]


def section(key):
    return next((SCHEMA["$defs"][form["$ref"].split("/")[-1]] for form in forms(key) if "$ref" in form), None)


def values(form):
    if choices := form.get("enum") or ("const" in form and [form["const"]]):
        return ", ".join(f"`{choice}`" for choice in choices)
    bounds = (f"{word} {form[bound]:,.10g}" for bound, word in BOUNDS.items() if bound in form)
    return ", ".join([TYPES.get(form["type"], form["type"]), *bounds])


def rows(parent, prefix=""):
    for name, key in parent["properties"].items():
        if inner := section(key):
            yield from rows(inner, f"{prefix}{name}.") if prefix else ()
            continue
        # A default that depends on the job is told in words, at the description's end.
        meaning, _, default = " ".join(key["description"].split()).partition(" By default, ")
        if name in parent.get("required", ()):
            default = "required"
        elif key.get("default") not in (None, [], {}):
            default = "`" + json.dumps(key["default"]).strip('"') + "`"
        allowed = " or ".join(map(values, forms(key)))
        yield f"| `{prefix}{name}` | {allowed} | {default.removesuffix('.')} | {meaning} |\n"


def table(match):
    found = rows(SCHEMA) if match[1] == "the job" else rows(section(SCHEMA["properties"][match[1]]), f"{match[1]}.")
    return f"<!-- keys of {match[1]} -->\n| Key | Values | Default | Meaning |\n|---|---|---|---|\n{''.join(found)}"


def test_the_reference_of_job_keys_is_what_the_schema_says():
    made = TABLE.sub(table, PAGE.read_text())
    if os.environ.get("UPDATE_GOLDEN"):
        PAGE.write_text(made)
    assert PAGE.read_text() == made
    assert set(TABLE.findall(made)) == {
        "the job",
        *(name for name, key in SCHEMA["properties"].items() if section(key)),
    }
