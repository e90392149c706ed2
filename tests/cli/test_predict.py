"""`tpuline predict`, in this process, so that TensorFlow loads once."""

import json
from pathlib import Path

import keras
import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from PIL import Image
from pyarrow import csv, parquet

from support import shared_data, tpuline
from support.command import printed
from support.serving import converted, days, example, from_images, from_rows, from_text, write_csv, write_records
from support.storage import serve_storage
from tpuline.cloud.storage.opening import local_bucket, open_bucket
from tpuline.job.documents.registry import Version
from tpuline.job.errors import BadInput
from tpuline.models.recipes import dcgan
from tpuline.models.tasks import task_of
from tpuline.serving.registry.versions import change_registry, store_model
from tpuline.serving.served import Served

WEEK = {"Date": days(7), "heat": [1.5, 2.5, 3.5, 4.5, 5.5, 6.5, 9.25], "sky": ["sun", "rain"] * 3 + ["sun"]}


def shown(*arguments):
    return printed("predict", *arguments)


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


def test_the_table_names_a_file_as_it_was_given_and_json_by_its_whole_path(forecaster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    near, far = (write_csv(tmp_path / name, WEEK) for name in ("near.csv", "far.csv"))
    assert [line.split()[0] for line in shown(forecaster, near.name, far).splitlines()] == ["File", near.name, str(far)]
    assert predict(forecaster, near.name)["predictions"][0]["file"] == str(near)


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


@pytest.mark.slow
def test_bad_input_exits_with_2_and_no_traceback(forecaster):
    assert "Date, heat, sky" in tpuline("predict", forecaster, status=2).stderr
    message = tpuline("predict", forecaster, "absent.csv", status=2).stderr
    assert "absent.csv does not exist" in message and "data.source" not in message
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


@pytest.mark.real_files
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
    with pytest.raises(BadInput, match="not a list of 2 numbers"):
        predict(model, write_csv(tmp_path / "in.csv", {"v": [1], "kind": ["b"]}))


@pytest.mark.real_files
def test_an_image_is_turned_upright_as_in_conversion(images):
    model = images.export(images.model())
    upright, tagged = predict(model, shared_data("images/exif"))["predictions"]
    assert tagged["probabilities"] == pytest.approx(upright["probabilities"], abs=0.01)
    (bare,) = Served(model)({"image": [Path(tagged["file"]).read_bytes()]})["probabilities"]
    assert bare[0] == pytest.approx(tagged["probabilities"]["dark"], abs=1e-5)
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
    model = images.export(dcgan.build(task_of(images.manifest).spec, filters=2))
    files = [tmp_path / f"{number}.png" for number in range(3)]
    for file, seed in zip(files, (1, 1, 2), strict=True):
        predict(model, "--count", 5, "--seed", seed, "--out", file)
    assert files[0].read_bytes() == files[1].read_bytes() != files[2].read_bytes()
    assert Image.open(files[0]).size == (30, 24)
    assert keras.saving.load_model(model / "model.keras").output_shape == (None, 12, 10, 3)
    with pytest.raises(BadInput, match="takes no files"):
        predict(model, files[0])
    with pytest.raises(BadInput, match="--length does nothing for this model, which takes --count, --seed, --out"):
        predict(model, "--length", 5)
    with pytest.raises(BadInput, match="not gs://asked/samples"):
        predict(model, "--out", "gs://asked/samples.png")


@pytest.mark.parametrize(
    ("model", "option", "value"),
    [
        *(("forecaster", option, 1) for option in ("--prompt", "--temperature", "--seed", "--count")),
        ("forecaster", "--length", 300),
        ("forecaster", "--version", 1),
        ("forecaster", "--stack", "prod"),
        ("writer", "--count", 2),
        ("writer", "--out", "text.txt"),
        ("writer", "--keep", "id"),
    ],
)
def test_an_option_that_would_do_nothing_is_refused_even_at_its_default(request, model, option, value):
    with pytest.raises(BadInput, match=f"{option} does nothing|Remove {option}"):
        predict(request.getfixturevalue(model), option, value)


def test_files_and_models_in_a_bucket_answer_as_on_disk_and_go_by_their_addresses(forecaster, tmp_path):
    week = write_csv(tmp_path / "week.csv", WEEK)
    (wanted,) = predict(forecaster, week)["predictions"]
    wanted["prediction"] = pytest.approx(wanted["prediction"])
    with serve_storage():
        bucket = open_bucket("gs://asked")
        bucket.upload_folder(forecaster, "model")
        for key in "new/a/week.csv", "new/b/week.csv":
            bucket.upload(week, key)
        bucket.upload(write_csv(tmp_path / "short.csv", {name: each[:2] for name, each in WEEK.items()}), "short.csv")

        answers = predict("gs://asked/model/", "gs://asked/new/a/week.csv", "gs://asked/new")["predictions"]

        assert answers == [wanted | {"file": f"gs://asked/new/{folder}/week.csv"} for folder in "aab"]
        with pytest.raises(BadInput, match=r"^gs://asked/short\.csv has 2 rows"):
            predict(forecaster, "gs://asked/short.csv")
        with pytest.raises(BadInput, match=r"^gs://asked/absent holds no objects\.$"):
            predict(forecaster, "gs://asked/absent")
        with pytest.raises(BadInput, match="gs://asked/new holds no saved_model"):
            predict("gs://asked/new", week)


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    columns = {"x": [n / 7 for n in range(40)], "kind": list("abcd") * 10, "y": ["no", "yes"] * 20}
    table = from_rows(tmp_path_factory.mktemp("table"), "table", columns, target="y")
    return table.export(table.model())


@pytest.fixture
def rows(tmp_path, monkeypatch):
    """They are read, and written, in several batches."""
    monkeypatch.setattr("tpuline.data.rows.delimited.BLOCK", 2**14)
    monkeypatch.setattr("tpuline.data.prediction.writing.BATCH_BYTES", 2**17)
    numbers = range(3000)
    return {"ID": [f"{n:05}" for n in numbers], "x": [n / 8 for n in numbers], "kind": ["a", "", "NA", 'b,"c'] * 750}


@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz", "out.jsonl", "out.parquet"])
def test_the_answers_are_written_with_the_kept_cells_as_the_file_has_them(classifier, rows, tmp_path, name):
    source, out = write_csv(tmp_path / "in.csv", rows), tmp_path / name
    result = predict(classifier, source, "--out", out, "--keep", "id", "--keep", "kind")
    assert result == {"target": "y", "out": str(out), "rows": 3000, "warnings": result["warnings"]}
    assert "750 of the values" in result["warnings"][0]
    if name == "out.jsonl":
        written = pa.Table.from_pylist([json.loads(line) for line in out.read_text().splitlines()]).flatten()
    else:
        as_text = csv.ConvertOptions(column_types={"id": pa.string()})
        written = csv.read_csv(out, convert_options=as_text) if "csv" in name else parquet.read_table(out)
    assert written.column_names[:6] == ["file", "row", "id", "kind", "prediction", "probability"]
    assert (written["id"].to_pylist(), written["kind"].to_pylist()) == (rows["ID"], rows["kind"])
    assert written["row"].to_pylist() == list(range(1, 3001))
    wanted = Served(classifier)({"x": np.array(rows["x"]), "kind": rows["kind"]})
    assert written["probabilities.yes"].to_numpy() == pytest.approx(wanted["probabilities"][:, 1], abs=1e-6)
    assert written["prediction"].to_pylist() == [each.decode() for each in wanted["prediction"]]


def test_a_bad_last_row_leaves_the_earlier_file_as_it_was(classifier, rows, tmp_path):
    rows["x"][-1] = "many"
    source, out = write_csv(tmp_path / "in.csv", rows), tmp_path / "out" / "answers.csv"
    out.parent.mkdir()
    out.write_text("yesterday's")
    with pytest.raises(BadInput, match="line 3001: 'many' in 'x'"):
        predict(classifier, source, "--out", out)
    assert [file.read_text() for file in out.parent.iterdir()] == ["yesterday's"]


def test_a_file_with_semicolons_may_have_a_decimal_comma_where_the_values_show_it(classifier, rows, tmp_path):
    (tmp_path / "in.csv").write_text("x;kind\n" + "1,250;a\n" * 5000 + "1,25;a\n")
    answers = predict(classifier, tmp_path / "in.csv")["predictions"]
    assert answers[0]["probability"] == pytest.approx(answers[-1]["probability"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--keep", "ids"], "--keep: .*in.csv has no column 'ids'. Did you mean 'ID'"),
        (["--out", "out.xlsx"], "End its name in .csv"),
        (["--out", "in.csv"], "is one of the files to read"),
        (["--out", "s3://bucket/out.csv"], "Give a path, or a gs://"),
    ],
)
def test_a_bad_out_or_keep_is_refused(classifier, rows, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(write_csv(tmp_path / "in.csv", rows).parent)
    with pytest.raises(BadInput, match=message):
        predict(classifier, "in.csv", *options)
    assert [file.name for file in tmp_path.iterdir()] == ["in.csv"]


def test_a_series_keeps_its_newest_row_and_a_kept_column_never_hides_the_answer(forecaster, tmp_path):
    backwards = {name: values[::-1] for name, values in WEEK.items()} | {"prediction": list("gfedcba")}
    (answer,) = predict(forecaster, write_csv(tmp_path / "in.csv", backwards), "--keep", "prediction")["predictions"]
    assert answer["input_prediction"] == "g" and isinstance(answer["prediction"], float)


def test_rows_go_from_a_bucket_to_a_bucket_with_their_partitions(classifier, tmp_path):
    with serve_storage():
        bucket = open_bucket("gs://parts")
        for kind, identifier in ("a", 7), ("b", "x8"):
            bucket.write(f"new/kind={kind}/0.jsonl", json.dumps({"id": identifier, "x": 1.5}).encode())
        predict(classifier, "gs://parts/new", "--keep", "id", "--keep", "kind", "--out", "gs://parts/out/all.parquet")
        written = parquet.read_table(pa.BufferReader(bucket.read("out/all.parquet")), columns=["file", "id", "kind"])
    assert written.to_pylist()[1] == {"file": "gs://parts/new/kind=b/0.jsonl", "id": "x8", "kind": "b"}


def test_a_scripts_model_answers_each_line_and_a_bad_one_is_named(tmp_path):
    root, spec = tf.Module(), tf.TensorSpec([None, 2], name="pair")
    root.add = tf.function(lambda pair: tf.reduce_sum(pair, 1), input_signature=[spec])
    tf.saved_model.save(root, model := tmp_path / "model", root.add)
    (file := tmp_path / "pairs.jsonl").write_text("".join(f"[{number}, 1]\r\n\r\n" for number in range(70)))

    answers = predict(model, file)["predictions"]
    assert [(answer["row"], answer["prediction"]) for answer in answers] == [(2 * n + 1, n + 1) for n in range(70)]
    assert predict(model, file, "--out", tmp_path / "out.parquet")["rows"] == 70
    for line, words in {"[1]": "line 3: pair: it has 1 values", "1,2": "line 3 is not valid JSON"}.items():
        file.write_text(f"[1, 2]\n\n{line}\n")
        with pytest.raises(BadInput, match=words):
            predict(model, file)
