"""Splits that the user made: a source for each, or a column that names each row's."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa

from tpuline.data.arrays import texts_of
from tpuline.data.rows.batch import Batch
from tpuline.data.sources import SourceFile
from tpuline.data.statistics import Statistics
from tpuline.job.data import Data, Split
from tpuline.job.errors import BadInput
from tpuline.job.manifest import SPLITS, Column
from tpuline.job.verdict import Problem

SPLIT_WORDS: dict[Split, set[str]] = {
    "train": {"train", "training"},
    "validation": {"validation", "valid", "val", "dev", "eval"},
    "test": {"test", "testing"},
}
Respellings = dict[str, dict[str, str]]
"""By target, the classes that only held-out rows have, each with the training class that it stands for."""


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


def plain_class(value: str) -> str:
    """Splits that were saved apart may differ in letter case, or in a closing full stop."""
    return value.rstrip(". ").casefold()


def respellings(data: Data, statistics: Mapping[str, Statistics]) -> Respellings:
    found = {}
    for target in data.targets if data.has_own_splits else ():
        counts: Mapping[str, int] = statistics[target].counts or {} if target in statistics else {}
        trained = {plain_class(value): value for value, count in counts.items() if count}
        if len(trained) == sum(map(bool, counts.values())):
            found[target] = {
                odd: trained[plain_class(odd)] for odd in counts if not counts[odd] and plain_class(odd) in trained
            }
    return {target: spellings for target, spellings in found.items() if spellings}


def respelt(values: pa.DictionaryArray, spellings: Mapping[str, str]) -> pa.DictionaryArray:
    words = pa.array([spellings.get(word, word) for word in values.dictionary.to_pylist()], pa.string())
    return words.take(values.indices).dictionary_encode()


def respelling_warnings(found: Respellings) -> Iterator[Problem]:
    for target, spellings in found.items():
        pairs = ", ".join(f"{odd!r} as {usual!r}" for odd, usual in sorted(spellings.items())[:5])
        why = f"The held-out rows spell classes in another way than training does. They are read so: {pairs}."
        yield Problem(where=f"column '{target}'", why=why, fix="If they are other classes, name them differently.")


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
