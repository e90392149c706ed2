"""Deletes old runs and versions, and then all that nothing refers to.

What refers to an object goes before the object, so a kill leaves only litter, which the next prune deletes.
"""

import json
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from tpuline.client.console import err
from tpuline.client.results import Result
from tpuline.client.upkeep.retention import Contents, Kept, choose, in_use
from tpuline.cloud.storage import bundle
from tpuline.cloud.storage.bucket import DIGEST, Bucket, Entry, in_parallel
from tpuline.cloud.storage.lock import BucketLock
from tpuline.components.run import read_records
from tpuline.components.spending import keep_costs
from tpuline.job import layout
from tpuline.job.documents.damage import Unreadable, damaged
from tpuline.job.documents.deployment import Deployment
from tpuline.job.documents.record import Record
from tpuline.job.documents.registry import Registry
from tpuline.job.errors import BadInput
from tpuline.pipelines.local import LocalBackend
from tpuline.serving.registry.versions import change_registry, propagate, read_registry

# By folder, in the order of deletion: how the name of one thing in it ends. People's own files match none.
PRUNABLE = {
    layout.DATASETS: rf"{DIGEST}(-beam-\w+)?(?=/)",
    layout.PLANS: rf"{DIGEST}\.json$",
    layout.BUNDLES: rf"{DIGEST}\.(zip|json)$",
    layout.FILES: rf"{DIGEST}$",
    layout.SOURCES: rf"{DIGEST}(?=/)",
    layout.PRETRAINED: rf"{DIGEST}(?=/)",
    layout.MODELS: r"[^/]+/versions/\d+(?=/)",
    layout.RUNS: "[^/]+(?=/)",
    layout.CHECKPOINTS: "[^/]+(?=/)",
    layout.NODES: "[^/]+(?=/)",
}

Listing = dict[str, list[Entry]]
"""The objects of each run, dataset, version and so on, by its key."""


@dataclass
class Pruned:
    sizes: dict[str, int] = field(default_factory=dict)
    """In bytes, by key."""
    notes: list[str] = field(default_factory=list)
    """Why something stays that a person may expect to go."""


def clean_up(bucket: Bucket, keep: int, yes: bool) -> Result:
    """What `tpuline prune` does: without `yes`, it only lists."""
    if keep < 0:
        raise BadInput(f"--keep {keep}: give 0 or more.")
    with err.working(f"Reading {bucket.url}") as tell:
        pruned = prune(bucket, keep, lambda key: tell(f"Deleting {key}")) if yes else preview(bucket, keep)
    sizes = pruned.sizes
    return {
        "bytes": sum(sizes.values()),
        "deleted": list(sizes),
        "sizes": sizes,
        "dry_run": not yes,
        "notes": pruned.notes,
    }


def preview(bucket: Bucket, keep: int) -> Pruned:
    """What `prune` would delete now. It writes nothing."""
    listing, contents = _list(bucket), _read(bucket)
    unused = _unused(listing, in_use(contents, choose(contents, keep)))
    return Pruned({key: _size(listing[key]) for key in unused}, _notes(contents))


def prune(bucket: Bucket, keep: int, progress: Callable[[str], object] = lambda key: None) -> Pruned:
    with BucketLock(bucket, "tpuline prune") as lock:
        # Listed first: whatever is stored later is not in the listing, and whatever refers to the rest is read.
        listing, contents = _list(bucket), _read(bucket)
        _retire(bucket, contents, choose(contents, keep), lock)
        # Read again, since a version may have been promoted meanwhile.
        runs, contents = set(bucket.folders(layout.RUNS)), _read(bucket)
        versions = {(each.name, version.version) for each in contents.registries for version in each.versions}
        left = Kept({record.run for record in contents.records}, versions)
        pruned = Pruned(notes=_notes(contents))
        for key in _unused(listing, in_use(contents, left)):
            # An older release's run does not wait for the lock, and may take up any dataset.
            if key.startswith(layout.DATASETS) and not runs.issuperset(bucket.folders(layout.RUNS)):
                continue
            progress(key)
            _delete(bucket, key, listing[key], lock)
            pruned.sizes[key] = _size(listing[key])
        return pruned


def _retire(bucket: Bucket, contents: Contents, kept: Kept, lock: BucketLock) -> None:
    """A run ends with its record, and a version with its entry in the registry."""
    old = [record for record in contents.records if record.run not in kept.runs]
    keep_costs(bucket, old, time.time())
    # Unchanged runs first: they refer to the others.
    for referring in (True, False):
        _delete_all(bucket, [layout.record(record.run) for record in old if bool(record.same_as) == referring], lock)
    for registry in contents.registries:
        lock.check()
        numbers = {each.version for each in registry.versions if (registry.name, each.version) not in kept.versions}
        if numbers:
            change_registry(bucket, registry.name, partial(Registry.remove, numbers=numbers))
        else:  # After a kill, the serving config may name a version that the registry has lost.
            propagate(bucket, registry.name)


def _list(bucket: Bucket) -> Listing:
    listing = defaultdict(list)
    for folder, name in PRUNABLE.items():
        for entry in bucket.entries(folder):
            if found := re.match(f"{folder}/{name}", entry.key):
                listing[found[0]].append(entry)
    return {key: entries for key, entries in listing.items() if _is_ours(bucket, key)}


def _is_ours(bucket: Bucket, key: str) -> bool:
    """A model that someone copied in by hand has no claim on its number."""
    parts = key.split("/")
    return parts[0] != layout.MODELS or bucket.exists(layout.version_claim(parts[1], int(parts[-1])))


def _read(bucket: Bucket) -> Contents:
    # Records before registries: a run that ends in between is then found in one or the other.
    records = read_records(bucket, _refuse)
    registries = [read_registry(bucket, name) for name in bucket.folders(layout.MODELS)]
    pins: dict[str, set[str]] = defaultdict(set)
    for entry in bucket.entries(layout.PINS):
        owner, _, name = entry.key.rpartition("/")
        pins[owner].add(name)
    plans = {}

    def read_plan(entry: Entry) -> None:
        with suppress(FileNotFoundError):
            if found := re.fullmatch(rf"{layout.PLANS}/({DIGEST})\.json", entry.key):
                plans[found[1]] = _plain_plan(bucket, entry.key)

    in_parallel(read_plan, bucket.entries(layout.PLANS))
    lists, unreadable = bucket.find_all({layout.code(str(plan.get("code"))) for plan in plans.values()}, bundle.Listing)
    for error in unreadable:
        _refuse(error)
    files = {key: listing.keys for key, listing in lists.items()}
    deployment = bucket.find(layout.DEPLOYMENT, Deployment)
    declared = {node.id for node in deployment.nodes.values()} if deployment else set()
    live = {record.run for record in records if _may_be_live(record)}
    return Contents(records, live, registries, plans, pins, declared, files)


def _refuse(error: Unreadable) -> None:
    raise Unreadable(f"{error} Until then, `tpuline prune` cannot tell what is in use.")


def _plain_plan(bucket: Bucket, key: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        match json.loads(bucket.read(key)):
            case {"tpuline": str(), "job": {"name": str()}} as plan:
                return plan
    raise damaged(bucket.locate(key), "it holds no job")


def _may_be_live(record: Record) -> bool:
    submission = record.submission
    if record.is_over:
        return False
    return not submission or submission.on != "local" or LocalBackend().ending(submission.handle) is None


def _unused(listing: Listing, used: set[str]) -> list[str]:
    return [key for key in listing if used.isdisjoint((key, key.rpartition("/")[0]))]


def _delete(bucket: Bucket, key: str, entries: list[Entry], lock: BucketLock) -> None:
    keys = [entry.key for entry in entries]
    # Without its manifest, a dataset is one that nothing takes up.
    manifests = [each for each in keys if each == layout.manifest(key.removeprefix(f"{layout.DATASETS}/"))]
    _delete_all(bucket, manifests, lock)
    _delete_all(bucket, [each for each in keys if each not in manifests], lock)
    if keys != [key] and next(bucket.entries(key), None) is None:
        bucket.delete_folder(key)  # On a disk, the empty folders.


def _delete_all(bucket: Bucket, keys: Iterable[str], lock: BucketLock) -> None:
    def delete(key: str) -> None:
        lock.check()
        bucket.delete(key)

    in_parallel(delete, keys)


def _size(entries: list[Entry]) -> int:
    return sum(entry.size for entry in entries)


def _notes(contents: Contents) -> list[str]:
    converting = {record.run for record in contents.converting}
    also = ", along with every dataset and all runs of its job"
    notes = [
        f"Run {run} has not ended, so it stays{also if run in converting else ''}. "
        f"If it was killed, `tpuline cancel {run}` ends it."
        for run in sorted(contents.live)
    ]
    notes += [
        f"An older tpuline may have scheduled {layout.plan(name)}, of '{contents.plans[name]['job']['name']}', so it "
        "stays with its code and data. Delete that object if no schedule names it."
        for name in sorted(contents.unpinned_schedules)
    ]
    if contents.declared_nodes and layout.STACK_PINS not in contents.pins:
        notes.append("Every bundle stays until `pulumi up` has noted which one the declared nodes start from.")
    return notes
