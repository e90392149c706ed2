"""Stops a run, before anything is rented, whose data looks broken beside the data behind the model in service."""

from collections.abc import Iterator
from datetime import timedelta
from functools import cache
from itertools import islice

from tpuline.components.run import Run
from tpuline.data.checks.comparison import Comparison
from tpuline.data.checks.sample import Sample, sample_of
from tpuline.data.conversion import Progress
from tpuline.job import layout
from tpuline.job.errors import TpulineError
from tpuline.job.manifest import Manifest
from tpuline.job.origin import Acceptance
from tpuline.job.registry import Registry, Version
from tpuline.serving.precedent import Precedent

EARLIER_DATASETS = 5
"""So far back is the last sound data looked for."""


def check_data(run: Run, registry: Registry, served: Precedent, new: Manifest, progress: Progress) -> set[str]:
    """Returns the columns that the new data mends."""
    if served.manifest.digest == new.digest:
        run.note(accepted=served.version.accepted)
        return set()
    manifests = {each.digest: each for each in (served.manifest, new)}

    @cache
    def sample(name: str) -> Sample | None:
        try:
            return sample_of(run.bucket, manifests[name], progress)
        except TpulineError as error:
            run.warn(f"The rows of dataset {name} cannot be read ({error}), so only its columns and size are compared.")
            return None

    def compared(earlier: Manifest, later: Manifest) -> Comparison:
        comparison = Comparison(earlier, later, run.plan.job.gate.max_drift)
        old, fresh = sample(earlier.digest), sample(later.digest)
        comparison.judge(None if old is None or fresh is None else (old, fresh))
        return comparison

    comparison, mended = compared(served.manifest, new), set[str]()
    findings = comparison.findings
    for version, earlier in (
        islice(_served_before(run, registry, served.manifest), EARLIER_DATASETS) if findings else ()
    ):
        manifests[earlier.digest] = earlier
        broke = compared(earlier, served.manifest).findings.keys() & findings.keys()
        for column in broke and sorted(broke - compared(earlier, new).findings.keys()):
            run.warn(f"Unlike the data in service, {findings.pop(column)}. That agrees with version {version.version}.")
            mended.add(column)
        if not findings:
            break
    findings |= {name: f"column '{name}' {why}" for name, why in served.lost(new).items()}
    record = run.note(drift=comparison.drift)

    alike = [version for version in registry.versions if version.dataset == new.digest]
    if not mended and not record.accepter:
        times = [each.data_as_of for each in alike]
        times += [served.version.data_as_of - timedelta(seconds=1)] if comparison.predates else []
        run.note(data_time=min([*times, record.data_time or record.started]))
    if findings:
        accepted = next((version.accepted for version in alike if version.accepted), None)
        if record.accepter:
            accepted = Acceptance(by=record.accepter, findings=[*findings.values()])
        if not accepted:
            raise TpulineError(
                f"The data differs from that of version {served.version.version}, so nothing was rented:\n"
                + "".join(f"  - {finding}\n" for finding in findings.values())
                + "Mend the source. Follow a column that was renamed or dropped with data.rename or data.exclude. "
                f"If the data is right, let it through with `tpuline run --resume {run.id} --accept-data`."
            )
        run.note(accepted=accepted)
        run.warn(*(f"{accepted.by} accepted that {finding}." for finding in findings.values()))
    return mended


def _served_before(run: Run, registry: Registry, served: Manifest) -> Iterator[tuple[Version, Manifest]]:
    """The newest first."""
    seen = {served.digest, None}
    for version in map(registry.version, reversed(registry.promoted)):
        if version.dataset not in seen and version.version not in registry.rolled_back:
            seen.add(version.dataset)
            manifest = run.bucket.find(layout.manifest(str(version.dataset)), Manifest)
            if manifest and manifest.kind == served.kind:
                yield version, manifest
