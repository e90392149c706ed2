"""A job resolved for one bucket: all that a step needs, with no laptop."""

from tpuline.job.base import Stored
from tpuline.job.schema import Job


class Plan(Stored):
    job: Job
    """Its `data.source` is absolute. For a declared node, `tpu` holds that node's type and zone."""
    tpuline: str
    """The digest of tpuline's own bundle."""
    code: str | None = None
    """The digest of the bundle of the job file's folder, for `model.build` and `script`."""
    replicas: int | None = None
    """Virtual devices on a stand-in node."""
    force: bool = False
    """Train even when nothing has changed."""
