"""From a job file to a plan: validated, with its code packed, ready to be stored in a bucket."""

import hashlib
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tpuline.cloud.catalog.accelerators import accelerator
from tpuline.cloud.catalog.renting import check_tpu, dearest_price
from tpuline.cloud.storage import bundle
from tpuline.cloud.storage.bucket import Bucket, in_parallel
from tpuline.cloud.storage.lock import undisturbed
from tpuline.data.pretrained.source import check_file, folder_files
from tpuline.data.sources import local_files
from tpuline.job import layout
from tpuline.job.base import digest
from tpuline.job.data import Data
from tpuline.job.documents.deployment import DeclaredNode, Deployment
from tpuline.job.documents.plan import Plan
from tpuline.job.errors import BadInput, suggest
from tpuline.job.reading import JobSource, file_of, read_job
from tpuline.job.schema import Job
from tpuline.job.space import check_batches
from tpuline.job.training import check_batch
from tpuline.pipelines.code.packing import pack_job


@dataclass(frozen=True)
class Draft:
    plan: Plan
    tpuline: bytes | None = None
    code: bundle.Code | None = None
    notes: Sequence[str] = ()
    """For the user: what is sent, and what is left out."""
    files: dict[str, Path] = field(default_factory=dict)
    """Local data to upload, by key."""
    contents: dict[Path, str] = field(default_factory=dict)
    """The hashes of which those keys are made."""

    @property
    def digest(self) -> str:
        return digest(self.plan.stored())

    @property
    def objects(self) -> dict[str, bytes]:
        """tpuline's bundle, and last the plan that names it, by key."""
        own = {layout.bundle(self.plan.tpuline): self.tpuline} if self.tpuline else {}
        return own | {layout.plan(self.digest): self.plan.stored()}

    def hosted(self, bucket_url: str) -> "Draft":
        """A draft that needs no laptop: its local data lies in the bucket, named by content."""
        files: dict[str, Path] = {}
        contents: dict[Path, str] = {}

        def host(source: str) -> str:
            if "://" in source:
                return source
            root, found = local_files(source)
            names = {file.relative_to(root).as_posix(): file for file in found}
            contents.update({file: _content(file) for file in found if file not in contents})
            folder = layout.source(digest(repr([(name, contents[file]) for name, file in names.items()])))
            files.update({f"{folder}/{name}": file for name, file in names.items()})
            return f"{bucket_url}/{folder}/{next(iter(names)) if Path(source).is_file() else ''}"

        plan = self.plan.model_copy(deep=True)
        plan.job.data = plan.job.data and plan.job.data.relocated(host)
        if (model := plan.job.model) and model.pretrained and "://" not in model.pretrained:
            # It goes where `convert` would copy it, which then finds it there.
            name, listed = folder_files(model.pretrained)
            for each in listed:
                check_file(file := Path(each.address), each.address)
                files[f"{layout.pretrained(name)}/{each.name}"], contents[file] = file, _content(file)
            model.pretrained = f"{bucket_url}/{layout.pretrained(name)}"
        return replace(self, plan=plan, files=files, contents=contents)

    def store(self, bucket: Bucket) -> None:
        def upload(key: str) -> None:
            if bucket.exists(key):
                return
            bucket.upload(file := self.files[key], key)
            if _content(file) != self.contents[file]:
                bucket.delete(key)
                raise BadInput(f"{file} changed while it was uploaded. Try again once it is written.")

        in_parallel(upload, self.files)
        if self.code:
            self.code.store(bucket)
        for key, data in self.objects.items():
            if not bucket.exists(key):
                bucket.write(key, data)

    def store_pinned(self, bucket: Bucket, owner: str) -> None:
        """For a pipeline that starts with no `tpuline run`: `prune` leaves a pinned plan, its code and its data."""
        bucket.write(f"{layout.pins(owner)}/{self.digest}", b"")
        undisturbed(bucket, lambda: self.store(bucket))

    def unpin_others(self, bucket: Bucket, owner: str) -> None:
        for entry in list(bucket.entries(layout.pins(owner))):
            if not entry.key.endswith(self.digest):
                bucket.delete(entry.key)


def make_plan(
    source: JobSource,
    overrides: Sequence[str] = (),
    *,
    nodes: Mapping[str, DeclaredNode] | None = None,
    replicas: int | None = None,
    force: bool = False,
) -> Draft:
    """Everything that can be refused without reading the data or the model is refused here.

    `nodes` are those that `tpu.node` may name; without them, `tpu.node` is not looked up.
    """
    job, job_file = read_job(source, overrides), file_of(source)
    try:
        refuse_inert_keys(job)
        check_machine(job, replicas, nodes)
        data_files = [file for each in local_sources(job.data) for file in local_files(each)[1]]
        return with_code(Plan(job=job, tpuline="", replicas=replicas, force=force, pins=True), job_file, data_files)
    except BadInput as error:
        raise BadInput(f"{job_file}: {error}") from None


def with_code(plan: Plan, job_file: Path, data_files: Iterable[Path]) -> Draft:
    """The plan with this tpuline, and with the job's code as it is now."""
    own, (code, notes) = bundle.pack_tpuline(), pack_job(plan.job, job_file, data_files)
    return Draft(plan.model_copy(update={"tpuline": digest(own), "code": code and code.name}), own, code, notes)


def recurring_draft(job_file: Path | str, draft: Draft, deployment: Deployment) -> Draft:
    """What a job needs in order to run again and again with nobody there."""
    tpu = draft.plan.job.tpu
    if tpu.node and tpu.after == "delete":
        raise BadInput(
            f"{job_file}: the first scheduled run would delete node '{tpu.node}', and no later run would find it. "
            "Set tpu.after to stop or keep, or remove tpu.node so that each run rents its own."
        )
    return draft.hosted(deployment.bucket)


def refuse_inert_keys(job: Job) -> None:
    """Not in the schema: a stored job that has one must still open."""
    tpu, sweep = job.rented, job.sweep
    faults = {
        "tpu.after: it applies only with tpu.node. Remove it. To keep a rented node, set tpu.idle_minutes.": (
            tpu.after != "delete" and not tpu.node
        ),
        "tpu.idle_minutes: it applies only to a rented node. Remove it. To keep tpu.node, set `after: keep`.": (
            tpu.idle_minutes and tpu.node
        ),
        f"{tpu.section}.fall_back: it is for spot capacity. Remove it, or add `spot: true`.": (
            tpu.fall_back and not tpu.interruptible and not tpu.node
        ),
        "gate.slices: tpuline does not score a script's model. Remove the key.": job.script and job.gate.slices,
        "sweep.pruning: a script's trials always run to their end. Remove the key.": (
            job.script and sweep and sweep.pruning and "pruning" in sweep.model_fields_set
        ),
    }
    for message, found in faults.items():
        if found:
            raise BadInput(message)


def check_machine(job: Job, replicas: int | None, nodes: Mapping[str, DeclaredNode] | None) -> None:
    """Fill in a declared node's type and zone, and refuse a type that is unknown, unpriced or unfit for the batch."""
    if job.tpu.node and nodes is not None:
        _adopt_declared_node(job, nodes)
    check_tpu(job.rented)
    dearest_price(job.rented, job.budget)
    if job.model:
        tpu = accelerator(job.rented.type)
        if job.engine == "jax" and replicas and replicas % tpu.hosts:
            raise BadInput(f"--replicas counts the devices of all {tpu.hosts} hosts of {tpu.name}. Give a multiple.")
        check_batch(job.batch_size, replicas or 1, "this machine", job.train.accumulate)
        check_batch(job.batch_size, tpu.replicas, tpu.name, job.train.accumulate)
        if job.sweep:
            check_batches(job, math.lcm(replicas or 1, tpu.replicas), "this machine" if replicas else tpu.name)


def _adopt_declared_node(job: Job, nodes: Mapping[str, DeclaredNode]) -> None:
    name = str(job.tpu.node)
    if name not in nodes:
        fix = "Declare it in tpuline:nodes and give --stack, rent a TPU with `tpuline tpu create`, or remove tpu.node."
        raise BadInput(f"tpu.node: no node '{name}' is declared. {suggest(name, nodes) if nodes else fix}")
    node = nodes[name]
    if node.until and job.tpu.after == "stop":
        raise BadInput("tpu.after: a node of `tpu create` is never stopped. Write keep or delete.")
    # What the node is comes from the stack; how a run treats it, from the job.
    machine = node.tpu.model_dump(include={"type", "spot", "preemptible", "runtime", "api"}) | {"zones": [node.zone]}
    asked = {key: getattr(job.tpu, key) for key in job.tpu.model_fields_set}
    job.tpu = node.tpu.model_copy(update=asked | machine)


def local_sources(data: Data | None) -> list[str]:
    return [source for source in (data.sources() if data else []) if "://" not in source]


def _content(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
