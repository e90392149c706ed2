"""The job file's `script` section."""

from tpuline.job.base import Section


class Script(Section):
    run: str
    """The command, run in the job file's folder."""
    requirements: str | None = None
    """A pip requirements file, installed in an environment of the script's own."""
    env: dict[str, str] = {}
    """Environment variables for the command."""
