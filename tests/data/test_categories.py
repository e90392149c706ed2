"""A flag or a label in several spellings is one value, and values that only look alike are not."""

from collections import Counter

import pytest

from support.datasets import csv_of, warned


def stored(convert, written, cells, **options):
    converted = convert(
        written(csv_of(n=range(30 * len(cells)), x=[each for each in cells for _ in range(30)])), **options
    )
    return {value: count // 30 for value, count in Counter(converted.values("x")).items()}, converted


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["True", "TRUE", "1", "False", "0", "no"], {"true": 3, "false": 3}),
        (["0", "1", "0", "1", "0", "True"], {"1": 3, "0": 3}),
        (["yes", "yes", "Y", "N", "No."], {"yes": 3, "no": 2}),
        (["high.", "high.", "high", "LOW", "low", "low", "low  "], {"high": 3, "low": 4}),
        (["m", "m", "M", "f"], {"m": 3, "f": 1}),
        (["3", "3.0", "many", "few", "some"], {"3": 2, "many": 1, "few": 1, "some": 1}),
    ],
)
def test_spellings_are_joined_and_the_summary_says_so(convert, written, small_parts, cells, values):
    found, converted = stored(convert, written, cells, target="x")
    assert found == values and "are joined" in warned(converted.manifest, "x")


@pytest.mark.parametrize(
    "cells",
    [
        ["aB3x", "Ab3X", "ab3x"],
        [*"aAbBcCdDeEfFgG"],
        ["AA", "Aa", "aa"],
        ["mW", "MW"],
        ["f", "n", "t"],
        ["yes", "0", "maybe"],
    ],
)
def test_ids_alphabets_and_letter_codes_stay_apart(convert, written, cells):
    assert stored(convert, written, cells)[0] == dict.fromkeys(cells, 1)


def test_joining_moves_no_row_to_another_split(convert, written):
    joined, apart = (stored(convert, written, ["a b", "A B"], types=types)[1] for types in ({}, {"x": "category"}))
    assert sorted(joined.values("n", "test")) == sorted(apart.values("n", "test")) != []
