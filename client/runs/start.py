"""Starts a run: of a job, or by resuming or repeating a stored one."""

from collections.abc import Sequence
from dataclasses import dataclass

from tpuline.client.console import print_notes
from tpuline.client.identity import commit_of, user
from tpuline.client.nodes import delete_idle
from tpuline.client.runs.again import repeated
from tpuline.client.runs.resume import resumed
from tpuline.client.site import Site
from tpuline.cloud.emulator.service import parse_faults
from tpuline.cloud.leasing.by_hand import named_nodes
from tpuline.cloud.processes import environment
from tpuline.job.documents.record import Record
from tpuline.job.errors import BadInput, suggest
from tpuline.job.reading import JobSource, file_of
from tpuline.pipelines.backend import Backend, open_backend
from tpuline.pipelines.local import Emulation, LocalBackend
from tpuline.pipelines.plan import make_plan
from tpuline.pipelines.submit import new_record, submit

BACKENDS = ("local", "vertex", "kfp")
MAX_REPLICAS = 256


@dataclass(kw_only=True)
class Start:
    """The arguments of `Client.run`."""

    job: JobSource | None
    overrides: Sequence[str]
    holds_tables: bool
    """Their files will be gone, so the bucket needs a copy even for a local run."""
    on: str
    detach: bool
    force: bool
    resume: str | None
    again: str | None
    accept_data: bool
    no_promote: bool
    replicas: int | None
    faults: Sequence[str]
    host: str | None
    namespace: str | None


def start(site: Site, asked: Start) -> Record:
    _refuse_conflicts(site, asked)
    site.refresh()
    record, replicas = _store(site, asked)
    if asked.faults:  # They strike only nodes that are rented from now on.
        delete_idle(site, record.name)
    backend: Backend
    if asked.on == "local":
        emulation = None if site.stack else Emulation(str(site.home), asked.faults, replicas)
        backend = LocalBackend(emulation, site.home / "kfp" / f"{record.run}.log", asked.detach)
    else:
        backend = open_backend(asked.on, site.deployment, asked.host, asked.namespace)
    with environment(**site.variables):
        record.submission = submit(site.bucket, record, asked.on, backend)
    return record


def _refuse_conflicts(site: Site, asked: Start) -> None:
    if asked.on not in BACKENDS:
        raise BadInput(f"on: no backend is called '{asked.on}'. {suggest(asked.on, BACKENDS)}")
    if (site.stack or asked.on != "local") and (asked.faults or asked.replicas):
        raise BadInput("--fault and --replicas work only in a local run, on the emulator. Leave out --on and --stack.")
    if asked.on != "local" and not site.stack:
        raise BadInput(f"A run on {asked.on} needs a stack. Name one, as in tpuline.Client('dev').")
    if asked.replicas is not None and not 1 <= asked.replicas <= MAX_REPLICAS:
        raise BadInput(f"--replicas {asked.replicas}: give 1 to {MAX_REPLICAS}.")
    if asked.again and (asked.job or asked.resume or asked.overrides or asked.replicas):
        raise BadInput("--again repeats a run as it was. Leave out the job file, --resume, --set and --replicas.")
    parse_faults(asked.faults)


def _store(site: Site, asked: Start) -> tuple[Record, int | None]:
    """The run's record, and its replicas."""
    deployment, bucket = site.deployment, site.bucket
    wishes: dict[str, object] = {"accepter": user()} if asked.accept_data else {}
    wishes |= {"may_promote": False} if asked.no_promote else {}
    if asked.resume:
        return resumed(site, asked.resume, asked.job, asked.overrides, asked.replicas, **wishes)
    if asked.again:
        return repeated(bucket, asked.again, user=user())
    if asked.job is None:
        raise BadInput("Name a job file, as in `tpuline run job.yaml`. `tpuline init` writes an example.")
    # A rehearsal is asked for by name, so it runs even when nothing is new.
    force, nodes = asked.force or bool(asked.faults), named_nodes(bucket, deployment)
    draft = make_plan(asked.job, asked.overrides, nodes=nodes, replicas=asked.replicas, force=force)
    print_notes(draft.notes)
    if asked.on != "local" or asked.holds_tables:
        draft = draft.hosted(bucket.url)
    return new_record(bucket, draft, user=user(), git=commit_of(file_of(asked.job)), **wishes), asked.replicas
