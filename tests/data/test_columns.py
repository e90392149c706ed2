"""Ids, rare values, quantiles and weights, as a model with named inputs needs them."""

import numpy as np
import pytest

from support.datasets import ALL_TRAINING, csv_of, warned
from tpuline.job.errors import BadInput

ROWS = np.arange(600)
Y = np.random.default_rng(0).normal(size=len(ROWS)).round(4)


@pytest.mark.parametrize("name", ["user_id", "movieId", "userid", "Store ID", "id", "sku"])
def test_whole_numbers_that_are_named_like_an_id_and_repeat_are_categories(convert, written, name):
    file = written(csv_of(**{name: ROWS % 50, "paid": ROWS % 50, "order_id": 7 * ROWS, "y": Y}))
    named, plain = (convert(file, target="y", split=ALL_TRAINING, named=named).manifest for named in (True, False))

    assert named.features == [name, "paid"]
    assert named.column(name).vocabulary == [str(number) for number in range(50)]
    assert (named.column("paid").type, plain.column(name).type) == ("integer", "integer")


def test_more_values_than_a_one_hot_vector_takes_are_kept_unless_they_occur_once(convert, written):
    codes = [f"k{number}" for number in [*range(12_000), *range(12_000), *range(12_000, 13_000)]]
    file = written(csv_of(code=codes, y=np.resize(Y, len(codes))))
    manifest = convert(file, target="y", split=ALL_TRAINING, named=True).manifest

    assert set(manifest.column("code").vocabulary) == set(codes[:12_000])
    assert warned(manifest, "code") == ""


def test_an_id_that_is_asked_for_and_never_repeats_is_a_category_with_a_warning(convert, written):
    manifest = convert(written(csv_of(user_id=ROWS, y=Y)), target="y", features=["user_id"], named=True).manifest
    assert manifest.column("user_id").type == "category"
    assert "occurs only once" in warned(manifest, "user_id")


def test_knots_follow_the_distinct_training_values_however_they_are_batched(convert, written, request):
    sizes = np.random.default_rng(0).lognormal(0, 3, 6000).round(3)
    file = written(csv_of(size=[*sizes, *[0] * 6000, 1e12], fold=["train"] * 12_000 + ["test"]))

    def knots():
        return convert(file, split={"column": "fold", "validation": 0}, named=True).manifest.column("size").knots

    whole = knots()
    request.getfixturevalue("small_parts")
    assert knots() == whole
    assert (whole[0], whole[-1]) == (0, pytest.approx(sizes.max()))
    assert whole[len(whole) // 2] == pytest.approx(np.median(np.unique(sizes)), rel=0.4)


def test_a_number_with_few_values_in_many_rows_has_a_knot_at_each(convert, written):
    file = written(csv_of(tariff=(ROWS % 12) ** 2, size=ROWS % 13, y=Y))
    manifest = convert(file, target="y", split=ALL_TRAINING, named=True).manifest
    assert manifest.column("tariff").knots == [number**2 for number in range(12)]
    assert len(manifest.column("size").knots) == 9


def test_a_weight_is_no_feature_and_a_row_with_a_bad_one_is_named(convert, written):
    manifest = convert(written(csv_of(x=Y, w=[-1, "", *[2] * 598], y=Y[::-1])), target="y", weight="w").manifest

    assert manifest.features == ["x"]
    assert sorted(manifest.skipped_notes) == [
        "data.csv, line 2: the weight 'w' is negative",
        "data.csv, line 3: 'w' is missing",
    ]


@pytest.mark.parametrize("weight", [0, "heavy"])
def test_weights_that_are_no_numbers_or_all_zero_are_refused(convert, written, weight):
    with pytest.raises(BadInput, match="must hold numbers, and some above 0"):
        convert(written(csv_of(x=Y, w=[weight] * 600, y=Y[::-1])), target="y", weight="w")


@pytest.mark.parametrize(
    ("others", "options", "features"),
    [
        ({}, {}, ["note"]),
        ({"size": [1.5, 2.5] * 30}, {}, ["size"]),
        ({"size": [1.5, 2.5] * 30}, {"named": True}, ["note", "size"]),
        ({"size": [1.5, 2.5] * 30}, {"features": ["note"]}, ["note"]),
    ],
)
def test_free_text_is_a_feature_unless_that_would_change_an_older_signature(
    convert, written, others, options, features
):
    notes, codes = [f"word number {at}" for at in range(60)], [f"x{at}" for at in range(60)]
    table = csv_of(note=notes, code=codes, **others, y=["a", "b", "b"] * 20)
    manifest = convert(written(table), target="y", **options).manifest
    assert (manifest.features, manifest.column("note").type) == (features, "text")
    assert ("'note' is read as hashed words." in manifest.notes) == ("note" in features)
