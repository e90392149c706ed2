"""One reading holds for a whole column. Where two fit, conversion asks."""

from datetime import UTC, datetime

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.datasets import ALL_TRAINING, table
from tpuline.data.rows.cells import read_floats
from tpuline.data.rows.dates import read_times
from tpuline.job.errors import BadInput


@pytest.fixture
def column(convert, written):
    def read(cells, separator="\t", **options):
        text = f"n{separator}x\n" + "".join(f"{n}{separator}{cell}\n" for n, cell in enumerate(cells))
        rows = convert(written(text), split=ALL_TRAINING, **options).rows()
        return [row["x"] for row in sorted(rows, key=lambda row: row["n"])]

    return read


def seconds(*parts):
    return datetime(*parts, tzinfo=UTC).timestamp()


def test_one_date_settles_the_order_of_the_others(column, small_parts):
    assert column(["03/09/2018", "14/09/2018"]) == [seconds(2018, 9, 3), seconds(2018, 9, 14)]
    assert column(["03/09/2018"] * 2000 + ["09/14/2018"])[0] == seconds(2018, 3, 9)


def test_dates_that_fit_both_orders_are_asked_about(column):
    with pytest.raises(BadInput, match=r"line 2: '03/09/2018'.*Set data.date_order to dmy or mdy"):
        column(["03/09/2018", "04/09/2018"])
    assert column(["03/09/2018"], date_order="mdy") == [seconds(2018, 3, 9)]


def test_a_mark_before_three_digits_is_asked_about_unless_it_is_an_ordinary_point(column):
    assert column(["1.125", "2.500"]) == [1.125, 2.5]
    for cells, separator in (["1,125", "2,500"], "\t"), (["1.125", "2.500"], ";"):
        with pytest.raises(BadInput, match=r"line 2: '1.125'.*Set data.decimal"):
            column(cells, separator)
    assert column(["1,125", "2,500"], decimal=",") == [1.125, 2.5]
    assert column(["1,125", "2,500"], decimal=".") == [1125, 2500]


def test_dots_are_thousands_where_they_begin_at_a_thousand_and_keep_their_zeros(column, small_parts):
    assert column(["925", "950", "975", "1.000", "12.025"]) == [925, 950, 975, 1000, 12025]
    assert column(["1.125", "3.500", "-999", "999"]) == [1.125, 3.5, -999, 999]
    assert [*map(repr, column(["925", "950", "975"] * 700 + ["1.000", "2.000"])[-2:])] == ["1000", "2000"]
    assert column(["1500", "1.125", "2.500"]) == [1500, 1.125, 2.5]
    with pytest.raises(BadInput, match=r"line 3: '1.125'.*Set data.decimal"):
        column(["100", "1.125", "2.500"])


def test_an_order_is_asked_about_where_only_late_dates_have_one(column, small_parts):
    with pytest.raises(BadInput, match=r"line 2002: '03/09/2018'.*Set data.date_order"):
        column(["2018-01-01"] * 2000 + ["03/09/2018"])


@pytest.mark.parametrize(
    "cells",
    [
        ["CHF 1'234.50", "CHF -7.–", "(CHF 2)"],
        ["1.234,50 zł", "-7 zł", "-2,00 zł"],
        ["US$1,234.50", "-USD 7", "2- usd"],
        ["R$ 1.234,50", "-R$ 7", "R$ −2"],
    ],
)
def test_a_currency_is_no_part_of_the_amount(column, cells):
    assert column(cells) == [1234.5, -7, -2]


@pytest.mark.parametrize("cells", [["Pen 1", "Pen 2"], ["CAD001", "CAD002"], ["try1", "try2"]])
def test_a_code_that_begins_like_a_currency_is_no_amount(column, cells):
    assert column(cells) == cells


def test_amounts_in_several_currencies_are_not_taken_for_one(column):
    assert column(["EUR 10", "JPY 1500"]) == ["EUR 10", "JPY 1500"]
    assert column(["EUR 10", "JPY 1500"], types={"x": "float"}) == [10, 1500]


@pytest.mark.parametrize(
    ("early", "late", "expected"),
    [("1", ["2.5"], [1, 2.5]), ("", ["word"], [None, "word"]), ("1", ["word"] * 3000, ["1", "word"])],
    ids=["fraction", "first value", "mostly text"],
)
def test_late_rows_can_change_a_columns_type(column, small_parts, early, late, expected):
    values = column([early] * 2000 + late)
    assert [values[0], values[-1]] == expected


def test_types_and_missing_markers_can_be_given(column):
    assert column(["007", "010"], types={"x": "category"}) == ["007", "010"]
    assert column(["1700000000"], types={"x": "time"}) == [1700000000]
    assert column(["NA", "ZA", "-"], missing=["-"]) == ["NA", "ZA", None]
    assert column(["-999", "5"], missing=["-999"]) == [None, 5]
    assert column(["TRUE", "false", "True"]) == ["true", "false", "true"]


def test_numbers_with_a_unit_are_pointed_out(convert, written):
    manifest = convert(written(table(100).replace(".25", ".25 mm"))).manifest
    assert "'x': It counts as text, since values such as '0.25 mm' have a unit" in str(manifest.warnings[0])


SPELLINGS = {
    "%Y-%m-%dT%H:%M:%SZ": "dmy",
    "%Y/%m/%d %H:%M:%S": "mdy",
    "%Y%m%dT%H%M%S": "dmy",
    "%d.%m.%Y %H:%M:%S": "dmy",
    "%d-%b-%y %H:%M:%S": "mdy",
    "%m/%d/%y %I:%M:%S %p": "mdy",
    "%A, %B %d, %Y at %I:%M:%S%p": "dmy",
    "%a, %d %b %Y %H:%M:%S +0000": "mdy",
}


@given(st.datetimes(datetime(1969, 1, 1), datetime(2068, 12, 31)), st.sampled_from(list(SPELLINGS)))
def test_any_moment_is_read_back_from_its_usual_spellings(moment, spelling):
    found = read_times(pa.array([moment.strftime(spelling)]), SPELLINGS[spelling])
    assert found.to_pylist() == [moment.replace(microsecond=0)]


def test_a_zone_is_applied_and_an_impossible_date_is_none():
    found = read_times(pa.array(["2021-03-01 00:30+01:00", "2021-02-29", "31/04/2021", "1.2.3"]), "dmy")
    assert found.to_pylist() == [datetime(2021, 2, 28, 23, 30), None, None, None]


@given(st.integers(-(10**12), 10**12), st.sampled_from([",.", ".,", " ,", "'."]))
def test_any_amount_is_read_back_with_its_marks(cents, marks):
    spelled = f"{cents / 100:,.2f}".translate(str.maketrans(",.", marks))
    assert read_floats(pa.array([spelled]), marks[1]).to_pylist() == [cents / 100]
