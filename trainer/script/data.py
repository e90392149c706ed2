"""The job's dataset, as plain files for a script."""

from pathlib import Path

from tpuline.cloud.storage.bucket import Bucket, in_parallel
from tpuline.data.tfrecord.shards import download_shard
from tpuline.job import layout
from tpuline.job.documents.manifest import Manifest

SUFFIXES = {"": "", "GZIP": ".gz", "ZLIB": ".zlib"}


def fetch_dataset(bucket: Bucket, dataset: str, folder: Path) -> None:
    """Each shard becomes SPLIT-NUMBER.tfrecord, wherever it lay, and manifest.json names it so."""
    manifest = bucket.load(layout.manifest(dataset), Manifest)
    origins = {}
    for split, shards in manifest.shards.items():
        for number, shard in enumerate(shards):
            name = f"{split}-{number:05}.tfrecord{SUFFIXES[shard.compression]}"
            origins[name], shard.path = shard.model_copy(), name
    in_parallel(lambda name: download_shard(bucket, layout.dataset(dataset), origins[name], folder / name), origins)
    (folder / "manifest.json").write_text(manifest.model_dump_json(indent=1), encoding="utf-8")
