"""Finds a pretrained model on the hub, on disk or in gs://, and copies it to the bucket once."""

import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tpuline.cloud.storage.bucket import Bucket
from tpuline.data.conversion import Progress
from tpuline.data.sources import BadSource, SourceFile, list_files
from tpuline.job import layout
from tpuline.job.base import digest
from tpuline.job.errors import BadInput, TpulineError
from tpuline.job.pretrained import (
    CONFIG,
    FAMILIES,
    HUB_NAME,
    IMAGE_CONFIG,
    INDEX,
    ROLES,
    SMALL_FILES,
    TOKENIZER,
    WEIGHTS,
    Pixels,
    Snapshot,
)
from tpuline.job.schema import Sections

PACKAGES = ("keras_hub", "huggingface_hub", "safetensors", "tokenizers")
MAX_CONFIG_BYTES = 16 * 2**20
MAX_WEIGHT_BYTES = 40 * 10**9
"""Past this no export fits a step's disk, so nothing is copied. The check counts more exactly."""
NEEDS = {"language": "a language model", "encoder": "a text encoder", "image": "an image model"}


@dataclass
class Origin:
    source: str
    revision: str
    digest: str
    sizes: dict[str, int]
    """By file. 0 where it is not known."""
    on_disk: Callable[[str], AbstractContextManager[Path]]


def take_snapshot(
    job: Sections, bucket: Bucket, token: str | None = None, progress: Progress = lambda _: None, weights: bool = True
) -> Snapshot | None:
    """Raises BadInput for a model that cannot be tuned on this data. Without `weights`, its config is enough."""
    if not job.model or not job.data or not (source := job.model.pretrained):
        return None
    if missing := [name for name in PACKAGES if not find_spec(name)]:
        raise BadInput(f"model.pretrained needs {missing[0]}. Run `pip install 'tpuline[pretrained]'`.")
    origin = _on_the_hub(source, token) if source.startswith("hf://") else _in_a_folder(source)
    folder = layout.pretrained(origin.digest)

    def copy(name: str) -> None:
        if not bucket.exists(key := f"{folder}/{name}"):
            progress(f"copying {name} of {origin.source}")
            with origin.on_disk(name) as file:
                check_file(file, f"{origin.source}/{name}")
                bucket.upload(file, key)

    def settings(name: str) -> dict[str, Any]:
        if name not in origin.sizes:
            return {}
        copy(name)
        return json.loads(bucket.read(f"{folder}/{name}"))

    files = [name for name in SMALL_FILES if name in origin.sizes]
    snapshot = Snapshot(
        source=origin.source, revision=origin.revision, digest=origin.digest, files=files, config=settings(CONFIG)
    )
    _check_architecture(snapshot, job.data.kind)
    if snapshot.family.role == "image":
        snapshot.pixels = _pixels(snapshot, settings(IMAGE_CONFIG))
    shards = sorted(set(map(str, dict(settings(INDEX).get("weight_map") or {}).values()))) or [WEIGHTS]
    snapshot.files += [name for name in shards if name in origin.sizes and name.endswith(".safetensors")]
    if weights:
        _check_whole(snapshot, shards, origin)
    for name in snapshot.files if weights else files:
        copy(name)
    return snapshot


def folder_files(source: str) -> tuple[str, list[SourceFile]]:
    """The digest of a folder's model, and its files."""
    # Only what is wanted is read, since a model's folder may hold its weights in several other formats.
    if "://" in source:
        try:
            found = list_files(source, Path())
        except BadSource as error:
            raise BadInput(f"model.pretrained: {error.args[0]} Check it with `gcloud storage ls`.") from None
    else:
        paths = (path for path in sorted(Path(source).glob("*")) if _is_wanted(path.name) and path.is_file())
        found = [file for path in paths for file in list_files(str(path), Path())]
    files = {file.name: file for file in found if _is_wanted(file.name)}
    if CONFIG not in files:
        hint = "" if "://" in source else " A path is relative to the job file; for the hub, write hf://OWNER/NAME."
        raise BadInput(f"model.pretrained: {source} holds no {CONFIG}. Name a folder in Hugging Face's layout.{hint}")
    return digest(repr(sorted((name, file.size, file.crc32c) for name, file in files.items()))), [*files.values()]


def _is_wanted(name: str) -> bool:
    return name in SMALL_FILES or (name.endswith(".safetensors") and "/" not in name)


def _in_a_folder(source: str) -> Origin:
    name, listed = folder_files(source)
    files = {file.name: file for file in listed}
    return Origin(source, name, name, {file.name: file.size for file in listed}, lambda name: files[name].on_disk())


def _on_the_hub(source: str, token: str | None) -> Origin:
    from huggingface_hub import HfApi
    from huggingface_hub.utils import disable_progress_bars

    named = HUB_NAME.fullmatch(source)
    assert named
    repository, revision = named.groups()
    hub = HfApi(token=token)
    disable_progress_bars()
    with _asking_the_hub(source):
        info = hub.model_info(repository, revision=revision, files_metadata=True, timeout=60)

    @contextmanager
    def on_disk(name: str) -> Iterator[Path]:
        with _asking_the_hub(source):
            file = hub.hf_hub_download(repository, name, revision=info.sha)
        yield Path(file)

    sizes = {file.rfilename: file.size or 0 for file in info.siblings or () if _is_wanted(file.rfilename)}
    return Origin(f"hf://{repository}", str(info.sha), digest(f"{repository}@{info.sha}"), sizes, on_disk)


@contextmanager
def _asking_the_hub(source: str) -> Iterator[None]:
    from huggingface_hub import errors

    token = "give a token that may read it, as `secrets: {HF_TOKEN: SECRET}`"
    try:
        yield
    except errors.GatedRepoError:
        raise BadInput(f"model.pretrained: {source} is gated. Accept its terms on the hub, and {token}.") from None
    except errors.RevisionNotFoundError:
        raise BadInput(f"model.pretrained: {source} names no branch, tag or commit. Correct what follows @.") from None
    except Exception as error:  # Its HTTP client's errors come through as they are.
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404) or isinstance(error, errors.HFValidationError):
            raise BadInput(
                f"model.pretrained: the hub has no model {source}. Check the name; for a private one, {token}."
            ) from None
        raise TpulineError(
            f"model.pretrained: the hub did not answer for {source} ({str(error)[:200]}). Try again, or name a folder."
        ) from None


def check_file(file: Path, name: str) -> None:
    from safetensors import SafetensorError, safe_open

    try:
        if name.endswith(".safetensors"):
            with safe_open(file, "np"):
                pass
        elif name.endswith(("config.json", INDEX)) and (
            file.stat().st_size > MAX_CONFIG_BYTES or not isinstance(json.loads(file.read_bytes()), dict)
        ):
            raise ValueError(f"it is not a JSON object of at most {MAX_CONFIG_BYTES >> 20} MB")
    except (SafetensorError, ValueError, RecursionError) as error:
        raise BadInput(
            f"model.pretrained: {name} is damaged ({str(error)[:200]}). Download it again; a clone needs Git LFS."
        ) from None


def _check_architecture(snapshot: Snapshot, kind: str) -> None:
    role, config = ROLES[kind], snapshot.config
    if CONFIG not in snapshot.files:
        raise snapshot.refusal(f"has no {CONFIG}. Choose a model in the layout of transformers or timm.")
    if snapshot.architecture not in FAMILIES or snapshot.family.role != role:
        known = ", ".join(name for name, family in FAMILIES.items() if family.role == role)
        raise snapshot.refusal(
            f"has the architecture '{snapshot.architecture[:60]}', and data of kind {kind} needs {NEEDS[role]}: "
            f"{known}. A model's own code is never run."
        )
    # transformers 5 keeps both under one key.
    if isinstance(rope := config.get("rope_parameters"), dict) and rope.get("rope_type", "default") != "default":
        config["rope_scaling"] = rope
    for key, value in (snapshot.family.assumed | {"quantization_config": None}).items():
        if config.get(key, value) != value:
            raise snapshot.refusal(f"sets {key} to {str(config[key])[:80]}, which cannot be tuned. Choose another.")
    for key in ("max_position_embeddings", "n_positions", "vocab_size"):
        if not isinstance(config.get(key, 1), int) or config.get(key, 1) < 1:
            raise snapshot.refusal(f"has a {CONFIG} whose {key} is not a positive number. Correct it.")


def _check_whole(snapshot: Snapshot, shards: list[str], origin: Origin) -> None:
    if missing := [name for name in shards if name not in snapshot.weights]:
        raise snapshot.refusal(
            f"has no {missing[0]}. Weights are read from safetensors alone, never from a pickle such as "
            "pytorch_model.bin: save the model again with transformers."
        )
    if snapshot.family.role != "image" and TOKENIZER not in snapshot.files:
        raise snapshot.refusal(f"has no {TOKENIZER}. Save its tokenizer with transformers, into a folder beside it.")
    if (total := sum(origin.sizes[name] for name in shards)) > MAX_WEIGHT_BYTES:
        raise snapshot.refusal(
            f"has {total / 1e9:.0f} GB of weights, and the limit is {MAX_WEIGHT_BYTES / 1e9:.0f}. Choose a smaller one."
        )


def _pixels(snapshot: Snapshot, processor: dict[str, Any]) -> Pixels:
    try:
        if timm := snapshot.config.get("pretrained_cfg"):
            return Pixels(size=timm["input_size"][1:], mean=timm["mean"], std=timm["std"])
        # Where its processor says nothing, ViT's own defaults hold.
        mean, std = (processor.get(key, [0.5] * 3) for key in ("image_mean", "image_std"))
        if not processor.get("do_normalize", True):
            mean, std = [0] * 3, [1] * 3
        side = snapshot.config.get("image_size") or processor["size"]
        side = side.get("shortest_edge") or side["height"] if isinstance(side, dict) else side
        return Pixels(size=(side, side), mean=mean, std=std)
    except (KeyError, TypeError, ValueError):
        raise snapshot.refusal(
            f"does not say what size and normalisation it was trained with. Restore its {CONFIG} and {IMAGE_CONFIG}."
        ) from None
