"""`tpuline show` and `diff`: what a run was made from."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tpuline.cli.options import AsJson, RunId, Stack

if TYPE_CHECKING:
    from tpuline.cloud.bucket import Bucket
    from tpuline.job.plan import Plan
    from tpuline.job.record import Record

Run = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, or NAME:VERSION.", show_default=False)]
SHOWN_FILES = 10
COLUMN_FACTS = {"type", "missing", "mean", "std"}


def show(run: RunId = None, stack: Stack = None, as_json: AsJson = False) -> None:
    """Show a run, with its settings, source files, git commit and user."""
    from tpuline.cli.output import out, print_json, print_table
    from tpuline.cli.place import find_bucket
    from tpuline.cli.summary import print_lines, summarise
    from tpuline.job import layout
    from tpuline.job.origin import Sources
    from tpuline.job.plan import Plan
    from tpuline.pipelines.submit import as_it_stands, find_record

    bucket = find_bucket(stack)
    record = as_it_stands(bucket, find_record(bucket, run))
    job = _settings(bucket, record, bucket.load(layout.plan(record.plan), Plan))
    sources = bucket.find(layout.sources(record.run), Sources) or Sources()
    if as_json:
        origin = {"sources": sources.files, "source_count": sources.count, "git": record.git, "user": record.user}
        print_json(summarise(bucket, record) | {"job": job, "dataset": record.dataset} | origin)
        return
    files = [("Source", f"{file.address} ({file.bytes:,} bytes)") for file in sources.files[-SHOWN_FILES:]]
    lines = [
        ("Error", record.failure and f"in {record.failure.step}: {record.failure.message}"),
        ("User", record.user),
        ("Commit", record.git and record.git.commit + ", with changes that were not committed" * record.git.dirty),
        ("Dataset", record.dataset),
        *files,
        ("Source", sources.count > len(files) and f"and {sources.count - len(files):,} more files"),
    ]
    print_lines(bucket, record, stack, lines)
    out.print()
    print_table(("Setting", "Value"), ((key, _text(value)) for key, value in _flat(job) if value is not None))


def diff(a: Run, b: Run, stack: Stack = None, as_json: AsJson = False) -> None:
    """Show what differs between two runs or versions: settings, code, data and scores."""
    from tpuline.cli.output import out, print_json, print_table
    from tpuline.cli.place import find_bucket
    from tpuline.pipelines.submit import find_record

    bucket = find_bucket(stack)
    records = find_record(bucket, a), find_record(bucket, b)
    one, other = (dict(_flat(_facts(bucket, record))) for record in records)
    sections = list(dict.fromkeys(key.partition(".")[0] for key in one | other))
    keys = sorted(one | other, key=lambda key: sections.index(key.partition(".")[0]))
    changes = [{"key": key, "a": one.get(key), "b": other.get(key)} for key in keys if one.get(key) != other.get(key)]
    if as_json:
        print_json({"a": records[0].run, "b": records[1].run, "changes": changes})
    elif changes:
        print_table(("", a, b), ((each["key"], _text(each["a"]), _text(each["b"])) for each in changes))
    else:
        out.print("They have the same settings, code, data and scores.")


def _settings(bucket: "Bucket", record: "Record", plan: "Plan") -> dict[str, Any]:
    """With every default filled in, and a sweep's winner."""
    from tpuline.components.run import read_trials
    from tpuline.job.addresses import without_secrets

    job, best = plan.job, read_trials(bucket, record).best
    job = job.model_copy(update=dict(best.applied_to(job)) | {"sweep": job.sweep}) if best else job
    job.data = job.data and job.data.relocated(without_secrets)
    return job.model_dump(mode="json", exclude={"data": {"named", "hashed"}})


def _facts(bucket: "Bucket", record: "Record") -> dict[str, Any]:
    from tpuline.cloud.bundle import checksums
    from tpuline.job import layout
    from tpuline.job.manifest import Manifest
    from tpuline.job.origin import Sources
    from tpuline.job.plan import Plan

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


def _flat(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        yield from _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else [(f"{prefix}{key}", value)]


def _text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    return "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
