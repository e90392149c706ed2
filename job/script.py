"""The job file's `script` section, its requirements once they are resolved, and what a script leaves."""

import json
from typing import Annotated

from pydantic import Field, StringConstraints

from tpuline.job.base import Section, Stored
from tpuline.job.errors import TpulineError
from tpuline.job.secrets import VARIABLE

METRICS = "metrics.json"
BESIDE_CODE = "code"
"""The folder in which a script runs; and that of its output in which what it wrote there comes home."""

Text = Annotated[str, StringConstraints(pattern=r"^[^\x00]*$", max_length=100_000)]
"""What Linux takes as an argument or a variable's value."""


class Script(Section):
    run: Text = Field(min_length=1)
    """The command, which bash runs in a copy of the job file's folder."""
    requirements: str | None = None
    """A pip requirements file, installed in an environment of the script's own."""
    env: dict[Annotated[str, StringConstraints(pattern=VARIABLE)], Text] = {}
    """Environment variables for the command. The bucket stores them as plain text, so use `secrets` for passwords."""


class Lock(Stored):
    file: str
    """The requirements file, in the user's code."""
    pins: dict[str, str]
    """By package, its version or, for one from git, its whole requirement with the commit."""
    added: list[str] = []
    """Requirements beyond the file's: the TPU build of its framework."""
    left_out: list[str] = []
    """Packages that are never installed, since something else provides them."""


class Snapshot(Stored):
    """One host's checkpoint. It is written after the objects that it names, so a lost node leaves the one before."""

    step: int = 0
    objects: dict[str, str] = {}
    """Each file's key, by its path in the folder."""
    times: dict[str, int] = {}
    """When each was written, in nanoseconds: many scripts resume from their newest file."""
    results: dict[str, str] = {}
    """The keys of what else the script had written by then, by output/PATH or code/PATH."""
    deleted: list[str] = []
    """Results that it had deleted by then, and that the run's output may still hold."""
    code: str | None = None
    hosts: int = 1
    oldest: float = 0
    """When the oldest of its objects was stored, in seconds since 1970."""

    @property
    def keys(self) -> set[str]:
        return {*self.objects.values(), *self.results.values()}


def reported_metrics(content: bytes, place: str) -> dict[str, float]:
    try:
        return {name: float(value) for name, value in json.loads(content).items() if isinstance(value, int | float)}
    except (ValueError, AttributeError, OverflowError, RecursionError):
        raise TpulineError(f'{place} must be a JSON object, such as {{"accuracy": 0.97}}.') from None
