"""The jobs that a sweep's settings make."""

from collections.abc import Iterator
from typing import Any

from pydantic import JsonValue

from tpuline.job.base import STORED
from tpuline.job.errors import BadInput
from tpuline.job.schema import Job
from tpuline.job.sweep import Range, Settings
from tpuline.job.training import check_batch

BATCH = "train.batch_size"
SAVES_MEMORY = ("train.accumulate", "train.remat")
THRIFTY = ("bfloat16", "weights", "auto")
"""Of `train.precision` and `train.shard`."""


def nested(settings: Settings, into: dict[str, Any] | None = None) -> dict[str, Any]:
    """As a job file holds them."""
    tree = {} if into is None else into
    for key, value in settings.items():
        *parents, last = key.split(".")
        place = tree
        for parent in parents:
            if not isinstance(place.get(parent), dict):
                place[parent] = {}
            place = place[parent]
        place[last] = value
    return tree


def keys_with(job: Job, settings: Settings) -> dict[str, Any]:
    """The job's keys, with these in place of its own."""
    return nested(settings, job.as_set())


def varied(job: Job, settings: Settings) -> Job:
    return Job.model_validate(keys_with(job, settings), context=STORED)


def value_at(tree: Any, key: str) -> Any:
    for name in key.split("."):
        tree = tree.get(name) if isinstance(tree, dict) else None
    return tree


def extremes(job: Job) -> Iterator[tuple[str, JsonValue]]:
    """Each listed value, and both ends of each range. If these are sound, so are all between."""
    for key, values in job.sweep.space.items() if job.sweep else ():
        yield from ((key, value) for value in (values.ends if isinstance(values, Range) else values))


def largest(job: Job, replicas: int) -> Settings:
    """The settings that are likely to need most memory."""
    assert job.sweep
    settings: Settings = {}
    for key, values in job.sweep.space.items():
        if isinstance(values, Range):
            unit = replicas * job.train.accumulate
            values = [values.multiples(unit).ends[1] * unit] if key == BATCH else [*values.ends]
        all_weights = key == "model.lora" and None in values
        settings[key] = None if all_weights else (min if key in SAVES_MEMORY else max)(values, key=_size)
    return settings


def check_batches(job: Job, replicas: int, where: str) -> None:
    """A range of batches is searched in steps that the replicas can share."""
    assert job.sweep
    unit, batches = replicas * job.train.accumulate, job.sweep.space.get(BATCH)
    if isinstance(batches, Range):
        low, high = batches.multiples(unit).ends
        if low > high:
            raise BadInput(f"sweep.space: {BATCH} holds no multiple of {unit}, as {where} needs. Widen the range.")
    for key, value in extremes(job):
        if key == "train.accumulate" or (key == BATCH and isinstance(batches, list)):
            other = varied(job, {key: value})
            try:
                check_batch(other.batch_size, replicas, where, other.train.accumulate)
            except BadInput as error:
                raise BadInput(f"sweep.space: {error}") from None


def _size(value: JsonValue) -> float:
    if isinstance(value, list | dict):
        return sum(map(_size, value.values() if isinstance(value, dict) else value))
    return value not in THRIFTY if isinstance(value, str) else value or 0
