"""A text: its files end to end, split by position, and stored as runs of characters."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from tpuline.components.convert.conversion import Conversion
from tpuline.components.convert.decoding import text_blocks
from tpuline.components.convert.parallel import ordered_map
from tpuline.components.convert.shards import by_split, write_shard
from tpuline.components.convert.skipped import Skipped
from tpuline.components.convert.splits import split_by_position
from tpuline.components.convert.statistics import MAX_CATEGORIES
from tpuline.job.data import Split
from tpuline.job.errors import BadInput
from tpuline.job.manifest import TEXT_RUN, Column, Manifest, Shard

SHARD_CHARACTERS = 4096 * TEXT_RUN


def convert(conversion: Conversion) -> Manifest:
    joined = conversion.scratch / "text"
    total = _join(conversion, joined)
    spans = split_by_position(total, conversion.data.split)
    window = conversion.data.window or 1
    if len(spans["train"]) <= window:
        raise BadInput(
            f"{conversion.source}: {len(spans['train'])} of the text's {total} characters are for training, and a "
            f"window of {window} needs at least {window + 1}. Lower data.window, or add text."
        )

    def write(piece: tuple[Split, int, str]) -> tuple[Split, Shard, dict[str, int]]:
        split, index, text = piece
        runs = pa.array([text[start : start + TEXT_RUN] for start in range(0, len(text), TEXT_RUN)])
        shard = write_shard(conversion.bucket, conversion.folder, split, index, [{"text": runs}])
        found = np.bincount(np.frombuffer(text.encode("utf-32-le"), "<u4"))
        return split, shard, {chr(code): int(found[code]) * (split == "train") for code in np.flatnonzero(found)}

    shards, counts = [], Counter[str]()
    for split, shard, found in ordered_map(write, _pieces(joined, spans)):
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
        test_start=spans["test"].start,
        shards=by_split(shards),
        examples={split: len(span) for split, span in spans.items()},
    )


def _join(conversion: Conversion, joined: Path) -> int:
    """Each file begins on a line of its own. Returns the number of characters."""
    total, block = 0, "\n"
    with joined.open("w", encoding="utf-8", newline="") as stream:
        for file in conversion.files:
            if not block.endswith("\n"):
                total += stream.write(block := "\n")
            with file.on_disk() as path:
                for block in text_blocks(path, file.name, conversion.data.encoding):
                    total += stream.write(block)
    return total


def _pieces(joined: Path, spans: dict[Split, range]) -> Iterator[tuple[Split, int, str]]:
    with joined.open(encoding="utf-8", newline="") as stream:
        for split, span in spans.items():
            for index, start in enumerate(span[::SHARD_CHARACTERS]):
                yield split, index, stream.read(min(SHARD_CHARACTERS, span.stop - start))
