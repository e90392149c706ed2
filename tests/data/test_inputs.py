"""What a person gives a trained model is read as its training data was."""

import pytest

from support import shared_data
from support.datasets import ALL_TRAINING, read_rows
from tpuline.data.inputs import read_image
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
    assert [read_image(file, (30, 20, 3))] == convert(file, "images", size=[30, 20], split=ALL_TRAINING).values("image")
    with pytest.raises(BadInput, match=r"note.png: it is no JPEG"):
        read_image(written("words", "note.png"), (30, 20, 3))
