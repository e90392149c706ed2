"""Model versions in the bucket. Files are whole before the registry names them, so a kill tears nothing."""

import json
import uuid
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path

from tpuline.cloud.bucket import Bucket, Conflict
from tpuline.job import layout
from tpuline.job.errors import BadInput, suggest
from tpuline.job.registry import Registry

SERVING_CONFIG = """model_config_list {{
  config {{
    name: "{name}"
    base_path: {path}
    model_platform: "tensorflow"
    model_version_policy {{ specific {{ versions: {version} }} }}
  }}
}}
"""


def read_registry(bucket: Bucket, name: str) -> Registry:
    return bucket.find(layout.registry(name), Registry) or Registry(name=name)


def existing_registry(bucket: Bucket, name: str) -> Registry:
    registry = read_registry(bucket, name)
    if not registry.versions:
        others = bucket.folders("models")
        hint = suggest(name, others) if others else "Train one with `tpuline run`, or give --stack."
        raise BadInput(f"{bucket.url} holds no model '{name}'. {hint}")
    return registry


def model_folder(bucket: Bucket, name: str, version: int | None = None) -> str:
    """The key of a version's SavedModel: by default, the promoted one's."""
    registry = existing_registry(bucket, name)
    chosen = registry.current if version is None else registry.version(version)
    if chosen is None:
        newest = registry.versions[-1]
        raise BadInput(f"No version of '{name}' is promoted: {newest.reason}. Give --version {newest.version}.")
    return f"{layout.versions(name)}/{chosen.version}"


def store_model(bucket: Bucket, name: str, model: Path) -> int:
    """Copy a SavedModel under a number that no other run has, and return the number."""
    known = max((version.version for version in read_registry(bucket, name).versions), default=0)
    for number in count(known + 1):
        with suppress(Conflict):
            bucket.write(layout.version_claim(name, number), uuid.uuid4().hex.encode(), if_generation=0)
            break
    bucket.upload_folder(model, f"{layout.versions(name)}/{number}")
    return number


def change_registry(bucket: Bucket, name: str, change: Callable[[Registry], object]) -> Registry:
    with suppress(Conflict):
        bucket.save(layout.registry(name), Registry(name=name), if_generation=0)
    registry = bucket.update(layout.registry(name), Registry, change)
    point_serving(bucket, name)
    return registry


def point_serving(bucket: Bucket, name: str) -> None:
    """Bring TensorFlow Serving's config in line with the registry. Left alone, it serves the highest number."""
    written = None
    # Look again after writing, in case a promotion came between the look and the write.
    while (current := read_registry(bucket, name).current) and current.version != written:
        path = json.dumps(bucket.locate(layout.versions(name)), ensure_ascii=False)
        config = SERVING_CONFIG.format(name=layout.slug(name), path=path, version=current.version)
        bucket.write(layout.serving_config(name), config.encode())
        written = current.version
