"""A row has one answer: alone, among others, through the server and from the bare SavedModel."""

import csv
import math
import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from support.server import predicted, publish, serving
from support.serving import converted, days, from_rows
from tpuline.data.categories import Categories
from tpuline.job.documents.manifest import Column
from tpuline.job.spelling import Spelling
from tpuline.models.preprocessing.spellings import Speller
from tpuline.serving.score import score
from tpuline.serving.served import Served

FLAGS = [("true", "false"), ("TRUE", "FALSE"), ("1", "0"), ("yes", "no"), ("Y", "N"), ("True", "False")]
WORDS = [str, str.upper, str.title, " {}  ".format, "{}.".format]
DATES = ["%d.%m.%Y %H:%M", "%m/%d/%Y %H:%M", "%d-%b-%y %H:%M", "%Y-%m-%d %H:%M %Z"]


class Writer:
    """One random way to write a table, and random rows: each as cells, and as the values that they stand for."""

    def __init__(self, seed):
        self.random = draw = random.Random(seed)
        self.separator, self.marks = draw.choice(",;\t"), draw.choice([",.", ".,", " ,"])
        self.date, self.flags = DATES[seed % len(DATES)], draw.sample(FLAGS, 2)
        self.missing = draw.choice([None, ["-999", "gone"]])
        self.zone = ZoneInfo("America/Chicago") if "%Z" in self.date else UTC

    def row(self):
        draw, gone = self.random, self.random.choice(self.missing or ["", "NA", "n/a", "?"])
        kg = round(draw.uniform(0, 9000), draw.choice([-3, 0, 1])) / draw.choice([1, 1, 1000])
        at = datetime(2021, 1, 1, tzinfo=self.zone) + timedelta(days=draw.randrange(700), hours=draw.randrange(4, 24))
        shop, paid, grade = draw.choice(["north", "süd", "new town"]), draw.randrange(2), draw.randrange(1, 4)
        note = draw.choice(["came late and cold", "all was very well", gone])
        cells = {
            "kg": f"{kg:,.4f}".rstrip("0").rstrip(".").translate(str.maketrans(",.", self.marks)),
            "at": at.strftime(self.date),
            "shop": draw.choice(WORDS)(shop),
            "paid": draw.choice(self.flags)[paid],
            "grade": draw.choice(["{}", "{}.0"]).format(grade),
            "note": note,
        }
        values = cells | {"kg": round(kg, 4), "at": at.timestamp()}
        if draw.random() < 0.2:
            cells["kg"], values["kg"] = gone, -999.0 if gone == "-999" else math.nan
        if draw.random() < 0.2:
            cells["shop"] = values["shop"] = gone
        return cells, values

    def write(self, file, rows):
        with file.open("w", newline="", encoding="utf-8") as stream:
            csv.writer(stream, delimiter=self.separator).writerows([rows[0], *map(dict.values, rows)])
        return file


@pytest.mark.parametrize("seed", range(4))
def test_a_rows_answer_is_the_same_however_it_is_asked(tmp_path, seed):
    writer = Writer(seed)
    cells, values = zip(*(writer.row() for _ in range(120)), strict=True)
    trained = [row | {"grade": row["grade"][0], "y": number % 37 + 0.5} for number, row in enumerate(cells)]
    options = {"features": [*cells[0]], "types": {"grade": "category", "note": "text"}, "missing": writer.missing}
    data = converted(tmp_path, "table", writer.write(tmp_path / "rows.csv", trained), target="y", **options)
    assert [len(data.manifest.column(name).vocabulary) for name in ("shop", "paid", "grade")] == [3, 2, 3]
    folder = data.export(data.model())

    order = writer.random.sample(range(120), 120)
    alone = [writer.write(tmp_path / f"{number}.csv", [cells[number]]) for number in order[:20]]
    answers = predicted(folder, writer.write(tmp_path / "all.csv", [cells[number] for number in order]), *alone)
    among, each_alone = np.split([answer["prediction"] for answer in answers["predictions"]], [120])
    model = tf.saved_model.load(str(folder))
    bare = model.serve({name: [values[at][name] for at in order] for name in values[0]})
    publish(data.bucket, "model", folder)
    with serving(data.bucket, "model") as client:
        served = client.ask(instances=[cells[number] for number in order])
        served_alone = [client.ask(instances=[cells[number]])[0] for number in order[:20]]

    assert answers["warnings"] == [] and np.ptp(among) > 1
    for found in each_alone, served, served_alone, bare["prediction"]:
        np.testing.assert_allclose(found, among[: len(found)], atol=1e-4)
    # And it is the answer for what training stored of that row.
    stored = next(data.reader().raw("train", 120))[0]
    of_records = Served(folder)(stored)["prediction"]
    assert abs(of_records[:, None] - among).min(axis=1).max() < 1e-4


@pytest.mark.parametrize(
    "vocabulary", [["true", "false"], ["1", "2", "1200"], ["a", "A", "Straße", "é", "01", "1", "NA", "a b."]]
)
def test_the_export_finds_a_category_as_predict_does(vocabulary):
    column = Column(name="x", type="category", vocabulary=vocabulary, spelling=Spelling(values={"t": vocabulary[0]}))
    speller, categories = Speller([column], None), Categories(column)
    pieces = st.sampled_from([*vocabulary, *"aAbB01２. ,+-\t\u00a0\u0301eİΣ", "STRASSE", "Yes", "n/a", ".0", "1,200"])

    @settings(max_examples=30)
    @given(st.lists(st.lists(pieces, max_size=3).map("".join), min_size=20, max_size=40))
    def agree(texts):
        found = [each.decode() for each in speller({"x": tf.constant(texts)})["x"].numpy()]
        assert [each if each in vocabulary else "" for each in found] == [categories.find(text) or "" for text in texts]

    agree()


def test_unknown_categories_are_counted_and_named_by_predict_and_in_the_servers_log(tmp_path):
    data = from_rows(tmp_path, "table", {"shop": ["north", "south"] * 20, "y": np.arange(40) + 0.5}, target="y")
    (file := tmp_path / "new.csv").write_text("id,shop\n1,east\n2,NORTH\n3,east\n4,west\n5,NA\n")
    (warning,) = predicted(folder := data.export(data.model()), file)["warnings"]
    assert "column 'shop'" in warning and "3 of the values" in warning and "'east' (2), 'west' (1)." in warning
    publish(data.bucket, "model", folder)
    with serving(data.bucket, "model") as client:
        for shop in "east\nforged line", "west", "north":
            client.ask(instances=[shop])
        (line,) = [line for line in client.told if "does not know" in line]
    assert "column 'shop'" in line and r"'east\nforged line' (1)" in line


@pytest.mark.parametrize("options", [{}, {"window": 2}, {"window": 2, "horizon": 1}], ids=["table", "series", "panel"])
def test_a_large_target_keeps_its_digits_in_the_score(tmp_path, options):
    truth = 1.7e9 + np.random.default_rng(0).normal(0, 20, 200).round(2)
    columns = {"day": days(200), "n": np.arange(200) % 50 + 0.5, "y": truth}
    data = from_rows(tmp_path, "timeseries" if options else "table", columns, target="y", **options)
    folder = data.export(data.model(keras.layers.Flatten(), kernel_initializer="zeros"))
    if options:
        guesses = truth[179:199] if "horizon" not in options else (truth[178:198] + truth[179:199]) / 2
        errors = truth[180:] - guesses
    else:
        rows = (np.array(data.values("day", "test")) - min(data.values("day"))) // 86400
        errors = truth[rows] - data.manifest.column("y").mean
    assert score(folder, data.bucket, data.manifest).value == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-4)
