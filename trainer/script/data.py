"""The job's dataset, as plain files for a script."""

from pathlib import Path

from tpuline.cloud.bucket import Bucket, in_parallel, open_bucket
from tpuline.job import layout
from tpuline.job.manifest import Manifest


def fetch_dataset(bucket: Bucket, dataset: str, folder: Path) -> None:
    """Each shard becomes SPLIT-NUMBER.tfrecord, wherever it lay, and manifest.json names it so."""
    manifest = bucket.load(layout.manifest(dataset), Manifest)
    origins = {}
    for split, shards in manifest.shards.items():
        for number, shard in enumerate(shards):
            name = f"{split}-{number:05}.tfrecord{'.gz' if shard.compression else ''}"
            origins[name], shard.path = shard.path, name

    def fetch(name: str) -> None:
        if origins[name].startswith(("/", "gs://")):
            parent, _, key = origins[name].rpartition("/")
            open_bucket(parent).download(key, folder / name)
        else:
            bucket.download(f"{layout.dataset(dataset)}/{origins[name]}", folder / name)

    in_parallel(fetch, origins)
    (folder / "manifest.json").write_text(manifest.model_dump_json(indent=1), encoding="utf-8")
