"""Converts data as a pretrained model takes it: in its tokens, or at its size."""

from collections.abc import Callable
from dataclasses import replace
from itertools import islice

import numpy as np

from tpuline.cloud.storage.folder import FolderBucket
from tpuline.data.conversion import Conversion
from tpuline.data.pretrained.packing import Packer, records
from tpuline.data.pretrained.tokenizer import Tokenizer, joined
from tpuline.job import layout
from tpuline.job.documents.manifest import Manifest
from tpuline.job.errors import BadInput
from tpuline.job.pretrained import Snapshot
from tpuline.job.problem import Problem

Convert = Callable[[Conversion], Manifest]
MEASURED_ROWS = 10_000
WHOLE_SHARE = 0.98
"""Of the texts, so many fit an encoder's default window."""
WINDOW_STEP = 16


def convert_for(snapshot: Snapshot, convert: Convert, conversion: Conversion) -> Manifest:
    """`convert` is the kind's own."""
    if (window := conversion.data.window) and not 2 < window <= snapshot.positions:
        raise BadInput(f"data.window is {window:,}, and {snapshot.source} takes 3 to {snapshot.positions:,} tokens.")
    adapted = {"language": _packed, "encoder": _measured, "image": _sized}[snapshot.family.role]
    return adapted(snapshot, convert, conversion).model_copy(update={"pretrained": snapshot})


def _tokenizer(snapshot: Snapshot, conversion: Conversion) -> Tokenizer:
    folder = conversion.scratch / "pretrained"
    for name in set(snapshot.files) - set(snapshot.weights):
        conversion.bucket.download(f"{layout.pretrained(snapshot.digest)}/{name}", folder / name)
    tokenizer = Tokenizer(folder)
    if (count := tokenizer.inner.get_vocab_size()) > (rows := snapshot.config.get("vocab_size", count)):
        raise snapshot.refusal(
            f"has a tokenizer of {count:,} tokens, and embeddings for {rows:,}. Give the model its own tokenizer."
        )
    return tokenizer


def _packed(snapshot: Snapshot, convert: Convert, conversion: Conversion) -> Manifest:
    tokenizer, staged = _tokenizer(snapshot, conversion), FolderBucket(conversion.scratch / "staged")
    # The window counts tokens, so the kind is not asked for so many characters.
    raw = convert(replace(conversion, bucket=staged, data=conversion.data.model_copy(update={"window": 1})))
    return Packer(conversion, raw, staged, tokenizer, conversion.data.window or 0).manifest()


def _measured(snapshot: Snapshot, convert: Convert, conversion: Conversion) -> Manifest:
    """The records stay raw. This finds how many tokens a text needs."""
    data, tokenizer = conversion.data, _tokenizer(snapshot, conversion)
    types = data.types | dict.fromkeys(data.features or (), "text")
    manifest = convert(replace(conversion, data=data.model_copy(update={"types": types, "window": None})))
    texts = data.features or [column.name for column in manifest.columns if column.prose]
    for name in texts:  # What was said of it as a category, or as left out, no longer holds.
        manifest.column(name).type, manifest.column(name).vocabulary, manifest.column(name).counts = "text", [], []
        manifest.notes = [note for note in manifest.notes if not note.startswith(f"'{name}' ")]
        manifest.warnings = [warning for warning in manifest.warnings if warning.where != f"column '{name}'"]
    if not texts:
        raise BadInput(f"{conversion.source}: no column holds free text for the encoder. Name one in data.features.")
    if others := [name for name in manifest.features if name not in texts]:
        why = f"An encoder reads text alone, so these columns are left out: {', '.join(others)}."
        manifest.warnings.append(Problem(where="data.features", why=why, fix="To have one read as text, name it."))
    rows = list(islice(records(conversion.bucket, manifest, "train", conversion.scratch), MEASURED_ROWS))
    lengths = tokenizer.lengths(joined(np.array([row.get(name, [b""])[0] for row in rows], object) for name in texts))
    usual = int(-(-np.quantile(lengths, WHOLE_SHARE) // WINDOW_STEP) * WINDOW_STEP)
    window = data.window or min(usual, snapshot.positions)
    kept = lengths.clip(1, window)
    manifest.notes.append(f"Texts take up to {window} tokens, and {kept.mean():.0f} on average.")
    if cut := np.count_nonzero(lengths > window):
        why = f"Of {len(rows):,} training texts, {cut:,} are cut at {window} tokens. The longest has {lengths.max():,}."
        fix = f"To keep more, raise data.window. The model takes {snapshot.positions:,}."
        manifest.warnings.append(Problem(where="data.window", why=why, fix=fix))
    counts = np.bincount(kept, minlength=1 + window)[1:].tolist()
    return manifest.model_copy(update={"features": texts, "tokens": window, "text_lengths": counts})


def _sized(snapshot: Snapshot, convert: Convert, conversion: Conversion) -> Manifest:
    assert snapshot.pixels
    data, own = conversion.data, snapshot.pixels.size
    if snapshot.architecture == "vit" and data.size not in (None, own):
        raise BadInput(f"data.size: {snapshot.source} takes images of {own[0]} x {own[1]} alone. Remove the key.")
    if data.channels == 1:
        raise BadInput(
            f"data.channels: {snapshot.source} takes colour images, and gray ones are converted. Remove the key."
        )
    return convert(replace(conversion, data=data.model_copy(update={"size": data.size or own, "channels": 3})))
