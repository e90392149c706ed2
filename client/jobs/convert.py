"""Converts a job's data in this process, as a run's first step would."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tpuline.client.console import err
from tpuline.client.results import Result, plain
from tpuline.client.site import Site
from tpuline.cloud.secrets import from_variables
from tpuline.cloud.storage.bucket import Bucket
from tpuline.cloud.storage.opening import open_bucket
from tpuline.job import layout
from tpuline.job.documents.manifest import Manifest
from tpuline.job.errors import BadInput
from tpuline.job.reading import read_sections


@dataclass(frozen=True)
class Converted:
    bucket: Bucket
    manifest: Manifest
    seconds: float

    @property
    def folder(self) -> str:
        return self.bucket.locate(layout.dataset(self.manifest.digest))

    def as_result(self) -> Result:
        manifest = self.manifest
        shards = {
            split: [shard.path if shard.in_place else f"{self.folder}/{shard.path}" for shard in shards]
            for split, shards in manifest.shards.items()
        }
        located = {"shards": shards, "manifest": self.bucket.locate(layout.manifest(manifest.digest))}
        warnings = list(map(str, manifest.warnings))
        return plain(manifest.model_dump() | located | {"warnings": warnings, "seconds": self.seconds})


def convert(site: Site, job_file: Path, overrides: Sequence[str], out: str | None) -> Converted:
    """`out` is a folder or a gs:// address that takes the place of the site's bucket."""
    sections, data = read_sections(job_file, overrides)
    if out and "://" not in out and Path(out).is_file():
        raise BadInput(f"--out: {out} is a file. Name a folder.")

    from tpuline.data.dataset import kind_of
    from tpuline.data.pretrained.source import take_snapshot
    from tpuline.serving.registry import precedent

    deployment, bucket = site.deployment if site.stack else None, open_bucket(out) if out else site.bucket
    kind_of(data)  # Importing it is start-up, which `seconds` leaves out.
    secrets = from_variables(sections.secrets)
    started = time.perf_counter()
    with err.working("Converting") as tell:
        snapshot = take_snapshot(sections, bucket, weights=False)
        served = precedent.Precedent.find(bucket, sections)
        manifest = precedent.convert(
            sections, bucket, served, deployment=deployment, progress=tell, pretrained=snapshot, secrets=secrets
        )
    seconds = time.perf_counter() - started
    manifest.warnings += served.warnings if served else []
    return Converted(bucket, manifest, seconds)
