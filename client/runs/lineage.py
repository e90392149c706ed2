"""What a run was made from, and what differs between two."""

from collections.abc import Iterator
from typing import Any

from tpuline.client.results import Result, plain
from tpuline.cloud.storage.bucket import Bucket
from tpuline.cloud.storage.bundle import checksums
from tpuline.components.run import read_trials
from tpuline.job import layout
from tpuline.job.addresses import without_secrets
from tpuline.job.documents.manifest import Manifest
from tpuline.job.documents.origin import Sources
from tpuline.job.documents.plan import Plan
from tpuline.job.documents.record import Record

COLUMN_FACTS = {"type", "missing", "mean", "std"}


def origin(bucket: Bucket, record: Record) -> Result:
    job = _settings(bucket, record, bucket.load(layout.plan(record.plan), Plan))
    sources = bucket.find(layout.sources(record.run), Sources) or Sources()
    read = {"sources": sources.files, "source_count": sources.count}
    return plain({"job": job, "dataset": record.dataset, **read, "git": record.git, "user": record.user})


def changes(bucket: Bucket, a: Record, b: Record) -> list[Result]:
    one, other = (dict(flat(plain(_facts(bucket, record)))) for record in (a, b))
    sections = list(dict.fromkeys(key.partition(".")[0] for key in one | other))
    keys = sorted(one | other, key=lambda key: sections.index(key.partition(".")[0]))
    return [{"key": key, "a": one.get(key), "b": other.get(key)} for key in keys if one.get(key) != other.get(key)]


def _settings(bucket: Bucket, record: Record, plan: Plan) -> dict[str, Any]:
    """With every default filled in, and a sweep's winner."""
    job, best = plan.job, read_trials(bucket, record).best
    job = job.model_copy(update=dict(best.applied_to(job)) | {"sweep": job.sweep}) if best else job
    job.data = job.data and job.data.relocated(without_secrets)
    return job.model_dump(mode="json", exclude={"data": {"named", "hashed"}})


def _facts(bucket: Bucket, record: Record) -> dict[str, Any]:
    plan, sources = bucket.load(layout.plan(record.plan), Plan), bucket.find(layout.sources(record.run), Sources)
    dataset: dict[str, Any] = {"digest": record.dataset}
    if manifest := bucket.find(layout.manifest(str(record.dataset)), Manifest):
        columns = manifest.without_unused_values().columns
        dataset |= manifest.model_dump(include={"examples", "skipped", "features"})
        dataset["columns"] = {column.name: column.model_dump(include=COLUMN_FACTS) for column in columns}
        dataset["classes"] = {
            each.name: dict(zip(each.vocabulary, each.counts, strict=True))
            for each in map(manifest.column, manifest.targets)
        }
    return _settings(bucket, record, plan) | {
        "replicas": plan.replicas,
        "tpuline": plan.tpuline,
        "git": record.git and record.git.model_dump(),
        "code": checksums(bucket, plan.code) if plan.code else None,
        "pretrained": record.pretrained,
        "parent": record.parent,
        "sources": sources and {file.name: f"{file.bytes:,} bytes, {file.crc32c:08x}" for file in sources.files},
        "dataset": dataset,
        "metrics": record.evaluation.metrics,
    }


def flat(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        yield from flat(value, f"{prefix}{key}.") if isinstance(value, dict) else [(f"{prefix}{key}", value)]
