"""Reads a job file. Every complaint names the file, the line and the fix."""

import re
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from tpuline.job.addresses import exposure, without_secrets
from tpuline.job.base import STORED, Section
from tpuline.job.data import Data
from tpuline.job.errors import BadInput, suggest
from tpuline.job.schema import Job, Sections
from tpuline.job.space import extremes, keys_with

MAX_BYTES = 2**18
MAX_DEPTH = 20
MAX_VALUES = 50_000
RIVALS = {"machine": "tpu", "machine.type": "tpu", "tpu": "machine", "tpu.type": "machine"}
"""Setting one of these keys takes the place of the file's other section."""

JobSource = Path | dict[str, Any]
"""A job file, or the keys that one would hold."""
Place = tuple[str | int, ...]
Schema = TypeVar("Schema", bound=BaseModel)
Read = TypeVar("Read", bound=Sections)


class _Loader(yaml.SafeLoader):
    """YAML as people mean it: a date, or a column called `no`, is text; 1e-3 is a number."""


_Loader.yaml_implicit_resolvers = {
    first: [(tag, pattern) for tag, pattern in resolvers if not tag.endswith((":timestamp", ":bool", ":value"))]
    for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}
_Loader.add_implicit_resolver("tag:yaml.org,2002:bool", re.compile(r"(?i)^(true|false)$"), list("tTfF"))
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), list("-+0123456789")
)


def _as_spelt(loader: _Loader, node: yaml.ScalarNode) -> object:
    """A number that keeps its spelling where text is wanted, so that version 3.10 does not become 3.1."""
    number = loader.construct_yaml_int(node) if node.tag.endswith("int") else loader.construct_yaml_float(node)
    return type("Spelt", (type(number),), {"__str__": lambda _: node.value})(number)


_Loader.add_constructor("tag:yaml.org,2002:int", _as_spelt)
_Loader.add_constructor("tag:yaml.org,2002:float", _as_spelt)


def file_of(source: JobSource) -> Path:
    """Keys are taken as a file in the working folder, under the name by which messages call them."""
    return Path("the job") if isinstance(source, dict) else source


def read_job(source: JobSource, overrides: Sequence[str] = ()) -> Job:
    """The job with `a.b=value` overrides applied. Its `data.source` comes back absolute."""
    return _read(Job, source, overrides)


def read_sections(file: Path, overrides: Sequence[str] = ()) -> tuple[Sections, Data]:
    """The same for a file that needs only a `data` section."""
    if data := (sections := _read(Sections, file, overrides)).data:
        return sections, data
    raise BadInput(f"{file} has no data to convert. Add a 'data' section.")


def _load(file: Path) -> tuple[Any, dict[Place, int]]:
    try:
        if file.stat().st_size > MAX_BYTES:
            raise BadInput(f"{file} is over {MAX_BYTES // 1024} KB, too large for a job file. Name the YAML file.")
        text = file.read_bytes()
    except OSError as error:
        raise BadInput(f"{file}: {error.strerror}. Name a job file, or write one with `tpuline init`.") from None
    return _parse(text, str(file))


def _read(schema: type[Read], source: JobSource, overrides: Sequence[str]) -> Read:
    file, (values, lines) = file_of(source), (deepcopy(source), {}) if isinstance(source, dict) else _load(source)
    if not isinstance(values, dict):
        raise BadInput(f"{file}: expected keys such as 'name', 'data' and 'model'. `tpuline init` writes an example.")
    if values.get("serve", {}) is None:  # The key alone asks for an endpoint.
        values["serve"] = {}
    origins = {(): str(file)} | {place: f"{file}, line {line}" for place, line in lines.items()}
    for override in overrides:
        place, origin = _override(values, override), f"{file}, {_option(override)}"
        origins = {place[:1]: origin} | origins | {place: origin}
    job = validate(schema, values, origins)
    _check_addresses(job, origins)
    if isinstance(job, Job):
        _check_space(job, origins)
    if job.data:
        job.data = job.data.anchored(file.absolute().parent)
    if job.model and job.model.pretrained and "://" not in job.model.pretrained:
        job.model.pretrained = str(file.absolute().parent / Path(job.model.pretrained).expanduser())
    return job


def _check_addresses(job: Sections, origins: dict[Place, str]) -> None:
    """Not in the schema: a stored job that has a password in an address must still open."""
    for source in job.data.sources() if job.data else ():
        if problem := exposure(source, job.secrets):
            key = "labels" if job.data and source == job.data.labels else "source"
            raise BadInput(f"{_origin(origins, ('data', key))}: data.{key}: {problem}")


def _check_space(job: Job, origins: dict[Place, str]) -> None:
    """Each value that a sweep may try must make a sound job. If one of them needs JAX, all run on it."""
    for key, value in extremes(job):
        places = [("sweep", "space", *key.split(".")), ("sweep", "space", key), ("sweep", "space"), ("sweep",), ()]
        origin = f"{next(origins[place] for place in places if place in origins)}: sweep.space"
        if key == "train.epochs" and job.sweep and (job.train.steps or "train.steps" in job.sweep.space):
            raise BadInput(f"{origin}: train.steps takes the place of train.epochs. Remove one of the two.")
        if validate(Job, keys_with(job, {key: value}), {(): origin}).engine == "jax":
            job.train.engine = "jax"


def overridden(job: Job, overrides: Sequence[str]) -> Job:
    """A stored job with overrides. They must name known keys, while the job keeps those of a newer release."""
    values = job.as_set()
    origins = {(): "--set"} | {_override(values, override): _option(override) for override in overrides}
    changed = validate(Job, values, origins, STORED)
    for place in unknown_keys(changed):
        if place not in unknown_keys(job):
            raise BadInput(_explain(Job, ErrorDetails(type="extra_forbidden", loc=place, msg="", input=None), origins))
    return changed


def unknown_keys(section: Section) -> list[tuple[str, ...]]:
    """Where a stored job has keys of a newer release."""
    inner = ((name, *place) for name, value in section if isinstance(value, Section) for place in unknown_keys(value))
    return [*((key,) for key in section.model_extra or ()), *inner]


def validate(schema: type[Schema], values: object, origins: dict[Place, str], context: object = None) -> Schema:
    """`values` as a `schema`. `origins` says where keys came from; that of () serves for the rest."""
    try:
        return schema.model_validate(values, context=context)
    except ValidationError as invalid:
        # A misspelt key is also a missing one: say the cause first.
        errors = sorted(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")
        raise BadInput("\n".join(_explain(schema, error, origins) for error in errors[:10])) from None


def _parse(text: bytes | str, origin: str) -> tuple[Any, dict[Place, int]]:
    lines: dict[Place, int] = {}

    def survey(node: yaml.Node | None, place: Place) -> None:
        # Aliases are followed, so that a small file cannot unfold into a huge or an endless one.
        if len(place) > MAX_DEPTH or len(lines) > MAX_VALUES:
            raise RecursionError
        children: list[tuple[str | int, yaml.Node, yaml.Node]] = []
        if isinstance(node, yaml.MappingNode):
            children = [(str(key.value), key, value) for key, value in node.value]
        elif isinstance(node, yaml.SequenceNode):
            children = [(index, item, item) for index, item in enumerate(node.value)]
        for name, key, value in children:
            line = key.start_mark.line + 1
            if (*place, name) in lines:
                raise BadInput(f"{origin}, line {line}: '{name}' is also on line {lines[*place, name]}. Keep one.")
            lines[*place, name] = line
            survey(value, (*place, name))

    try:
        loader = _Loader(text)
        survey(root := loader.get_single_node(), ())
        return root and loader.construct_document(root), lines
    except RecursionError:
        raise BadInput(f"{origin}: over {MAX_DEPTH} levels or {MAX_VALUES:,} values. Simplify it.") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise BadInput(
            f"{origin}{line}: not valid YAML ({error.problem}). "
            "Indent with spaces, close every bracket, and quote text that holds ':' or starts with '*'."
        ) from None
    except (yaml.YAMLError, ValueError) as error:
        raise BadInput(f"{origin}: not YAML text ({str(error).splitlines()[0]}). Save it as UTF-8.") from None


def _override(values: dict[str, Any], override: str) -> Place:
    key, equals, text = override.partition("=")
    if not equals or not key or "://" in key:
        raise BadInput(f"{_option(override)}: write KEY=VALUE, as in --set train.epochs=3.")
    *parents, last = key.strip().split(".")
    if text.strip() and (rival := RIVALS.get(key.strip().lower())):
        values.pop(_spelt(values, rival), None)
    for parent in parents:
        parent = _spelt(values, parent)
        if values.get(parent) is None:
            values[parent] = {}
        values = values[parent]
        if not isinstance(values, dict):
            raise BadInput(f"{_option(override)}: '{parent}' has no keys inside it. Set '{parent}' as a whole.")
    values[_spelt(values, last)] = _parse(text, _option(override))[0]
    return (*parents, last)


def _option(override: str) -> str:
    return f"--set {without_secrets(override)}"


def _origin(origins: dict[Place, str], place: Place) -> str:
    return next(origins[place[:end]] for end in range(len(place), -1, -1) if place[:end] in origins)


def _spelt(values: dict[str, Any], key: str) -> str:
    """A key in the letter case that the file gives it."""
    return key if key in values else next((other for other in values if str(other).lower() == key.lower()), key)


def _explain(schema: type[BaseModel], error: ErrorDetails, origins: dict[Place, str]) -> str:
    place = error["loc"]
    origin, given = _origin(origins, place), without_secrets(repr(error["input"]))[:60]
    key = ".".join(map(str, place))
    if error["type"] == "extra_forbidden":
        return f"{origin}: unknown key '{key}'. {suggest(str(place[-1]), _keys(schema, place[:-1]))}"
    if error["type"] == "missing":
        return f"{origin}: '{key}' is missing. Add it."
    if error["type"] == "value_error":
        reason = str(error["ctx"]["error"])
    elif error["type"] == "model_type":
        reason = f"expected keys ({', '.join(_keys(schema, place))}), not {given}"
    else:
        reason = f"{error['msg'].replace('Input should', 'should')}, not {given}"
    return f"{origin}: {key + ': ' if key else ''}{reason}{'' if reason.endswith(('.', '?')) else '.'}"


def _keys(schema: type[BaseModel], place: Place) -> list[str]:
    for name in place:
        if name in schema.model_fields:
            annotation: Any = schema.model_fields[str(name)].annotation
            kinds = (annotation, *get_args(annotation))
            schema = next((kind for kind in kinds if hasattr(kind, "model_fields")), schema)
    return list(schema.model_fields)
