"""A job resolved for one bucket: all that a step needs, with no laptop."""

from typing import Any

from pydantic_core import from_json, to_json

from tpuline.job.base import Stored, digest
from tpuline.job.schema import Job


class Plan(Stored):
    job: Job
    """Its `data.source` is absolute. For a declared node, `tpu` holds that node's type and zone."""
    tpuline: str
    """The digest of tpuline's own bundle."""
    code: str | None = None
    """The digest of the code in the job file's folder, for `model.build` and `script`."""
    replicas: int | None = None
    """Virtual devices on a stand-in node."""
    force: bool = False
    """Train even when nothing has changed."""
    pins: bool = False
    """Whatever schedules this plan pins it. The first release did not, so `prune` cannot tell which it still needs."""

    def stored(self) -> bytes:
        """The plan as the bucket holds it, and so what its digest names: only the keys that are set."""
        # The bootstrap and the agent read these two from the raw JSON.
        job = self.job.as_set("data") | ({} if self.job.machine else {"tpu": self.job.tpu.as_set("type")})
        return to_json({"format": self.format} | self.model_dump(mode="json", exclude_defaults=True) | {"job": job})


def fingerprint(stored_plan: bytes, dataset: str | None) -> str:
    """Names all that a model depends on. The dataset's name stands for the `data` section."""
    plan = _without(from_json(stored_plan), "force", "pins")
    job = plan["job"] = _without(plan["job"], "data", "schedule", "gate", "serve")
    # The first release stored every key, and named its runs by all of them. Such a plan still finds those runs.
    if not {"model", "script"} <= job.keys():
        # Where and how a node is rented leaves the model as it is. Its type sets the replicas.
        machine = [(job.get("machine") or job["tpu"]).get(key) for key in ("type", "runtime")]
        plan["job"] = _without(job, "budget", "tpu", "machine") | {"tpu": machine}
    return digest(f"{dataset} {to_json(plan).decode()}")


def _without(values: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key not in keys}
