"""Model versions in the bucket. Files are whole before the registry names them, so a kill tears nothing."""

import json
import uuid
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path

from tpuline.cloud.storage.bucket import Bucket, Conflict, file_crc32c, in_parallel
from tpuline.job import layout
from tpuline.job.documents.card import CARD, HELD_OUT, SAVED_MODEL
from tpuline.job.documents.registry import Checksums, Registry
from tpuline.job.errors import BadInput, TpulineError, suggest
from tpuline.serving.registry.recovery import rebuilt_registry

SERVING_CONFIG = """model_config_list {{
  config {{
    name: "{name}"
    base_path: {path}
    model_platform: "tensorflow"
    model_version_policy {{ specific {{ versions: {version} }} }}
  }}
}}
"""
FIRST_RELEASE_FILES = (CARD, "saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001")
"""Its versions have no checksums to name them."""
KERAS_FILES = {"model.keras", "model.weights.h5"}


def read_registry(bucket: Bucket, name: str) -> Registry:
    return bucket.find(layout.registry(name), Registry) or rebuilt_registry(bucket, name)


def existing_registry(bucket: Bucket, name: str) -> Registry:
    registry = read_registry(bucket, name)
    if not registry.versions:
        others = bucket.folders(layout.MODELS)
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
    if not can_answer(bucket, name, chosen.version):
        raise BadInput(only_files(bucket.locate(layout.version(name, chosen.version))))
    return layout.version(name, chosen.version)


def can_answer(bucket: Bucket, name: str, number: int) -> bool:
    """All can but a script's with no SavedModel, of which the first release, with no checksums, stored none."""
    found, _ = bucket.find_all([layout.checksums(name, number)], Checksums)
    return all(stored.crc32c.keys() & {SAVED_MODEL, CARD} for stored in found.values())


def only_files(place: str) -> str:
    return (
        f"{place} holds a script's own files and no SavedModel, so only your code can run it. "
        "Download them with `tpuline fetch NAME:VERSION DIR`, or have the script save a SavedModel."
    )


def download_model(bucket: Bucket, name: str, number: int, folder: Path) -> None:
    """What it takes to answer. It lists nothing, since the right to list cannot be held for one model alone."""
    if not can_answer(bucket, name, number):
        raise BadInput(only_files(bucket.locate(layout.version(name, number))))
    stored = bucket.find(layout.checksums(name, number), Checksums)

    def download(file: str) -> None:
        key = f"{layout.version(name, number)}/{file}"
        try:
            bucket.download(key, folder / file)
        except FileNotFoundError:
            if stored or file != CARD:  # A script's model has none.
                raise TpulineError(f"{bucket.locate(key)} is missing.") from None
        if stored and file_crc32c(folder / file) != stored.crc32c[file]:
            raise TpulineError(f"{bucket.locate(key)} is damaged: it has another checksum than when it was stored.")

    files = set(stored.crc32c if stored else FIRST_RELEASE_FILES) - KERAS_FILES
    in_parallel(download, [file for file in files if not file.startswith(f"{HELD_OUT}/")])


def store_model(bucket: Bucket, name: str, model: Path) -> int:
    """Copy a SavedModel under a number that no other run has, and return the number."""
    _create_registry(bucket, name)  # First, so that files with no registry mean that it was lost.
    known = max((version.version for version in read_registry(bucket, name).versions), default=0)
    for number in count(known + 1):
        with suppress(Conflict):
            bucket.write(layout.version_claim(name, number), uuid.uuid4().hex.encode(), if_generation=0)
            break
    files = {file.relative_to(model).as_posix(): file_crc32c(file) for file in model.rglob("*") if file.is_file()}
    bucket.save(layout.checksums(name, number), Checksums(crc32c=files))
    bucket.upload_folder(model, layout.version(name, number))
    return number


def change_registry(bucket: Bucket, name: str, change: Callable[[Registry], object]) -> Registry:
    _create_registry(bucket, name)
    registry = bucket.update(layout.registry(name), Registry, change)
    propagate(bucket, name)
    return registry


def _create_registry(bucket: Bucket, name: str) -> None:
    if not bucket.exists(key := layout.registry(name)):
        with suppress(Conflict):
            bucket.save(key, rebuilt_registry(bucket, name), if_generation=0)


def propagate(bucket: Bucket, name: str) -> None:
    """Bring TensorFlow Serving's config, and then the registry's copy, in line with the registry."""
    written = None
    # Look again after writing, in case a promotion came between the look and the write.
    while (registry := read_registry(bucket, name)).versions and registry.model_dump_json() != written:
        if registry.current:  # Left alone, TensorFlow Serving takes the highest number.
            path = json.dumps(bucket.locate(layout.versions(name)), ensure_ascii=False)
            config = SERVING_CONFIG.format(name=layout.slug(name), path=path, version=registry.current.version)
            bucket.write(layout.serving_config(name), config.encode())
        bucket.save(layout.registry_copy(name), registry)
        written = registry.model_dump_json()
