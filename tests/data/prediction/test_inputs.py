"""What a person gives a trained model is read as its training data was."""

from datetime import UTC, datetime

import pytest

from support import shared_data
from support.datasets import ALL_TRAINING, read_rows
from tpuline.data.prediction.inputs import read_image
from tpuline.job.errors import BadInput

TRAINING = "size,zip,paid,label\n" + "".join(f"{n % 7},0{n % 3},{n % 2 == 0},{'ab'[n % 2]}\n" for n in range(30))


@pytest.fixture
def manifest(convert, written):
    return convert(written(TRAINING), target="label", types={"zip": "category"}).manifest


def test_rows_are_read_with_the_types_of_the_training_data(manifest, written):
    file = written("Paid;ZIP;note;size\nTRUE;01;x;2,5\nFalse;02;y;NA\n", "new.csv")
    assert read_rows(file, manifest) == {"size": [2.5, None], "zip": ["01", "02"], "paid": ["true", "false"]}


@pytest.mark.parametrize(
    ("text", "message"),
    [("size,zip\n1,01\n", "no column 'paid'"), ("size,zip,paid\n1,01,true\nbig,01,true\n", "line 3: 'big' in 'size'")],
)
def test_no_row_is_passed_over(manifest, written, text, message):
    with pytest.raises(BadInput, match=message):
        read_rows(written(text, "new.csv"), manifest)


@pytest.mark.real_files
def test_a_series_is_put_in_time_order(convert, written):
    manifest = convert(shared_data("timeseries/daily-min-temperatures.csv"), "timeseries").manifest
    file = written("date,temp\n1970-01-03,3.5\n\n1970-01-02,2.5\n")
    assert read_rows(file, manifest) == {"Date": [86400, 172800], "Temp": [2.5, 3.5]}


@pytest.mark.real_files
def test_an_image_is_read_as_conversion_stores_it(convert, written):
    file = shared_data("images/exif/Portrait_6.jpg")
    converted = convert(file, "images", size=[30, 20], split=ALL_TRAINING)
    assert [read_image(file, converted.manifest)] == converted.values("image")
    with pytest.raises(BadInput, match=r"note.png: it is not a JPEG"):
        read_image(written("words", "note.png"), converted.manifest)


@pytest.fixture
def asked(convert, written):
    """What a model that trained on these cells is given of those."""

    def ask(trained, cells, separator="\t", **options):
        text = "n\tx\n" + "".join(f"{n}\t{cell}\n" for n, cell in enumerate(trained * 8))
        converted = convert(written(text), features=["x"], split=ALL_TRAINING, **options)
        file = written(f"n{separator}x\n" + "".join(f"0{separator}{cell}\n" for cell in cells), "new.csv")
        return read_rows(file, converted.manifest, converted.data)["x"]

    return ask


JULY = datetime(2024, 7, 1, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("trained", "cell", "value"),
    [
        (["2.539,8", "576,9"], "8.000", 8000),
        (["1,5", "7,25"], "2.500", 2500),
        (["1.5", "2999.25"], "8.000", 8),
        (["1.5", "2999.25"], "2,5", 2.5),
        (["100", "3075"], "1.025", 1025),
        (["0", "597"], "2.333", 2.333),
        (["1", "7"], "2.000", 2),
        (["EUR 5", "EUR 7"], "€6", 6),
        (["0", "1"], "TRUE", 1),
        (["25/06/2024"], "01/07/2024", JULY),
        (["06/25/2024"], "07/01/2024", JULY),
        (["25/06/2024"], str(int(JULY) * 1000), JULY),
        (["25/06/2024"], "45474", JULY),
        (["25/06/65", "25/06/72"], "01/07/24", JULY - 36525 * 86400),
        (["2024-01-05 10:00 CET"], "2024-07-01 02:00", JULY),
        (["2024-01-05T10:00+05:30"], "2024-07-01 05:30", JULY),
        (["north", "south"], " NORTH. ", "north"),
        (["Straße", "Weg"], "ＳＴＲＡＳＳＥ", "Straße"),
        (["yes", "no"], "False", "no"),
        (["02134", "00501"], "2134", "02134"),
        (["north", "south"], "N/A", None),
        (["north", "south"], "east", "east"),
    ],
)
def test_a_cell_is_read_as_training_settled_it(asked, trained, cell, value):
    assert asked(trained, [cell]) == [value]
    assert asked(trained, [trained[0], cell, trained[-1]])[1] == value


def test_a_file_that_a_spreadsheet_saved_with_its_own_marks_is_read_by_the_size_of_the_training_values(asked):
    assert asked(["-2.696", "2.118"], ["1,364", "0,300"], ";") == [1.364, 0.3]


@pytest.mark.parametrize(
    ("trained", "cells", "message"),
    [
        (["1.5", "2999.25"], ["2,500", "2,5"], "line 2: '2,500'.*two ways.*decimal mark '.'.*line 3: '2,5'"),
        (["25/06/2024"], ["07/25/2024", "07/01/2024"], "line 3: '07/01/2024'.*two ways.*order dmy"),
        (["2024-06-25"], ["01/07/2024"], "line 2: '01/07/2024' in 'x' fits more than one order"),
        (["EUR 5", "EUR 7"], ["JPY 900"], "line 2: 'JPY 900' in 'x' is not in EUR"),
    ],
)
def test_a_cell_that_training_does_not_settle_is_refused(asked, trained, cells, message):
    with pytest.raises(BadInput, match=message):
        asked(trained, cells)


def test_a_row_may_show_its_own_mark_and_an_empty_row_gets_no_answer(convert, written):
    manifest = convert(written("a,b\n-2.696,7.5\n2.118,9.25\n"), split=ALL_TRAINING).manifest
    assert read_rows(written("id|a|b|note\n1|1,364|8,5|\n|||\n2|||\n", "new.csv"), manifest) == {
        "a": [1.364, None],
        "b": [8.5, None],
    }


def test_a_json_number_is_itself_beside_any_other_row(convert, written):
    manifest = convert(written("a;b\n1,5;x\n2.999,25;y\n"), features=["a"], split=ALL_TRAINING).manifest
    assert read_rows(written('{"a": 1.125}\n{"a": "n/a"}\n', "new.jsonl"), manifest) == {"a": [1.125, None]}


def test_a_file_may_show_a_date_order_where_training_showed_none(asked):
    assert asked(["2024-06-25"], ["01/07/2024", "25/07/2024"])[0] == JULY
