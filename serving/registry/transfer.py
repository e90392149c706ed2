"""Copies a version to another bucket, with all that the gate and the data checks there will ask for."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from tpuline.cloud.storage.bucket import Bucket, Entry, file_crc32c
from tpuline.cloud.storage.bundle import keys_of
from tpuline.cloud.storage.lock import BucketLock
from tpuline.cloud.storage.opening import open_bucket
from tpuline.job import layout
from tpuline.job.base import digest, now
from tpuline.job.documents.card import MODEL_FILES
from tpuline.job.documents.manifest import Manifest, Shard
from tpuline.job.documents.origin import UNKNOWN
from tpuline.job.documents.registry import Checksums, Registry, Version
from tpuline.job.errors import BadInput, TpulineError
from tpuline.serving.registry.versions import change_registry, existing_registry, read_registry, store_model

Tell = Callable[[str], object]


class Damaged(TpulineError):
    def __init__(self, place: str) -> None:
        super().__init__(
            f"{place} is missing, or does not match its checksum, so nothing was promoted. Restore it, or train again."
        )


def promote_from(
    source: Bucket,
    target: Bucket,
    name: str,
    number: int,
    tell: Tell = lambda text: None,
    by: str = UNKNOWN,
    reason: str = "",
) -> list[str]:
    """Returns warnings. The copy takes the target's next number, and is whole before the registry names it."""
    if source.url == target.url:
        raise BadInput(f"--from names {target.url}, which is also the target. Name the target with --stack.")
    original = existing_registry(source, name).version(number)
    # Until the registry names them, `prune` would take the copies for litter.
    with BucketLock(target, "tpuline promote") as lock:
        for version in read_registry(target, name).versions:
            if (version.run, version.fingerprint) == (original.run, original.fingerprint):
                change_registry(
                    target, name, partial(Registry.promote_by_hand, number=version.version, by=by, reason=reason)
                )
                return []
        with TemporaryDirectory(prefix="tpuline-") as scratch:
            model = Path(scratch, "model")
            tell(f"Checking version {number}")
            checked = _fetch_model(source, name, original, model)
            tell("Copying its job, code and dataset")
            warnings = _copy_lineage(source, target, original, Path(scratch, "object"))
            # A prune of the source takes a version out of the registry before it deletes anything.
            existing_registry(source, name).version(number)
            tell("Copying the model")
            copy = store_model(target, name, model)
        fields = {"version": copy, "path": target.locate(layout.version(name, copy)), "created": now()}
        fields |= {"origin": original.path, "reason": f"it is version {number} of {source.url}, promoted by hand"}

        def add(registry: Registry) -> None:
            lock.check()
            registry.versions.append(original.model_copy(update=fields))
            registry.promote_by_hand(copy, by, reason or str(fields["reason"]))

        change_registry(target, name, add)
    if not checked:
        warnings.append(f"An older tpuline kept no checksums of {original.path}, so it was copied unchecked.")
    return warnings


def _fetch_model(source: Bucket, name: str, version: Version, folder: Path) -> bool:
    """Whether there were checksums to hold it against."""
    key = layout.version(name, version.version)
    source.download_folder(key, folder)
    if checksums := source.find(layout.checksums(name, version.version), Checksums):
        expected = checksums.crc32c
    else:
        # An older release kept none, but the run's export is a second copy.
        export = layout.export(version.run)
        expected = {
            entry.key.removeprefix(f"{export}/"): _listed_crc32c(source, entry) for entry in source.entries(export)
        }
    for file, crc32c in expected.items():
        if not (folder / file).is_file() or file_crc32c(folder / file) != crc32c:
            raise Damaged(source.locate(f"{key}/{file}"))
    if not expected and not any((folder / file).is_file() for file in MODEL_FILES):
        raise Damaged(source.locate(f"{key}/saved_model.pb"))
    return bool(expected)


def _listed_crc32c(bucket: Bucket, entry: Entry) -> int:
    return file_crc32c(Path(bucket.locate(entry.key))) if entry.crc32c is None else entry.crc32c


def _copy_lineage(source: Bucket, target: Bucket, version: Version, scratch: Path) -> list[str]:
    code = [key for name in (version.tpuline, version.code) if name for key in keys_of(source, name)]
    for key in [*code, layout.plan(version.plan)]:
        if not source.exists(key) or digest(data := source.read(key)) != Path(key).stem:
            raise Damaged(source.locate(key))
        target.write(key, data)
    if source.exists(weights := layout.weights(version.run)):  # For `train.start_from`.
        source.download(weights, scratch)
        target.upload(scratch, weights)
    # The gate warns of an ancestor's that was already lost.
    names = [name for name in version.datasets if name == version.dataset or source.exists(layout.manifest(name))]
    return [warning for name in names for warning in _copy_dataset(source, target, name, scratch)]


def _copy_dataset(source: Bucket, target: Bucket, name: str, scratch: Path) -> list[str]:
    """The whole folder, with the manifest last. Returns warnings."""
    folder, manifest = layout.dataset(name), source.load(layout.manifest(name), Manifest)

    def copy(origin: Bucket, key: str, to: str, crc32c: int | None) -> None:
        if not origin.exists(key):
            raise Damaged(origin.locate(key))
        origin.download(key, scratch)
        if crc32c not in (None, file_crc32c(scratch)):
            raise Damaged(origin.locate(key))
        target.upload(scratch, to)

    shards = [shard for shards in manifest.shards.values() for shard in shards]
    own = {entry.key: entry.crc32c for entry in source.entries(folder) if entry.key != layout.manifest(name)}
    if target.exists(layout.manifest(name)):
        # It has converted the same data, but may lack what the gate keeps beside the shards.
        for key in own.keys() - {f"{folder}/{shard.path}" for shard in shards}:
            if not target.exists(key):
                copy(source, key, key, own[key])
        return []
    own |= {f"{folder}/{shard.path}": shard.crc32c for shard in shards if not shard.in_place}
    for key, crc32c in own.items():
        copy(source, key, key, crc32c)
    lost = []
    for index, shard in enumerate(shards):
        if _out_of_reach(shard, source):
            place, _, file = shard.path.rpartition("/")
            copied = f"copied-{index:05}-{file}"
            try:
                copy(open_bucket(place), file, f"{folder}/{copied}", shard.crc32c)
                shard.path = copied
            except Damaged:  # They are the user's, who may have put newer data there.
                lost.append(shard.path)
    target.save(layout.manifest(name), manifest)
    outcome = "The gate cannot score on those examples. It still recognises the ones whose hashes it has stored."
    return [f"Records that were read in place are gone or changed, such as {lost[0]}. {outcome}"] if lost else []


def _out_of_reach(shard: Shard, source: Bucket) -> bool:
    """Records that are read in place from a disk or the source's own bucket, which the target's runs cannot read."""
    return shard.path.startswith(("/", f"{source.url}/"))
