"""`tpuline models`, `promote` and `rollback`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tpuline.cli.options import AsJson, Stack

if TYPE_CHECKING:
    from collections.abc import Callable

    from tpuline.cloud.bucket import Bucket
    from tpuline.job.registry import Registry

Name = Annotated[str, typer.Argument(help="The job's name.")]
Source = Annotated[
    str | None,
    typer.Option(
        "--from", metavar="STACK", help="First copy it from this stack, file of outputs, gs:// bucket or local bucket."
    ),
]
Reason = Annotated[str, typer.Option(metavar="TEXT", help="Why, for the model's history.", show_default=False)]


def models(name: Name, stack: Stack = None, as_json: AsJson = False) -> None:
    """List a model's versions, and which one served when."""
    _show(name, stack, as_json)


def promote(
    name: Name, version: int, stack: Stack = None, as_json: AsJson = False, source: Source = None, reason: Reason = ""
) -> None:
    """Serve this version, whatever the gate said."""
    from tpuline.cli.identity import user

    if source is None:
        _show(name, stack, as_json, lambda registry: registry.promote_by_hand(version, user(), reason))
        return
    from tpuline.cli.output import err
    from tpuline.cli.place import find_bucket
    from tpuline.serving.transfer import promote_from

    origin, target = _source_bucket(source), find_bucket(stack)
    with err.working(f"Reading {origin.url}") as tell:
        warnings = promote_from(origin, target, name, version, tell, user(), reason)
    for warning in warnings:
        err.print(f"Warning: {warning}")
    _show(name, stack, as_json)


def rollback(name: Name, stack: Stack = None, as_json: AsJson = False, reason: Reason = "") -> None:
    """Serve the version that was promoted before the current one, until a person promotes another."""
    from tpuline.cli.identity import user

    _show(name, stack, as_json, lambda registry: registry.roll_back(user(), reason))


def _source_bucket(source: str) -> "Bucket":
    from tpuline.cli.place import find_bucket
    from tpuline.cloud.bucket import open_bucket
    from tpuline.job import layout

    is_bucket = source.startswith("gs://") or any(Path(source).glob(f"{layout.MODELS}/*/registry.json"))
    return open_bucket(source) if is_bucket else find_bucket(source)


def _show(name: str, stack: str | None, as_json: bool, change: "Callable[[Registry], None] | None" = None) -> None:
    from tpuline.cli.output import out, print_json, print_table
    from tpuline.cli.place import find_bucket
    from tpuline.cli.summary import figures
    from tpuline.job import layout
    from tpuline.serving.versions import change_registry, existing_registry

    bucket = find_bucket(stack)
    registry = existing_registry(bucket, name)
    if change:
        registry = change_registry(bucket, name, change)
    current = registry.current and registry.current.version
    if as_json:
        config = bucket.locate(layout.serving_config(name)) if current else None
        listed = {"versions": registry.versions, "history": registry.history, "held": bool(registry.hold)}
        print_json({"name": name, "current": current, **listed, "serving_config": config})
        return
    states = dict.fromkeys(registry.rolled_back, "rolled back") | {current: "current"}
    print_table(
        ("Version", "", "Score", "Run", "Cost", "The gate said"),
        (
            (each.version, states.get(each.version), figures(each.metrics), each.run, f"${each.usd:.2f}", each.reason)
            for each in registry.versions
        ),
    )
    for each in registry.versions:
        if each.accepted:
            out.print(f"Version {each.version}: {each.accepted.by} accepted that {'; '.join(each.accepted.findings)}.")
    if registry.history:
        out.print()
        print_table(
            ("Served from (UTC)", "Version", "By", "Why"),
            ((f"{each.time:%Y-%m-%d %H:%M}", each.version, each.by, each.reason) for each in registry.history),
        )
    if registry.hold:
        out.print("\nThe rollback holds: no run is promoted until you give `tpuline promote` a version.")
