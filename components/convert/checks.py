"""Stops a run, before anything is rented, whose data looks broken beside the data behind the model in service."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import islice
from pathlib import PurePosixPath

from tpuline.components.run import Run
from tpuline.data.checks.comparison import Comparison
from tpuline.data.checks.sample import Sample, sample_of
from tpuline.data.checks.shape import lost_columns
from tpuline.data.conversion import Progress
from tpuline.job import layout
from tpuline.job.documents.manifest import Manifest
from tpuline.job.documents.origin import Acceptance, Sources
from tpuline.job.documents.registry import Registry, Version
from tpuline.job.errors import TpulineError
from tpuline.serving.registry.precedent import Precedent

EARLIER_DATASETS = 5
"""So far back is the last sound data looked for."""


@dataclass
class _Datasets:
    """Compares them, and reads each once."""

    run: Run
    progress: Progress
    samples: dict[str, Sample | None] = field(default_factory=dict)

    def compared(self, earlier: Manifest, later: Manifest) -> Comparison:
        comparison = Comparison(earlier, later, self.run.plan.job.gate.max_drift)
        old, new = self._sample(earlier), self._sample(later)
        comparison.judge(None if old is None or new is None else (old, new))
        return comparison

    def faulty(self, earlier: Manifest, later: Manifest) -> set[str]:
        return {*self.compared(earlier, later).findings, *lost_columns(earlier, later)}

    def _sample(self, manifest: Manifest) -> Sample | None:
        if (name := manifest.digest) not in self.samples:
            try:
                self.samples[name] = sample_of(self.run.bucket, manifest, self.progress)
            except TpulineError as error:
                self.samples[name] = None
                self.run.warn(f"Dataset {name} cannot be read ({error}), so only its columns and size are compared.")
        return self.samples[name]


def check_data(run: Run, registry: Registry, served: Precedent, new: Manifest, progress: Progress) -> set[str]:
    """Returns the columns that the new data mends."""
    if served.manifest.digest == new.digest or _same_files(run, served.version):
        run.note(accepted=served.version.accepted)
        return set()
    datasets, mended = _Datasets(run, progress), set[str]()
    comparison = datasets.compared(served.manifest, new)
    findings = {name: f"column '{name}' {why}" for name, why in served.lost(new).items()} | comparison.findings
    for version, earlier in islice(_served_before(run, registry, served.manifest), EARLIER_DATASETS):
        # Data that mends what broke since then is judged against that version instead.
        if (
            findings
            and (broke := datasets.faulty(earlier, served.manifest))
            and broke - (still := datasets.faulty(earlier, new))
        ):
            for column in sorted(findings.keys() - still):
                run.warn(
                    f"Compared with the current version's data, {findings.pop(column)}. "
                    f"That agrees with version {version.version}, so it is taken for a fix."
                )
                mended.add(column)
    record = run.note(drift=comparison.drift)
    alike = [version for version in registry.versions if version.dataset == new.digest]
    if not mended and not record.accepter:
        times = [each.data_as_of for each in alike]
        times += [served.version.data_as_of - timedelta(seconds=1)] if comparison.predates else []
        run.note(data_time=min([*times, record.data_time or record.started]))
    if findings:
        _require_acceptance(run, served.version, [*findings.values()], alike)
    return mended


def _same_files(run: Run, served: Version) -> bool:
    """Then what differs is the job's own doing, such as a further marker in `data.missing`. A folder may be a class."""
    found, _ = run.bucket.find_all(map(layout.sources, (run.id, served.run)), Sources)
    contents = [
        [(PurePosixPath(file.name).parent, file.crc32c) for file in each.files]
        for each in found.values()
        if each.count == len(each.files)
    ]
    return len(contents) == 2 and contents[0] == contents[1]


def _require_acceptance(run: Run, served: Version, findings: list[str], alike: list[Version]) -> None:
    accepted = next((version.accepted for version in alike if version.accepted), None)
    if accepter := run.record().accepter:
        accepted = Acceptance(by=accepter, findings=findings)
    if not accepted:
        raise TpulineError(
            f"The data differs from that of version {served.version}, so nothing was rented:\n"
            + "".join(f"  - {finding}\n" for finding in findings)
            + "If the data is wrong, fix it. If a column was renamed, map it in data.rename; "
            "if one was dropped, list it in data.exclude. "
            f"If the data is right, run again with --accept-data, or with `--resume {run.id} --accept-data`."
        )
    run.note(accepted=accepted)
    run.warn(*(f"{accepted.by} accepted that {finding}." for finding in findings))


def _served_before(run: Run, registry: Registry, served: Manifest) -> Iterator[tuple[Version, Manifest]]:
    """The newest first."""
    seen = {served.digest, None}
    for version in map(registry.version, reversed(registry.promoted)):
        if version.dataset not in seen and version.version not in registry.rolled_back:
            seen.add(version.dataset)
            manifest = run.bucket.find(layout.manifest(str(version.dataset)), Manifest)
            if manifest and manifest.kind == served.kind:
                yield version, manifest
