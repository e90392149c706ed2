"""A text: its files end to end, split by position, and stored as runs of characters."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa

from tpuline.data.categories import MAX_CATEGORIES
from tpuline.data.conversion import Conversion, Skipped
from tpuline.data.decoding import text_blocks
from tpuline.data.own_splits import apart
from tpuline.data.parallel import ordered_map
from tpuline.data.sources import SourceFile
from tpuline.data.splits import split_by_position
from tpuline.data.tfrecord.records import by_split, write_shard
from tpuline.job.data import Split
from tpuline.job.documents.manifest import TEXT_RUN, Column, Manifest, Shard
from tpuline.job.errors import BadInput

SHARD_CHARACTERS = 4096 * TEXT_RUN


def convert(conversion: Conversion) -> Manifest:
    apart(conversion.files)
    joined = {split: conversion.scratch / split for split in conversion.files_by_split}
    sizes = {split: _join(conversion, files, joined[split]) for split, files in conversion.files_by_split.items()}
    total = sizes.pop("train")
    sizes = {split: len(span) for split, span in split_by_position(total, conversion.data.cut).items()} | sizes
    window = conversion.data.window or 1
    if sizes["train"] <= window:
        raise BadInput(
            f"{conversion.source}: {sizes['train']} of the text's {total} characters are for training, and a "
            f"window of {window} needs at least {window + 1}. Lower data.window, or add text."
        )

    def write(piece: tuple[Split, int, str]) -> tuple[Split, Shard, dict[str, int]]:
        split, index, text = piece
        runs = pa.array([text[start : start + TEXT_RUN] for start in range(0, len(text), TEXT_RUN)])
        shard = write_shard(conversion.bucket, conversion.folder, split, index, [{"text": runs}])
        found = np.bincount(np.frombuffer(text.encode("utf-32-le"), "<u4"))
        return split, shard, {chr(code): int(found[code]) * (split == "train") for code in np.flatnonzero(found)}

    shards, counts = [], Counter[str]()
    for split, shard, found in ordered_map(write, _pieces(joined, sizes)):
        shards.append((split, shard))
        counts.update(found)
        conversion.progress(f"wrote {len(shards)} shards")
    if len(counts) > MAX_CATEGORIES:
        raise BadInput(
            f"{conversion.source} holds {len(counts):,} distinct characters, and the limit is {MAX_CATEGORIES:,}. "
            "Check data.encoding, or remove the rarest."
        )
    # A character that training lacks still needs an output, so that the test split can be scored.
    vocabulary = sorted(counts)
    return conversion.manifest(
        Skipped(),
        task="language",
        columns=[Column(name="text", type="text", vocabulary=vocabulary, counts=[counts[key] for key in vocabulary])],
        features=["text"],
        test_start=sizes["train"] + sizes["validation"],
        shards=by_split(shards),
        examples=sizes,
    )


def _join(conversion: Conversion, files: list[SourceFile], joined: Path) -> int:
    """Each file begins on a line of its own. Returns the number of characters."""
    total, block = 0, "\n"
    with joined.open("w", encoding="utf-8", newline="") as stream:
        for file in files:
            if not block.endswith("\n"):
                total += stream.write(block := "\n")
            with file.on_disk() as path:
                for block in text_blocks(path, file.name, conversion.data.encoding):
                    total += stream.write(block)
    return total


def _pieces(joined: dict[Split, Path], sizes: dict[Split, int]) -> Iterator[tuple[Split, int, str]]:
    """A split with no text of its own goes on in the training text."""
    with ExitStack() as stack:
        texts = {split: stack.enter_context(file.open(encoding="utf-8", newline="")) for split, file in joined.items()}
        for split, size in sizes.items():
            for index, start in enumerate(range(0, size, SHARD_CHARACTERS)):
                yield split, index, texts.get(split, texts["train"]).read(min(SHARD_CHARACTERS, size - start))
