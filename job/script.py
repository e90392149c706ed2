"""The job file's `script` section, and a requirements file once it is resolved."""

from typing import Annotated

from pydantic import Field, StringConstraints

from tpuline.job.base import Section, Stored
from tpuline.job.secrets import VARIABLE

Text = Annotated[str, StringConstraints(pattern=r"^[^\x00]*$", max_length=100_000)]
"""What Linux takes as an argument or a variable's value."""


class Script(Section):
    run: Text = Field(min_length=1)
    """The command, which bash runs in a copy of the job file's folder."""
    requirements: str | None = None
    """A pip requirements file, installed in an environment of the script's own."""
    env: dict[Annotated[str, StringConstraints(pattern=VARIABLE)], Text] = {}
    """Environment variables for the command."""


class Lock(Stored):
    file: str
    """The requirements file, in the user's code."""
    pins: dict[str, str]
    added: list[str] = []
    """Requirements beyond the file's: the TPU build of its framework."""
    left_out: list[str] = []
    """Packages that are never installed, since something else provides them."""
