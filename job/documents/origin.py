"""Who did something, and from what."""

from tpuline.job.base import Part, Stored

GATE, SCHEDULE, UNKNOWN = "the gate", "a schedule", "unknown"
"""Those who act, beside people."""
MAX_LISTED_FILES = 1000


class Commit(Part):
    commit: str
    dirty: bool
    """The job's folder held changes that were not committed."""


class Acceptance(Part):
    """A person let data through that the checks would have stopped."""

    by: str
    findings: list[str]


class ReadFile(Part):
    name: str
    address: str
    bytes: int
    crc32c: int


class Sources(Stored):
    """The files that a run read."""

    count: int = 0
    files: list[ReadFile] = []
    """The last MAX_LISTED_FILES, since a dated export sorts its newest last."""
