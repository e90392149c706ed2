"""Converts a job's data to TFRecords in the bucket, once for each content and options."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from importlib import import_module
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

import google_crc32c

from tpuline.cloud.storage.bucket import Bucket
from tpuline.cloud.storage.disk import explaining_full_disk
from tpuline.data.archives import unpacked
from tpuline.data.conversion import Conversion, Progress
from tpuline.data.runners import ON_VERTEX
from tpuline.data.sources import SourceFile, list_files
from tpuline.job import layout
from tpuline.job.base import digest
from tpuline.job.data import Data
from tpuline.job.documents.deployment import Deployment
from tpuline.job.documents.manifest import REVISION, Manifest, Shard
from tpuline.job.pretrained import Snapshot


def convert(
    data: Data,
    bucket: Bucket,
    *,
    deployment: Deployment | None = None,
    progress: Progress | None = None,
    owner: str = "",
    pretrained: Snapshot | None = None,
    secrets: Mapping[str, str] | None = None,
    listed: Callable[[list[SourceFile]], object] = lambda files: None,
    revised: Callable[[Manifest], Data | None] = lambda manifest: None,
) -> Manifest:
    """The dataset under layout.dataset(manifest.digest). `progress` hears a short phrase now and then.

    `revised` sees what `data` gives, and may answer with settings by which the same files are converted instead.
    """
    with TemporaryDirectory(prefix="tpuline-") as scratch, explaining_full_disk(ON_VERTEX):
        listings = {source: list_files(source, Path(scratch), secrets) for source in data.sources()}
        listed([file for files in listings.values() for file in files])

        def by(data: Data) -> Manifest:
            name = _digest(data, listings)
            name = digest(f"{name} {pretrained.lineage}") if pretrained else name
            tell = progress or (lambda _: None)
            return _stored(Conversion(data, listings, name, bucket, Path(scratch), deployment, tell, owner), pretrained)

        manifest = by(data)
        return by(other) if (other := revised(manifest)) else manifest


def _stored(conversion: Conversion, pretrained: Snapshot | None) -> Manifest:
    bucket, key = conversion.bucket, layout.manifest(conversion.digest)
    if found := bucket.find(key, Manifest):
        if is_whole(found, bucket):
            return found
        bucket.delete(key)
    listings = {source: unpacked(files, conversion.scratch) for source, files in conversion.listings.items()}
    if listings != conversion.listings:  # No other machine has the unpacked files.
        conversion = replace(conversion, listings=listings, data=conversion.data.model_copy(update={"engine": "local"}))
    if pretrained:
        from tpuline.data.pretrained.conversion import convert_for

        manifest = convert_for(pretrained, kind_of(conversion.data), conversion)
    else:
        manifest = kind_of(conversion.data)(conversion)
    bucket.save(key, manifest)
    return manifest


def kind_of(data: Data) -> Callable[[Conversion], Manifest]:
    return import_module(f"tpuline.data.kinds.{data.kind}").convert


def _digest(data: Data, listings: dict[str, list[SourceFile]]) -> str:
    # Records that are read in place are the one kind whose manifest depends on where they lie.
    ignored = {"engine"} if data.kind == "tfrecords" else {"engine", "source", "labels"}
    content = hashlib.sha256(f"{REVISION} {data.model_dump_json(exclude=ignored, exclude_defaults=True)}".encode())
    if isinstance(data.source, dict) and "source" in ignored:
        content.update(repr([(split, len(listings[source])) for split, source in data.source.items()]).encode())
    for files in listings.values():
        for file in files:
            name = file.name if len(files) > 1 or "/" in file.name else PurePosixPath(file.name).suffix
            content.update(f"\0{name}\0{file.size}\0{file.crc32c}".encode())
    return digest(content.digest())


def is_whole(manifest: Manifest, bucket: Bucket) -> bool:
    """Whether every shard is still as it was written. The digest vouches for those that are read in place."""
    folder = layout.dataset(manifest.digest)
    listed = {entry.key: entry for entry in bucket.entries(folder)}

    def intact(shard: Shard) -> bool:
        entry = listed.get(f"{folder}/{shard.path}")
        if entry is None or entry.size != shard.bytes:
            return False
        return shard.crc32c == (google_crc32c.value(bucket.read(entry.key)) if entry.crc32c is None else entry.crc32c)

    return all(shard.in_place or intact(shard) for shards in manifest.shards.values() for shard in shards)
