"""A language model's dataset: conversations or passages as tokens, packed into rows of one length.

It is made before anything is rented, so that what the window cuts is known by then, and any step can be sought.
"""

import json
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from tpuline.cloud.storage.bucket import Bucket
from tpuline.cloud.storage.folder import FolderBucket
from tpuline.data.conversion import Conversion, Skipped
from tpuline.data.pretrained.template import Rejected
from tpuline.data.pretrained.tokenizer import Example, Tokenizer
from tpuline.data.tfrecord.examples import read_examples
from tpuline.data.tfrecord.records import write_shard
from tpuline.job import layout
from tpuline.job.data import Split
from tpuline.job.documents.manifest import SPLITS, Column, Manifest, Shard
from tpuline.job.errors import BadInput
from tpuline.job.problem import Problem

IDS, SEGMENTS, WEIGHTS, TEXTS = "ids", "segments", "weights", "texts"
"""A row's tokens; which example each belongs to, from 1; the weight of the token after each; the examples, raw."""
POOL_TOKENS = 2**22
"""So many are packed together, and make a shard."""
RUNS_A_BLOCK = 256


def records(bucket: Bucket, manifest: Manifest, split: Split, scratch: Path) -> Iterator[dict[str, list]]:
    """Each record's values, by column."""
    for shard in manifest.shards.get(split, []):
        bucket.download(f"{layout.dataset(manifest.digest)}/{shard.path}", file := scratch / f"reading-{split}")
        for features, _ in read_examples(file, shard.path):
            yield {name: values for name, (_, values) in features.items()}


def pack(examples: Iterable[Example], window: int) -> list[list[Example]]:
    """Longest first, each into the fullest row that has room for it."""
    rows: list[list[Example]] = []
    rooms: list[tuple[int, int]] = []
    for example in sorted(examples, key=lambda example: -len(example.ids)):
        if (at := bisect_left(rooms, (len(example.ids), 0))) < len(rooms):
            room, row = rooms.pop(at)
        else:
            room, row = window, len(rows)
            rows.append([])
        rows[row].append(example)
        insort(rooms, (room - len(example.ids), row))
    return rows


def as_arrays(rows: list[list[Example]], window: int) -> dict[str, np.ndarray]:
    ids, segments, scored = np.zeros((3, len(rows), window), np.int32)
    for row, examples in enumerate(rows):
        end = 0
        for number, example in enumerate(examples, 1):
            start, end = end, end + len(example.ids)
            ids[row, start:end], segments[row, start:end] = example.ids, number
            scored[row, start : end - 1] = example.scored[1:]
    return {IDS: ids, SEGMENTS: segments, WEIGHTS: scored}


@dataclass
class Packer:
    conversion: Conversion
    raw: Manifest
    """The kind's own records, which lie in `staged`."""
    staged: FolderBucket
    tokenizer: Tokenizer
    window: int
    counts: Counter[str] = field(default_factory=Counter)
    skipped: Skipped = field(default_factory=Skipped)

    def manifest(self) -> Manifest:
        shards, examples = {}, {}
        for split in SPLITS:
            shards[split], examples[split] = self._write(split)
        self.skipped.check(sum(self.raw.examples.values()), self.conversion.data.max_bad, "conversations")
        if empty := next((split for split in SPLITS if self.raw.examples[split] and not examples[split]), None):
            raise BadInput(
                f"{self.conversion.source}: within a window of {self.window} tokens, the {empty} split holds nothing "
                f"to predict. Raise data.window, or add data. {' '.join(self.skipped.notes[:1])}".rstrip()
            )
        room = self.window * sum(shard.examples for each in shards.values() for shard in each)
        note = (
            f"{self.counts['tokens']:,} tokens fill {room // self.window:,} rows of {self.window}, of which "
            f"{1 - self.counts['tokens'] / room:.1%} is padding. The loss counts {self.counts['scored']:,} of them."
        )
        vectors = [Column(name=name, type="float", length=self.window) for name in (IDS, SEGMENTS, WEIGHTS)]
        fields: dict[str, object] = {"task": "next_token", "window": None, "tokens": self.window}
        fields |= {"shards": shards, "examples": examples}
        fields |= {"columns": [*vectors, Column(name=TEXTS, type="text")], "features": [IDS, SEGMENTS, WEIGHTS]}
        fields |= {"notes": [*self.raw.notes, note], "warnings": [*self.raw.warnings, *self._warnings()]}
        fields |= {"skipped": self.raw.skipped + self.skipped.count}
        return self.raw.model_copy(update=fields | {"skipped_notes": self.raw.skipped_notes + self.skipped.notes})

    def _write(self, split: Split) -> tuple[list[Shard], int]:
        """The weights are such that the mean of the rows' losses is the mean over the split's tokens."""
        conversion, files, totals = self.conversion, list[Path](), Counter[str]()
        for pool in _pools(self._examples(split)):
            rows = pack(pool, self.window)
            rows = [rows[at] for at in np.random.default_rng([conversion.data.seed, len(files)]).permutation(len(rows))]
            arrays = as_arrays(rows, self.window)
            texts = (json.dumps([example.text for example in row]) for row in rows)
            files.append(conversion.scratch / f"pool-{len(files)}.npz")
            np.savez(files[-1], allow_pickle=False, **arrays)
            files[-1].with_suffix(".txt").write_text("\n".join(texts))
            totals.update(examples=len(pool), rows=len(rows), scored=int(arrays[WEIGHTS].sum()))
            self.counts.update(tokens=int(np.count_nonzero(arrays[SEGMENTS])), scored=int(arrays[WEIGHTS].sum()))
            conversion.progress(f"packed {self.counts['tokens']:,} tokens")
        shards = []
        for index, file in enumerate(files):
            with np.load(file) as pool_arrays:
                arrays = {**pool_arrays, WEIGHTS: pool_arrays[WEIGHTS] * totals["rows"] / totals["scored"]}
            # Records hold vectors as float32, which is exact for any vocabulary.
            flat = {name: pa.array(values.astype(np.float32).ravel()) for name, values in arrays.items()}
            columns = {name: pa.FixedSizeListArray.from_arrays(values, self.window) for name, values in flat.items()}
            columns[TEXTS] = pa.array(file.with_suffix(".txt").read_text().split("\n"))
            shards.append(write_shard(conversion.bucket, conversion.folder, split, index, [columns]))
        return shards, totals["examples"]

    def _examples(self, split: Split) -> Iterator[Example]:
        found = records(self.staged, self.raw, split, self.conversion.scratch)
        texts = (record[self.raw.features[0]][0].decode() for record in found)
        if self.raw.kind == "text":
            yield from self.tokenizer.passages(iter(lambda: "".join(islice(texts, RUNS_A_BLOCK)), ""), self.window)
            return
        for text in texts:
            try:
                whole = self.tokenizer.conversation(text)
            except Rejected as reason:
                self.skipped.add(1, [f"{text[:100]}: the model's chat template refuses it ({reason})"])
                continue
            example = whole.cut(self.window)
            self.counts.update(cut=len(whole.ids) > self.window, lost=int(whole.scored[self.window :].sum()))
            self.counts["longest"] = max(self.counts["longest"], len(whole.ids))
            self.counts["marked"] += any(token in text for token in self.tokenizer.special.values())
            if example.scored.any():
                yield example
            else:
                self.skipped.add(1, [f"{text[:100]}: no answer begins within data.window"], bad=False)

    def _warnings(self) -> Iterator[Problem]:
        counts, total = self.counts, sum(self.raw.examples.values())
        if counts["cut"]:
            yield Problem(
                where="data.window",
                why=f"{counts['cut']:,} of {total:,} conversations are cut at {self.window} tokens, which loses "
                f"{counts['lost']:,} of the assistant's {counts['lost'] + counts['scored']:,} tokens. "
                f"{self.skipped.count - self.skipped.bad:,} are left with no answer, and skipped.",
                fix=f"The longest has {counts['longest']:,} tokens: raise data.window to keep more.",
            )
        if counts["marked"]:
            yield Problem(
                where="data.source",
                why=f"{counts['marked']:,} conversations spell out one of the model's special tokens, and the "
                "tokenizer takes it for that token.",
                fix="Give plain text: the chat template adds those tokens itself.",
            )
        if self.raw.kind == "chat" and not self.tokenizer.own_template:
            yield Problem(
                where="model.pretrained",
                why="It has no chat template, so each turn is written as `role: content`, in the export too.",
                fix="For better answers, start from the model's instruction-tuned form.",
            )


def _pools(examples: Iterable[Example]) -> Iterator[list[Example]]:
    pool, tokens = [], 0
    for example in examples:
        pool.append(example)
        if (tokens := tokens + len(example.ids)) >= POOL_TOKENS:
            yield pool
            pool, tokens = [], 0
    if pool:
        yield pool
