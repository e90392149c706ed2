"""A lost registry, made again from its copy, the stored versions, their runs' records and the serving config."""

import re
from contextlib import suppress

from tpuline.cloud.log import log
from tpuline.cloud.storage.bucket import Bucket
from tpuline.job import layout
from tpuline.job.documents.damage import Unreadable
from tpuline.job.documents.plan import Plan
from tpuline.job.documents.record import Record
from tpuline.job.documents.registry import Checksums, Registry, Version


def rebuilt_registry(bucket: Bucket, name: str) -> Registry:
    """Empty for a model that has no version yet. Nothing is written."""
    folders = [int(folder) for folder in bucket.folders(layout.versions(name)) if folder.isdecimal()]
    if not folders:
        return Registry(name=name)
    records, _ = bucket.find_all(map(layout.record, bucket.folders(layout.RUNS)), Record)
    own = [each for each in records.values() if layout.slug(each.name) == layout.slug(name) and not each.same_as]
    makers = {each.model.version: each for each in sorted(own, key=lambda each: each.started) if each.model}
    copies, _ = bucket.find_all([layout.registry_copy(name)], Registry)
    registry = next(iter(copies.values()), Registry(name=own[0].name if own else name))

    # The copy is behind if its writer was killed, or was a release that kept none.
    listed = {version.version for version in registry.versions}
    for number in sorted(set(folders) - listed):
        if (maker := makers.get(number)) or _is_whole(bucket, name, number):
            registry.versions.append(_version(bucket, name, number, maker))
            if maker and maker.model and maker.model.promoted and number > max(listed, default=0):
                registry.promote(number)
    if (served := _served(bucket, name)) in {version.version for version in registry.versions}:
        _return_to(registry, served)
    if registry.versions:
        log.warning(loss(bucket, name))
    return registry


def loss(bucket: Bucket, name: str) -> str:
    return (
        f"{bucket.locate(layout.registry(name))} is missing, so it is rebuilt from its copy and the stored versions. "
        "See with `tpuline models` that the right one is current."
    )


def _return_to(registry: Registry, served: int) -> None:
    """Where either could have led there, a rollback is the safer guess: the gate then refuses what was left."""
    while served in registry.promoted and (registry.previous or 0) >= served:
        registry.roll_back()
    if registry.promoted[-1:] != [served]:
        registry.promote(served)


def _is_whole(bucket: Bucket, name: str, number: int) -> bool:
    """A version that `promote --from` copied has no run here. Nor has one whose storing was cut short."""
    found, _ = bucket.find_all([layout.checksums(name, number)], Checksums)
    folder = layout.version(name, number)
    return any(all(bucket.exists(f"{folder}/{file}") for file in each.crc32c) for each in found.values())


def _served(bucket: Bucket, name: str) -> int:
    """0 if the config does not say."""
    key = layout.serving_config(name)
    found = re.search(rb"versions: (\d+)", bucket.read(key)) if bucket.exists(key) else None
    return int(found[1]) if found else 0


def _version(bucket: Bucket, name: str, number: int, maker: Record | None) -> Version:
    record, plan = maker or Record(run="unknown", name=name, plan="unknown"), None
    with suppress(Unreadable):
        plan = bucket.find(layout.plan(record.plan), Plan)
    return Version(
        version=number,
        path=bucket.locate(layout.version(name, number)),
        created=record.ended or record.started,
        run=record.run,
        plan=record.plan,
        dataset=record.dataset,
        parent=record.parent,
        inherited=record.inherited,
        code=plan.code if plan else None,
        pretrained=record.pretrained,
        tpuline=plan.tpuline if plan else "unknown",
        fingerprint=record.fingerprint or "unknown",
        metrics=record.evaluation.metrics,
        baseline=record.evaluation.baseline,
        usd=record.receipt.usd,
        reason=record.model.reason if record.model else "no record of its run is left",
        accepted=record.accepted,
        data_time=record.data_time,
    )
