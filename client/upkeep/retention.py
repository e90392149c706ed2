"""What `prune` keeps. Nothing here reads the bucket."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from tpuline.cloud.storage.bucket import DIGEST
from tpuline.job import layout
from tpuline.job.documents.record import Record
from tpuline.job.documents.registry import Registry

NAMED_IN_A_PLAN = re.compile(rf"/((?:{layout.SOURCES}|{layout.DATASETS}|{layout.PRETRAINED})/{DIGEST})")


@dataclass
class Contents:
    """All in a bucket that refers to something else."""

    records: list[Record]
    """The newest first."""
    live: set[str]
    registries: list[Registry]
    plans: dict[str, dict[str, Any]]
    """As plain JSON: their jobs may have keys that this release does not know."""
    pins: dict[str, set[str]]
    """The digests of plans and bundles, by what pinned them."""
    declared_nodes: set[str]
    files: dict[str, set[str]]
    """The keys of the files of each plan's code, by the key of their list."""

    @property
    def unpinned_schedules(self) -> set[str]:
        """Plans of a release that left no pins, which a schedule may still start."""
        unattended = {
            record.plan
            for record in self.records
            if record.submission is None and record.execution not in (None, "attached")
        }
        return {
            name
            for name, plan in self.plans.items()
            if not plan.get("pins") and (plan["job"].get("schedule") or name in unattended)
        }

    @property
    def held(self) -> set[str]:
        return self.unpinned_schedules.union(*self.pins.values())

    @property
    def converting(self) -> list[Record]:
        """These may yet take up any dataset, and any earlier run of their job."""
        return [record for record in self.records if record.run in self.live and record.step == "convert"]


@dataclass
class Kept:
    runs: set[str] = field(default_factory=set)
    versions: set[tuple[str, int]] = field(default_factory=set)


def choose(contents: Contents, keep: int) -> Kept:
    """The runs and versions that stay. A version keeps its run, and a run its version."""
    kept, held = Kept(runs=set(contents.live)), contents.held
    converting = {record.name for record in contents.converting}
    evaluating = {record.name for record in contents.records if record.run in kept.runs and record.step == "evaluate"}
    newer: dict[tuple[object, ...], int] = defaultdict(int)
    for record in contents.records:
        quotas: dict[tuple[object, ...], int] = {("any", record.name): keep}
        if record.status != "unchanged":
            quotas["worked", record.name] = keep
        if record.status == "succeeded":
            quotas["succeeded", record.name] = 1
        if record.plan in held:  # The schedule's next run looks for this one's dataset and result.
            quotas["scheduled", record.plan, record.status == "failed"] = 1
        if record.name in converting or any(newer[group] < quota for group, quota in quotas.items()):
            kept.runs |= {record.run, record.same_as or record.run}
        for group in quotas:
            newer[group] += 1
    parents = _parents(contents, kept)
    for registry in contents.registries:
        numbers = sorted((version.version for version in registry.versions), reverse=True)
        wanted = {*(numbers if registry.name in evaluating else numbers[:keep]), *registry.needed}
        for version in registry.versions:
            if version.version in wanted or version.run in kept.runs or (registry.name, version.version) in parents:
                kept.versions.add((registry.name, version.version))
                kept.runs.add(version.run)
    return kept


def _parents(contents: Contents, kept: Kept) -> set[tuple[str, object]]:
    """The versions that a schedule starts from, or a run that may yet train."""
    jobs = (contents.plans[name]["job"] for name in contents.held & contents.plans.keys())
    waiting = (record for record in contents.records if record.run in kept.runs and not record.model)
    named = {(job["name"], (job.get("train") or {}).get("start_from")) for job in jobs}
    return named | {(record.name, record.parent) for record in waiting}


def in_use(contents: Contents, kept: Kept) -> set[str]:
    """The objects and folders that the kept runs, the kept versions and the schedules need."""
    records = [record for record in contents.records if record.run in kept.runs]
    plans = contents.held | {record.plan for record in records}
    used = {layout.bundle(name) for name in contents.held} | set(map(layout.node, contents.declared_nodes))
    for record in records:
        used |= {layout.run(record.run), layout.checkpoints(record.run), layout.dataset(str(record.dataset))}
        used.add(layout.pretrained(str(record.snapshot)))
        used |= set(map(layout.dataset, record.inherited))
        used |= {layout.node(rental.node) for rental in record.receipt.nodes}
        if record.run in contents.live and record.step == "evaluate":  # It may be storing a version.
            used.add(layout.versions(record.name))
    for registry in contents.registries:
        for version in registry.versions:
            if (registry.name, version.version) in kept.versions:
                plans.add(version.plan)
                used |= {layout.version(registry.name, version.version), layout.run(version.run)}
                used |= set(map(layout.dataset, version.datasets))
    for name in plans & contents.plans.keys():
        plan = contents.plans[name]
        code = str(plan.get("code"))
        used |= {layout.plan(name), layout.bundle(plan["tpuline"]), layout.bundle(code), layout.code(code)}
        used |= contents.files.get(layout.code(code), set())
        used |= set(NAMED_IN_A_PLAN.findall(repr(plan["job"])))
    if contents.converting:
        used |= {layout.DATASETS, layout.PRETRAINED}
    if contents.declared_nodes and layout.STACK_PINS not in contents.pins:
        used.add(layout.BUNDLES)  # A declared node fetches one at every boot, and nothing says which.
    return used
