"""A model's versions, and the choice of the one that serves."""

from collections.abc import Callable
from pathlib import Path

from tpuline.client.console import err
from tpuline.client.identity import user
from tpuline.client.results import Result, plain
from tpuline.client.site import Site
from tpuline.cloud.log import log
from tpuline.cloud.storage.bucket import Bucket
from tpuline.cloud.storage.opening import open_bucket
from tpuline.job import layout
from tpuline.job.documents.registry import Registry
from tpuline.serving.registry.versions import change_registry, existing_registry


def versions(bucket: Bucket, name: str, change: Callable[[Registry], None] | None = None) -> Result:
    registry = existing_registry(bucket, name)
    if change:
        registry = change_registry(bucket, name, change)
    current = registry.current and registry.current.version
    return plain(
        {
            "name": name,
            "current": current,
            "versions": registry.versions,
            "history": registry.history,
            "rolled_back": registry.rolled_back,
            "held": bool(registry.hold),
            "serving_config": bucket.locate(layout.serving_config(name)) if current else None,
        }
    )


def promote(bucket: Bucket, name: str, version: int, source: str | None, reason: str) -> Result:
    if source is None:
        return versions(bucket, name, lambda registry: registry.promote_by_hand(version, user(), reason))
    from tpuline.serving.registry.transfer import promote_from

    is_bucket = source.startswith("gs://") or any(Path(source).glob(f"{layout.MODELS}/*/registry.json"))
    origin = open_bucket(source) if is_bucket else Site(source).bucket
    with err.working(f"Reading {origin.url}") as tell:
        warnings = promote_from(origin, bucket, name, version, tell, user(), reason)
    for warning in warnings:
        log.warning(warning)
    return versions(bucket, name)


def roll_back(bucket: Bucket, name: str, reason: str) -> Result:
    return versions(bucket, name, lambda registry: registry.roll_back(user(), reason))
