"""The public surface, as seen from outside. It runs on the release, to record it, and on today's code, to compare."""

import inspect
import io
import json
import re
import sys
from contextlib import redirect_stdout
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from unittest.mock import patch

ARCHIVE = Path(__file__).with_name("stored.tar.xz")
SURFACE = Path(__file__).with_name("surface.txt")
MADE_IN = "/tmp/stored"
"""A local bucket's documents hold absolute paths, so the fixtures are made in a folder that any machine can have."""

STEPS = ("convert", "check", "train", "export", "evaluate", "release")
PYTHON = [
    *(f"tpuline:{name}" for name in ("run", "check", "make_static", "BadInput", "TpulineError")),
    "tpuline.infra.stack:Tpuline",
]
PREDICTIONS = [
    "predict table jobs/rows.csv",
    "predict table jobs/rows.csv --version 2",
    "predict series jobs/days.csv",
    "predict own jobs/days.csv",
    "predict text --prompt the --temperature 0 --length 12",
    "predict images jobs/pictures/dark/0.png jobs/pictures/light/0.png",
    "predict tfrecords jobs/rows.csv",
    "predict generator --count 4",
]
LISTINGS = ["runs", "models table", "models script", "logs table", "cancel table"]
OTHERS = [
    "init wave new",
    "convert jobs/table.yaml",
    "compile jobs/table.yaml",
    "report table",
    "schedule jobs/nightly.yaml",
    "promote table 2",
    "rollback table",
    "tpu create --hours 1",
    "tpu list",
    "tpu sweep",
    "tpu delete absent",
    "models absent",
]
COMPILING = ["check jobs/table.yaml", "compare jobs/table.yaml"]


def command(*arguments):
    """What the installed command prints, and its exit status. In this process, which spares the imports."""
    [script] = entry_points(group="console_scripts", name="tpuline")
    with patch.object(sys, "argv", ["tpuline", *map(str, arguments)]), redirect_stdout(io.StringIO()) as printed:
        try:
            status = script.load()()
        except SystemExit as end:
            status = end.code
    return printed.getvalue(), status or 0


def ask(line):
    """A command's JSON, with its exit status."""
    printed, status = command(*line.split(), "--json")
    answer = json.loads(printed)
    if line.startswith("tpu create"):
        ask(f"tpu delete {answer['nodes'][0]['id']}")
    return answer | {"exit status": status}


def surface():
    """One line for each thing that a user's program may rely on."""
    schema = json.loads(command("schema")[0])
    return {*_commands(), *_job_keys(schema, schema, "job "), *_python(), *_components(), *_settings()}


def _commands(*words):
    name = " ".join(["tpuline", *words])
    blocks = dict(re.findall(r"^(\w+):\n((?:  .*\n)+)", command(*words, "--help")[0], re.MULTILINE))
    yield name
    for place, argument in enumerate(re.findall(r"^  (\S+)", blocks.get("Arguments", ""), re.MULTILINE), 1):
        yield f"{name} takes argument {place}"
        if "..." in argument:
            yield f"{name} repeats argument {place}"
    for spellings, choices in re.findall(r"^  ((?:-[\w-]+,? ?)+)(<\S*\|\S*>)?", blocks["Options"], re.MULTILINE):
        for flag in re.findall(r"-[\w-]+", spellings):
            yield from (f"{name} {flag} {choice}".rstrip() for choice in choices.strip("<>").split("|"))
    for word in re.findall(r"^  (\S+)", blocks.get("Commands", ""), re.MULTILINE):
        yield from _commands(*words, word)


def _job_keys(root, node, name):
    if "$ref" in node:
        yield from _job_keys(root, root["$defs"][node["$ref"].rpartition("/")[2]], name)
    for option in node.get("anyOf", ()):
        yield from _job_keys(root, option, name)
    if node.get("default") is not None:
        yield f"{name[:-1]} defaults to {json.dumps(node['default'])}"
    if "enum" in node:
        yield from (f"{name[:-1]} may be {choice}" for choice in node["enum"])
    elif "type" in node:
        # A number may be whole, too.
        yield from (f"{name[:-1]} takes {kind}" for kind in {node["type"], node["type"].replace("number", "integer")})
    for key, child in node.get("properties", {}).items():
        yield from _job_keys(root, child, f"{name}{key}.")
    if node.get("required"):
        yield from (f"{name}{key} is required" for key in node["required"])


def _python():
    for name in PYTHON:
        module, _, attribute = name.partition(":")
        value = getattr(import_module(module), attribute)
        if inspect.isclass(value) and issubclass(value, Exception):
            yield from (f"{name} is a {base.__name__}" for base in value.__mro__[1:-2])
            continue
        for place, parameter in enumerate(inspect.signature(value).parameters.values(), 1):
            yield f"{name} takes {parameter.name}"
            if parameter.kind is not parameter.KEYWORD_ONLY:
                yield f"{name} takes {parameter.name} in place {place}"
            required = parameter.default is parameter.empty
            yield f"{name} {parameter.name} {'is required' if required else f'defaults to {parameter.default!r}'}"


def _components():
    for name in [
        *(f"tpuline.components.{step}.component:{step}" for step in STEPS),
        "tpuline.pipelines.graph:pipeline",
    ]:
        module, _, attribute = name.partition(":")
        spec = getattr(import_module(module), attribute).component_spec
        for key, given in (spec.inputs or {}).items():
            yield f"{name} takes {key}: {given.type}"
            if not given.optional:
                yield f"{name} {key} is required"
        yield from (f"{name} gives {key}: {made.type}" for key, made in (spec.outputs or {}).items())


def _settings():
    """Pulumi's config keys are these too."""
    schema = import_module("tpuline.infra.settings").Settings.model_json_schema()
    return _job_keys(schema, schema, "stack ")
