"""What the folders of a source of images name: nothing, splits, or classes."""

import re
from collections.abc import Collection, Container, Mapping
from dataclasses import replace

from tpuline.data.categories import plain
from tpuline.data.columns import words_of
from tpuline.data.own_splits import SPLIT_WORDS
from tpuline.data.sources import SourceFile
from tpuline.job.data import Split
from tpuline.job.errors import BadInput, listed

IMAGE_NAME = re.compile(r"(?i)\.(jpe?g|jfif|png|bmp|gif|webp|tiff?|avif|hei[cf]|hif|p[gp]m)$")
SPLIT_NAMES = {word: split for split, words in SPLIT_WORDS.items() for word in words}
FILLERS = r"sets?|data|dataset|images?|imgs?|photos|pictures|files|folder|dir|split|seg"

Placed = list[tuple[SourceFile, list[str]]]
"""Each file with the folders above it that are still to be explained."""


def named_as_image(name: str) -> bool:
    return bool(IMAGE_NAME.search(name[-5:]))


def arranged(sources: Mapping[Split, list[SourceFile]], source: str) -> list[tuple[SourceFile, str | None]]:
    """Each file in its split, with its class."""
    placed = {split: [(file, file.name.split("/")[:-1]) for file in files] for split, files in sources.items()}
    training = _unwrapped(placed["train"])
    if len(placed) == 1 and (named := _split_folders(training, source)):
        placed = {"train": []}
        for file, folders in training:
            split = named.get(folders[0], "train") if folders else "train"
            placed.setdefault(split, []).append((replace(file, split=split), folders[1:]))
        training = _unwrapped(placed["train"])
    classes = _tops(training)
    held_out = [each for split, files in placed.items() if split != "train" for each in _held_out(files, classes)]
    return [(file, next(iter(folders), None)) for file, folders in [*training, *held_out]]


def _held_out(placed: Placed, classes: Collection[str]) -> Placed:
    """A lone folder that training lacks, such as test/unknown, is no class."""
    tops = _tops(placed := _unwrapped(placed, classes))
    nameless = len(tops) == 1 and plain(min(tops)) not in map(plain, classes)
    return [(file, []) for file, _ in placed] if nameless else placed


def _images(placed: Placed) -> list[list[str]]:
    return [folders for file, folders in placed if named_as_image(file.name)] or [folders for _, folders in placed]


def _tops(placed: Placed) -> set[str]:
    return {folders[0] for folders in _images(placed) if folders}


def _unwrapped(placed: Placed, classes: Container[str] = ()) -> Placed:
    """Without the one folder, as an archive leaves it, that only holds the others."""
    while len(tops := _tops(placed)) == 1 and min(tops) not in classes:
        depths = [len(folders) for folders in _images(placed) if folders]
        if 2 * depths.count(1) >= len(depths):
            break
        placed = [(file, folders[1:] if folders[:1] == [*tops] else []) for file, folders in placed]
    return placed


def _split_folders(placed: Placed, source: str) -> dict[str, Split]:
    """Empty where they are classes: there may well be a `train` beside a `car`."""
    tops = sorted(_tops(placed))
    strict = {top: split for top in tops if (split := _split_named(top, FILLERS))}
    loose = {top: split for top in tops if (split := _split_named(top, ".*"))}
    if len(loose) == len(tops) and "train" in loose.values() and len({*loose.values()}) > 1:
        nested = any(len(folders) > 1 for folders in _images(placed))
        # cats_train and cats_test, but not a steam_train and a test_tube.
        if nested or len({frozenset(_words(top)).difference(SPLIT_NAMES) for top in loose.keys() - strict.keys()}) < 2:
            return loose
    if len({*strict.values()}) > 1:
        raise BadInput(
            f"{source}: its folders ({listed([*strict])}) name splits, not classes, and cannot be told apart from the "
            "rest. Give each in data.source, as {train: FOLDER, test: FOLDER}."
        )
    return {}


def _split_named(folder: str, filler: str) -> Split | None:
    words = _words(folder)
    named = {SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES}
    fits = all(word in SPLIT_NAMES or re.fullmatch(filler, word) for word in words)
    return named.pop() if fits and len(named) == 1 else None


def _words(folder: str) -> list[str]:
    """Of trainset2017, TrainSet or train-set: train, and set."""
    names = "|".join(sorted(SPLIT_NAMES, key=len, reverse=True))
    return re.findall("[a-z]+", re.sub(rf"\b({names})({FILLERS})(?![a-z])", r"\1 \2", words_of(folder).lower()))
