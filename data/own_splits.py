"""Splits that the user made: a source for each, or a column that names each row's."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from tpuline.data.arrays import texts_of
from tpuline.data.rows.batch import Batch
from tpuline.data.sources import SourceFile
from tpuline.job.data import Split
from tpuline.job.documents.manifest import SPLITS, Column
from tpuline.job.errors import BadInput
from tpuline.job.problem import Problem

SPLIT_WORDS: dict[Split, set[str]] = {
    "train": {"train", "training"},
    "validation": {"validation", "valid", "val", "dev", "eval"},
    "test": {"test", "testing"},
}


def apart(files: Iterable[SourceFile]) -> list[SourceFile]:
    """The same files, if none is in two splits."""
    taken: dict[str, SourceFile] = {}
    for file in files:
        if (other := taken.setdefault(file.address, file).split) != file.split:
            raise BadInput(f"{file.address} is in both {other} and {file.split}. Narrow the globs in data.source.")
    return list(taken.values())


def named_splits(batch: Batch, column: str) -> np.ndarray:
    """Each row's index into SPLITS."""
    numbers = {word: SPLITS.index(split) for split, words in SPLIT_WORDS.items() for word in words}
    texts, chosen = texts_of(batch.columns[column].cast(pa.string()).dictionary_encode())
    words = [text.decode() for text in texts.to_pylist()]
    splits = np.array([numbers.get(word.lower(), -1) for word in words])[chosen]
    if (splits < 0).any():
        row = int(splits.argmin())
        raise BadInput(
            f"{batch.place(row)}: {words[chosen[row]][:40]!r} in '{column}' (data.split.column) names no split. "
            "Write train, validation or test there."
        )
    return splits


def untrained_classes(source: str, target: Column) -> Iterator[Problem]:
    """Raises BadInput where they are so many that the splits cannot be of one task."""
    unknown = [value for value, count in zip(target.vocabulary, target.counts, strict=True) if not count]
    if not unknown:
        return
    why = f"Training lacks {len(unknown):,} of the {len(target.vocabulary):,} classes, such as {unknown[0]!r}"
    fix = "Spell the classes alike in every split, and give training some of each."
    if 2 * len(unknown) >= len(target.vocabulary):
        raise BadInput(f"{source}, column '{target.name}': {why}. {fix}")
    yield Problem(where=f"column '{target.name}'", why=f"{why}, so the model will never answer with them.", fix=fix)
