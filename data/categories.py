"""Which texts are one category. The export does the same in TensorFlow, so the rules are patterns and tables."""

import math
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from typing import Literal
from unicodedata import normalize

from tpuline.job.documents.manifest import Column
from tpuline.job.errors import listed

MISSING = ["na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "?"]
MAX_CATEGORIES = 10_000
FEW_VALUES = 20
FEW_LETTERS = 6
"""Among so many values, `m` and `M` are one. Among more, they may be an alphabet's."""
FLAGS = "true false, yes no, on off, 1 0, t f, y n, wahr falsch, ja nein, vrai faux, oui non"
TRUTH = {word: not place for pair in FLAGS.split(", ") for place, word in enumerate(pair.split())}
LETTERS = {"t": {"f", "true"}, "f": {"t", "false"}, "y": {"n", "yes"}, "n": {"y", "no"}}
"""A letter stands for many things, unless one of these is beside it."""

SPACES = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
FORMS: list[Literal["NFC", "NFD", "NFKC"]] = ["NFC", "NFD", "NFKC"]
FULL_WIDTH, WIDENING = range(0xFF01, 0xFF5F), 0xFEE0
NARROW = {code: code - WIDENING for code in FULL_WIDTH}

Rewrites = list[tuple[str, str]]
"""Patterns that mean the same to Python and to RE2, each with its replacement."""
PLAIN: Rewrites = [(f"[{SPACES}]+", " "), ("^ | $", ""), ("([^. ])[. ]+$", r"\1"), ("^([-+]?[0-9]+)[.,]00?$", r"\1")]


def plain(text: str) -> str:
    """Without letter case, width, stray spaces, a closing full stop, or the .0 of a whole number."""
    return text.lower() if text.isascii() and text.isalnum() else _rewritten(text.translate(NARROW).lower(), PLAIN)


def markers_of(column: Column) -> list[str]:
    given = column.spelling.missing
    return [marker.strip().lower() for marker in (MISSING if given is None else given)]


def sentinels_of(markers: Iterable[str], *, floats: bool = True) -> list[float]:
    """The markers that are numbers. Among `floats`, each may also have been rounded to 32 bits on its way."""
    exact = [float(marker) for marker in markers if re.fullmatch(r"-?\d+\.?\d*(e[-+]?\d+)?", marker)]
    return [*filter(math.isfinite, dict.fromkeys([*exact, *array("f", exact if floats else ())]))]


def is_flag(words: Collection[str]) -> bool:
    """Whether these plain texts all say true or false."""
    return all(word in TRUTH and (word not in LETTERS or LETTERS[word] & {*words}) for word in words)


def joined_spellings(counts: Mapping[str, int], earlier: Mapping[str, str]) -> dict[str, str]:
    """Each odd spelling among a column's values, with the usual one. `earlier` holds a model's own."""
    repeats = len(counts) <= max(FEW_VALUES, sum(counts.values()) // 2)  # Free text stays as it was written.
    own = _joined(counts) if repeats else {}
    stored = {value: earlier.get(own.get(value, value), own.get(value, value)) for value in sorted(counts)}
    return {value: usual for value, usual in stored.items() if usual != value}


def as_joined(spellings: Mapping[str, str]) -> str:
    return listed([f"{odd[:40]!r} is read as {usual[:40]!r}" for odd, usual in spellings.items()], 5)


def _joined(counts: Mapping[str, int]) -> dict[str, str]:
    groups = defaultdict[object, list[str]](list)
    for value in counts:
        groups[_word(value)].append(value)
    if is_flag(words := [*map(str, groups)]) and len(words) > len({TRUTH[word] for word in words}):
        usual = _usual_flags(counts)
        return {value: flag for value in counts if (flag := usual[TRUTH[_word(value)]]) != value}
    if len(groups) == len(counts):
        return {}
    if any(_tells_by_case(group, len(groups)) for group in groups.values() if len(group) > 1):
        groups.clear()
        for value in counts:
            groups[normalize("NFC", value)].append(value)
    found: dict[str, str] = {}
    for group in (group for group in groups.values() if len(group) > 1):
        best = min(group, key=lambda value: (value.endswith((".", ".0", ",0")), -counts[value], value))
        found |= {value: normalize("NFC", best) for value in group if value != normalize("NFC", best)}
    return found


class Categories:
    """Finds a text among a trained column's values."""

    def __init__(self, column: Column) -> None:
        self.column = column
        group = "." if column.spelling.decimal == "," else ","
        self.digits: Rewrites = [(f"[{group} ']([0-9]{{3}})", r"\1"), (r"^\+?(-?)0*([1-9][0-9]*|0)([.,]0*)?$", r"\1\2")]
        """From a plain text to the whole number that it spells."""

    def find(self, text: str) -> str | None:
        """Empty for a missing value, and None for one that the model does not know."""
        if found := self.exact.get(text) or self.exact.get(text.strip(SPACES)):
            return found
        number = _rewritten(word := plain(text), self.digits)
        return self.loose.get(word, self.loose.get(number, self.exact.get(number)))

    def has_seen(self, text: str) -> bool:
        """In such a word. That 1 is yes, `find` takes for granted, but it may be news to a person."""
        return (word := _word(text)) in self._words or (word.isalpha() and word in TRUTH and bool(self.find(word)))

    @cached_property
    def _words(self) -> set[str]:
        return {*map(_word, [*self.column.vocabulary, *self.column.spelling.values])}

    @cached_property
    def exact(self) -> dict[str, str]:
        return {value: value for value in self.column.vocabulary}

    @cached_property
    def loose(self) -> dict[str, str]:
        """By plain text. One that fits two values finds neither, and ids by the million go by their own spelling."""
        spellings = {odd: usual for odd, usual in self.column.spelling.values.items() if usual in self.exact}
        spellings |= self.exact if len(self.exact) <= MAX_CATEGORIES else {}
        words = [
            (plain(normalize(form, spelt)), value)
            for text, value in spellings.items()
            for form in FORMS[: 1 if text.isascii() else None]
            for spelt in (text, text.upper())
        ]
        numbers = [(_rewritten(word, self.digits), value) for word, value in words if word[:1] in "+-0123456789"]
        sides = _unique((TRUTH[word], value) for word, value in words) if is_flag({word for word, _ in words}) else {}
        flags = {word: sides[truth] for word, truth in TRUTH.items() if truth in sides}
        missing = dict.fromkeys(map(plain, ["", *markers_of(self.column)]), "")
        return flags | _unique(numbers) | _unique(words) | missing


class Unknown:
    """Counts the values that a model was given and does not know."""

    MOST, NAMED = 1000, 5

    def __init__(self) -> None:
        self.counts = defaultdict[str, Counter[str | None]](Counter)
        """By column. Past the first so many values, they are counted under None."""

    def add(self, column: str, value: str, count: int = 1) -> None:
        own, value = self.counts[column], value[:40]
        own[value if value in own or len(own) < self.MOST else None] += count

    def take(self) -> list[str]:
        """A warning for each column. Counting then starts again."""
        found, taken, self.counts = [], self.counts, defaultdict(Counter)
        for column, counts in [(column, counts.copy()) for column, counts in taken.copy().items()]:
            named = [(value, count) for value, count in counts.most_common(self.NAMED + 1) if value][: self.NAMED]
            others = counts.total() - sum(count for _, count in named)
            shown = ", ".join(f"{value!r} ({count:,})" for value, count in named)
            found.append(
                f"column '{column}': The model does not know {counts.total():,} of the values that it was given, and "
                f"takes them for missing ones: {shown}{f' and {others:,} more' * bool(others)}. "
                "Spell them as the training data does, or train on data that has them."
            )
        return found


def _rewritten(text: str, rewrites: Rewrites) -> str:
    for pattern, replacement in rewrites:
        text = re.sub(pattern, replacement, text)
    return text


def _word(value: str) -> str:
    return plain(normalize("NFC", value))


def _tells_by_case(alike: list[str], values: int) -> bool:
    """As ids (aB3x, Ab3X), units (mW, MW) and alphabets do. People write a word small, big or with a capital."""
    forms = {" ".join(normalize("NFC", value).rstrip(". ").split()) for value in alike}
    if len(forms) == 1 or _word(alike[0]) in (*TRUTH.keys() - LETTERS, "ok"):
        return False
    if (length := len(min(forms))) <= 2:
        return values > FEW_LETTERS if length == 1 else any(form not in (form.lower(), form.upper()) for form in forms)
    return sum(not form.isupper() and bool(re.search(r"\w[A-Z]", form)) for form in forms) > 1


def _usual_flags(counts: Mapping[str, int]) -> dict[bool, str]:
    """Of the pairs that the column has whole, true and false or else the commonest."""
    words = Counter[str]()
    for value, count in counts.items():
        words[_word(value)] += count

    def merit(pair: list[str]) -> tuple[int, ...]:
        found = [words[word] for word in pair]
        return all(found), "true" in pair and any(found), sum(found)

    return {TRUTH[word]: word for word in max(map(str.split, FLAGS.split(", ")), key=merit)}


def _unique(pairs: Iterable[tuple[object, str]]) -> dict:
    values = defaultdict(set)
    for key, value in pairs:
        values[key].add(value)
    return {key: found.pop() for key, found in values.items() if len(found) == 1}
