"""Where rows come in groups that share their target, some groups are kept whole for the test split."""

import numpy as np
import pytest

from support.datasets import csv_of, warned

RANDOM = np.random.default_rng(0)
UNITS = np.arange(600) // 10
NOISE = RANDOM.normal(size=600).round(3)
CLASSES, LEVELS = RANDOM.choice(["ok", "worn"], 60)[UNITS], RANDOM.normal(size=60)[UNITS] + NOISE / 10
NAMES = [f"r{unit}" for unit in UNITS]


def unseen(converted, name):
    return {*converted.values(name, "test")} - {*converted.values(name, "train", "validation")}


@pytest.mark.parametrize(
    ("name", "groups", "target", "options"),
    [
        ("recording", NAMES, CLASSES, {}),
        ("batch_id", UNITS * 7, LEVELS, {}),
        ("who", NAMES, LEVELS, {"features": ["x"]}),
    ],
)
def test_a_tenth_of_the_groups_is_held_out_and_the_warning_names_the_key(
    convert, written, name, groups, target, options
):
    file = written(csv_of(**{name: groups}, x=NOISE, y=target))
    converted, plain = (convert(file, target="y", groups=given, **options) for given in (None, []))
    assert (converted.manifest.groups, len(unseen(converted, name)), unseen(plain, name)) == (name, 6, set())
    assert f"data.key to [{name}]" in warned(converted.manifest, name)
    assert {*plain.values("x", "test")} < {*converted.values("x", "test")}


@pytest.mark.parametrize(
    ("name", "options"), [("town", {}), ("shop_id", {"named": True}), ("unit", {"features": ["unit"]})]
)
def test_values_that_a_model_is_meant_to_know_are_all_trained_on(convert, written, name, options):
    converted = convert(written(csv_of(**{name: NAMES}, x=NOISE, y=LEVELS)), target="y", **options)
    assert (converted.manifest.groups, unseen(converted, name)) == (name, set())
    assert f"data.key to [{name}]" in warned(converted.manifest, name)


def test_no_group_is_held_out_at_the_cost_of_a_class(convert, written):
    manifest = convert(written(csv_of(unit=NAMES, x=NOISE, y=[f"c{n}" for n in UNITS])), target="y").manifest
    assert (manifest.groups, manifest.groups_held_out) == ("unit", False)


def test_with_a_key_no_group_is_in_two_splits_and_nothing_more_is_held_out(convert, written):
    converted = convert(written(csv_of(unit=NAMES, x=NOISE, y=CLASSES)), target="y", key=["unit"])
    assert unseen(converted, "unit") == {*converted.values("unit", "test")} and not converted.manifest.groups


def test_the_users_own_test_split_is_left_as_it_is(convert, written):
    file = written(csv_of(unit=NAMES, x=NOISE, y=CLASSES, fold=["train"] * 400 + ["train", "test"] * 100))
    manifest = convert(file, target="y", split={"column": "fold"}).manifest
    assert (manifest.groups, manifest.examples["test"]) == ("unit", 100) and "data.key" in warned(manifest, "unit")


def test_small_groups_are_found_in_a_table_far_larger_than_its_sample(convert, written):
    units = np.arange(40_000) // 4
    text = csv_of(visit=[f"v{n}" for n in units], x=range(40_000), y=RANDOM.choice(["a", "b"], 10_000)[units])
    assert convert(written(text), target="y").manifest.groups == "visit"


@pytest.mark.parametrize(
    "columns",
    [
        {"age": UNITS, "y": UNITS * 2.5 + NOISE},
        {"user_id": NAMES, "y": LEVELS + 2 * NOISE},
        {"kind": [f"k{unit % 5}" for unit in UNITS], "y": UNITS % 5 + 0.5},
    ],
    ids=["a quantity", "a weak effect", "few values"],
)
def test_an_ordinary_feature_is_no_group(convert, written, columns):
    assert convert(written(csv_of(x=range(600), **columns)), target="y").manifest.groups is None
