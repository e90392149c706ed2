"""`tpuline predict`, in this process, so that TensorFlow loads once."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from support import shared_data, tpuline
from support.serving import converted, days, example, from_images, from_rows, from_text, write_csv, write_records
from tpuline.cli.main import app
from tpuline.cloud.bucket import local_bucket
from tpuline.components.evaluate.versions import change_registry, store_model
from tpuline.components.export.served import Served
from tpuline.job.errors import BadInput
from tpuline.job.registry import Version
from tpuline.trainer.recipes import dcgan
from tpuline.trainer.spec import describe

WEEK = {"Date": days(7), "heat": [1.5, 2.5, 3.5, 4.5, 5.5, 6.5, 9.25], "sky": ["sun", "rain"] * 3 + ["sun"]}


def shown(*arguments):
    done = CliRunner().invoke(app, ["predict", *map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def predict(*arguments):
    return json.loads(shown(*arguments, "--json"))


@pytest.fixture(scope="module")
def forecaster(tmp_path_factory):
    columns = {name: values * 6 for name, values in WEEK.items()} | {"Date": days(42)}
    series = from_rows(tmp_path_factory.mktemp("series"), "timeseries", columns, target="heat", window=3)
    return series.export(series.model())


@pytest.fixture(scope="module")
def writer(tmp_path_factory):
    """After each letter of abcd, the next is the likeliest."""
    text = from_text(tmp_path_factory.mktemp("text"), "abcd" * 50, window=4)
    model = text.model(keras.layers.Embedding(4, 4), use_bias=False)
    model.set_weights([np.eye(4), np.roll(np.eye(4), 1, axis=1) * np.log(9)])
    return text.export(model)


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return from_images(tmp_path_factory.mktemp("images"))


def test_a_series_gives_the_forecast_that_follows_its_newest_rows_however_it_was_saved(forecaster, tmp_path):
    seconds = np.array(WEEK["Date"], "datetime64[s]").astype(float)
    wanted = Served(forecaster)(
        {"Date": [seconds[-3:]], "heat": np.array([WEEK["heat"][-3:]]), "sky": [WEEK["sky"][-3:]]}
    )
    clean = write_csv(tmp_path / "clean.csv", WEEK)
    rows = [f"{sky};x;{str(heat).replace('.', ',')};{date}" for date, heat, sky in zip(*WEEK.values(), strict=True)]
    (messy := tmp_path / "messy.csv").write_text("\r\n".join(["\ufeffSKY;note;Heat;date", *rows[::-1], ""]))
    assert predict(forecaster, clean, messy)["predictions"] == [
        {"file": str(file), "after": "2020-01-07", "prediction": pytest.approx(wanted["prediction"][0])}
        for file in (clean, messy)
    ]
    assert shown(forecaster, clean).split() == [
        "File",
        "After",
        "heat",
        str(clean),
        "2020-01-07",
        f"{wanted['prediction'][0]:.5g}",
    ]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({name: values[:2] for name, values in WEEK.items()}, "has 2 rows.*last 3"),
        ({"Date": WEEK["Date"], "heat": WEEK["heat"], "skies": WEEK["sky"]}, "no column 'sky'"),
        (WEEK | {"heat": [*WEEK["heat"][:6], "warm"]}, "line 8.*warm"),
        ({name: [] for name in WEEK}, "in.csv"),
    ],
)
def test_rows_that_the_model_cannot_use_are_refused_with_the_cause(forecaster, tmp_path, columns, message):
    with pytest.raises(BadInput, match=message):
        predict(forecaster, write_csv(tmp_path / "in.csv", columns))


def test_bad_input_exits_with_2_and_no_traceback(forecaster):
    assert "Date, heat, sky" in tpuline("predict", forecaster, status=2).stderr
    assert "absent.csv" in tpuline("predict", forecaster, "absent.csv", status=2).stderr
    assert "no model 'nobody'" in tpuline("predict", "nobody", status=2).stderr


def test_a_name_or_a_job_file_finds_the_promoted_version_and_any_other_on_request(forecaster, writer, tmp_path):
    bucket = local_bucket()

    def add(registry):
        for model in writer, forecaster:
            origin = dict.fromkeys(["path", "run", "plan", "tpuline", "fingerprint", "reason", "dataset", "code"], "")
            registry.versions.append(
                Version(version=store_model(bucket, "mine", model), metrics={}, baseline={}, usd=0, **origin)
            )
        registry.promote(1)

    change_registry(bucket, "mine", add)
    (tmp_path / "job.yaml").write_text("name: mine\ndata: {kind: text, source: a.txt}\nmodel: {recipe: char_lstm}")
    assert (
        predict("mine", "--length", 5)
        == predict(tmp_path / "job.yaml", "--length", 5)
        == predict(writer, "--length", 5)
    )
    assert predict("mine", write_csv(tmp_path / "in.csv", WEEK), "--version", 2)["target"] == "heat"


def test_a_table_gets_an_answer_for_each_row_with_gaps_and_without_its_target(tmp_path):
    source = shared_data("tables/penguins.csv")
    penguins = converted(tmp_path, "table", source, target="species")
    model = penguins.export(penguins.model())
    lines = source.read_text().splitlines()
    (tmp_path / "new.csv").write_text("\n".join(line.partition(",")[2] for line in lines))
    answers = predict(model, tmp_path / "new.csv")["predictions"]
    assert [answer["row"] for answer in answers] == list(range(1, 345))
    raw, _ = next(penguins.reader().raw("train", 300))
    offered = np.array([list(answer["probabilities"].values()) for answer in answers])
    assert all(np.abs(offered - each).max(axis=1).min() < 1e-5 for each in Served(model)(raw)["probabilities"])
    assert all(answer["probabilities"][answer["prediction"]] == answer["probability"] for answer in answers)


def test_a_model_of_tfrecords_takes_records_too(tmp_path):
    records = [example(v=[n / 2, 1.5], kind=[b"ab"[n % 2 :]], y=[n / 3]) for n in range(20)]
    dataset = converted(tmp_path, "tfrecords", write_records(tmp_path / "all.tfrecord", records), target="y")
    model = dataset.export(dataset.model())
    new = write_records(tmp_path / "new", [example(v=[2.0, 1.5], kind=[b"b"]), example(other=[1])], "GZIP")
    wanted = Served(model)({"v": np.array([[2, 1.5], [np.nan] * 2]), "kind": ["b", ""]})["prediction"]
    assert [answer["prediction"] for answer in predict(model, new)["predictions"]] == pytest.approx(wanted)
    with pytest.raises(BadInput, match="record 1: 'v' must hold 2"):
        predict(model, write_records(tmp_path / "short", [example(v=[2.0])]))
    with pytest.raises(BadInput, match="Give TFRecords"):
        predict(model, write_csv(tmp_path / "in.csv", {"v": [1], "kind": ["b"]}))


def test_an_image_is_turned_upright_as_in_conversion(images):
    model = images.export(images.model())
    upright, tagged = predict(model, shared_data("images/exif"))["predictions"]
    assert tagged["probabilities"] == pytest.approx(upright["probabilities"], abs=0.01)
    (unturned,) = Served(model)({"image": [Path(tagged["file"]).read_bytes()]})["probabilities"]
    assert unturned[0] != pytest.approx(upright["probabilities"]["dark"], abs=0.01)
    with pytest.raises(BadInput, match=r"tpuline.json"):
        predict(model, model / "tpuline.json")


def test_text_goes_on_from_a_prompt_or_a_file(writer, tmp_path):
    (tmp_path / "prompt.txt").write_text("[b]dddab")
    assert shown(writer, "--prompt", "[b]dddab", "--temperature", 0, "--length", 6) == "[b]dddabcdabcd\n"
    assert predict(writer, tmp_path / "prompt.txt", "--temperature", 0, "--length", 6)["text"] == "cdabcd"


def test_the_seed_fixes_the_text_and_the_temperature_its_daring(writer):
    one, same, other = (predict(writer, "--length", 40, "--seed", seed)["text"] for seed in (1, 1, 2))
    assert one == same != other
    for temperature, chance in (1, 9 / 12), (2, 3 / 6):
        text = predict(writer, "--length", 400, "--temperature", temperature)["text"]
        assert np.mean(np.diff([*map(ord, text)]) % 4 == 1) == pytest.approx(chance, abs=0.07)


def test_a_gan_draws_a_sheet_of_samples_fixed_by_the_seed(images, tmp_path):
    model = images.export(dcgan.build(describe(images.manifest), filters=2))
    files = [tmp_path / f"{number}.png" for number in range(3)]
    for file, seed in zip(files, (1, 1, 2), strict=True):
        predict(model, "--count", 5, "--seed", seed, "--out", file)
    assert files[0].read_bytes() == files[1].read_bytes() != files[2].read_bytes()
    assert Image.open(files[0]).size == (30, 24)
    assert keras.saving.load_model(model / "model.keras").output_shape == (None, 12, 10, 3)
    with pytest.raises(BadInput, match="takes no files"):
        predict(model, files[0])
