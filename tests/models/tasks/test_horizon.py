"""Forecasts of several series and steps: from files, through the reader and an export, to scores and dated rows."""

import json
import zipfile

import keras
import numpy as np
import pytest

from support.command import printed
from support.series import DAYS, START, Panel, sales, saved
from support.training import new_process
from tpuline.components.report.page import render_report
from tpuline.job import layout
from tpuline.job.documents.record import Record
from tpuline.job.errors import BadInput
from tpuline.job.schema import Job
from tpuline.models.tasks.scores import NotComparable
from tpuline.serving.promotion.twins import count_twins, same_examples
from tpuline.serving.score import score
from tpuline.serving.served import Served

SMALL = {"recipe": "forecaster", "options": {"units": 16, "blocks": 1}}
RNN = {"recipe": "simple_rnn", "options": {"learning_rate": 0.01, "weight_decay": 0}}
OWN = """
    import keras

    def build(spec):
        layers = [keras.layers.Flatten(), keras.layers.Dense(spec.outputs), keras.layers.Reshape((spec.horizon, -1))]
        model = keras.Sequential([keras.Input(spec.input_shape), *layers])
        model.compile(keras.optimizers.Adam(0.01), "mse", metrics=["mae"])
        return model
"""

pytestmark = pytest.mark.filterwarnings("ignore:When providing `inputs` as a dict")


def changed(rows, first, **cells):
    return [row | cells if row["date"] >= START + first else row for row in rows]


def predict(*arguments):
    return json.loads(printed("predict", *arguments, "--json"))["predictions"]


def column(answers, key="prediction"):
    return [answer[key] for answer in answers]


def randomised(model):
    """So that every input matters."""
    random = np.random.default_rng(0)
    model.set_weights([random.normal(0, 0.15, each.shape) for each in model.get_weights()])
    return model


def flat(arrays):
    return np.hstack([np.reshape(each, (len(each), -1)) for each in keras.tree.flatten(arrays)])


@pytest.fixture(scope="module")
def shops(tmp_path_factory):
    return Panel(tmp_path_factory.mktemp("shops"), sales(), named=True)


@pytest.fixture(scope="module")
def export(shops):
    return shops.export(randomised(shops.built(SMALL)))


def test_a_window_holds_one_series_and_every_step_in_its_place(tmp_path):
    rows = [
        row | {"sales": 1000 * int(row["shop"]) + (row["date"] - START).astype(int) + 0 * row["sales"]}
        for row in sales()
    ]
    reader = Panel(tmp_path, rows).reader()
    for split, origins in ("train", range(1, 97)), ("test", range(110, 117)):
        ((windows, _),) = reader.raw(split, 1000)
        steps = np.hstack([windows["sales"], windows[" future"][..., 0]])
        present = {row["sales"] for row in rows}
        wanted = [1000 * shop + day for shop in range(3) for day in origins if 1000 * shop + day - 1 in present]
        wanted = np.array(wanted)[:, None] + np.arange(-14, 4)
        np.testing.assert_array_equal(steps, np.where(np.isin(wanted, [*present]), wanted, np.nan))
        assert reader.examples(split) == len(steps)


def test_a_changed_future_changes_no_statistic_no_input_and_no_forecast(shops, export, tmp_path):
    other = Panel(tmp_path, changed(sales(), 110, sales=-1e9, rain=7e5, town="new"), named=True)
    for ours, theirs in zip(shops.manifest.columns, other.manifest.columns, strict=True):
        assert ours.model_dump(exclude={"recent", "missing"}) == theirs.model_dump(exclude={"recent", "missing"})
    assert (shops.manifest.panel.facts, shops.manifest.features) == (["town"], other.manifest.features)
    assert other.manifest.panel.facts == ["town"]
    readers = shops.reader(), other.reader()
    for split in "train", "validation":
        np.testing.assert_array_equal(*(flat(next(reader.evaluation(split, 512))) for reader in readers))
    # Each series' first test window begins on day 110.
    ours, theirs = (flat(next(reader.evaluation("test", 20))[0]) for reader in readers)
    assert np.flatnonzero((ours == theirs).all(axis=1)).tolist() == [0, 7, 14]

    def forecast(**future):
        return predict(export, saved(tmp_path / "asked.csv", changed(sales(), 100, sales="", **future)))

    assert forecast() == forecast(rain=7e5, town="new") != forecast(offer=1)


def test_predict_gives_dated_rows_that_agree_with_the_windows_that_are_scored(shops, export, tmp_path):
    rows = changed(sales(2), 110, sales="")
    answers = predict(export, saved(tmp_path / "asked.csv", rows[::-1]), "--keep", "date")
    answers.sort(key=lambda answer: answer["series"])
    assert [(each["series"], each["step"], each["time"]) for each in answers] == [
        (f"{shop:02}", step + 1, str(START + 110 + step)) for shop in range(2) for step in range(4)
    ]
    assert all(list(each["quantiles"]) == ["0.1", "0.5", "0.9"] for each in answers)
    assert column(answers, "date") == column(answers, "time")
    scored = Served(export)(next(shops.reader().raw("test", 20))[0])["prediction"]
    assert column(answers) == pytest.approx(scored[[0, 7]].ravel(), rel=1e-4)


def test_the_export_answers_without_an_error_from_the_graph_optimiser(shops, export, capfd):
    Served(export)(next(shops.reader().raw("test", 20))[0])
    assert "remapper failed" not in capfd.readouterr().err


def test_a_new_series_is_forecast_in_its_own_scale_with_quantiles_in_order(export, tmp_path):
    short = changed(sales(1, 9), 5, sales="")
    large = [row | {"shop": "new", "sales": row["sales"] and 1e6 * row["sales"]} for row in short]
    answers = predict(export, saved(tmp_path / "asked.csv", short + large))
    bands = np.array([[*each.values()] for each in column(answers, "quantiles")])
    np.testing.assert_allclose(bands[4:], 1e6 * bands[:4], rtol=1e-4)
    assert (np.diff(bands) >= 0).all()
    assert bands[:, 1].tolist() == column(answers)
    assert bands[:, 2].all()


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (changed(sales(1, 22), 20, sales=""), "'offer' of series '00', for 2 steps from 2024-01-23 to 2024-01-24"),
        (changed(changed(sales(1, 24), 20, sales=""), 23, offer=""), "'offer' of series '00', for 2024-01-24"),
        (sales(1, 20) * 2, "series '00' has two rows for 2024-01-01"),
        (changed(sales(1, 4), 0, sales=""), "series '00' has no value of 'sales'"),
        (changed(sales(1, 20), 18, shop=""), "'shop' is missing in 2 rows"),
    ],
)
def test_predict_says_what_its_file_lacks(export, tmp_path, rows, message):
    with pytest.raises(BadInput, match=message):
        predict(export, saved(tmp_path / "asked.csv", rows))


def test_scores_pool_every_series_and_step_beside_the_last_season(tmp_path):
    rows = [row | {"offer": 0, "sales": row["sales"] / (1 + row["offer"])} for row in sales()]
    panel = Panel(tmp_path, rows)
    # It answers each window's mean.
    scores = score(panel.export(panel.model(kernel_initializer="zeros")), panel.bucket, panel.manifest)
    values = np.full((3, DAYS), np.nan)
    for row in rows:
        values[int(row["shop"]), (row["date"] - START).astype(int)] = row["sales"]
    usual = np.nanmean(abs(values[:, 7:110] - values[:, :103]), axis=1)
    windows = [(shop, day) for shop in range(3) for day in range(110, 117) if (shop, day) != (2, 114)]
    truth, season = (np.array([values[shop, day - back :][:4] for shop, day in windows]) for back in (0, 7))
    errors = abs(truth - [[np.nanmean(values[shop, day - 14 : day])] for shop, day in windows])
    wanted = {"rmse": np.nanmean(errors**2) ** 0.5, "mae": np.nanmean(errors)}
    wanted["mase"] = np.nanmean(errors / [[usual[shop]] for shop, _ in windows])
    assert {name: each.value for name, each in scores.measures.items()} == pytest.approx(wanted, rel=1e-5)
    assert scores.losses.mean() == pytest.approx(scores.value**2)
    assert scores.baseline_name == "the last season"
    assert scores.baseline == pytest.approx(np.nanmean((truth - season) ** 2) ** 0.5, rel=1e-5)
    assert scores.figure.horizon.errors["model"] == pytest.approx(np.nanmean(errors, axis=0), rel=1e-5)


def test_several_targets_on_month_ends_are_answered_by_name(tmp_path):
    ends = (np.datetime64("2019-02") + np.arange(63)).astype("datetime64[D]") - 1
    rows = [{"month": end, "rising": 10.0 * place, "flat": 1e9 + 7} for place, end in enumerate(ends[:60])]
    panel = Panel(tmp_path, rows, series=None, known=None, target=["rising", "flat"], horizon=3, window=5)
    export = panel.export(panel.model(kernel_initializer="zeros"))
    answers = predict(export, panel.file)
    assert column(answers, "time") == ["2024-01-31", "2024-02-29", "2024-03-31"]
    assert column(answers) == [{"rising": 570, "flat": 1e9 + 7}] * 3
    scores = score(export, panel.bucket, panel.manifest)
    assert (scores.measures["rising.mae"].value, scores.measures["rising.mae"].baseline) == (40, 20)
    assert (scores.measures["flat.rmse"].value, scores.baseline_name) == (0, "the last known value")


def test_a_model_is_scored_on_newer_data_where_it_has_learned_nothing(shops, export, tmp_path):
    newer = Panel(tmp_path, sales(days=DAYS + 5), split={"validation": 10, "test": 18}, window=3, known=None)
    assert len(score(export, newer.bucket, newer.manifest).losses) == newer.reader().examples("test")
    older = Panel(tmp_path, sales())
    twins = count_twins(newer.bucket, newer.manifest, older.manifest)
    # Its test windows begin on day 107, and the older validation split ends with day 109.
    assert twins["validation"][:15].tolist() == [1, 1, 1] + [0] * 12
    assert not same_examples(newer.bucket, newer.manifest, older.manifest)
    longer = Panel(tmp_path, sales(), horizon=5)
    assert same_examples(newer.bucket, longer.manifest, older.manifest)
    with pytest.raises(NotComparable):
        score(export, longer.bucket, longer.manifest)


def test_the_report_shows_error_by_step_and_bands(shops, export):
    scores = score(export, shops.bucket, shops.manifest)
    assert 0 < scores.measures["coverage"].value < 1
    shops.bucket.save(layout.figure("run"), scores.figure)
    page = render_report(shops.bucket, Record(run="run", name="shops", plan=""))
    assert (page.count("<polygon"), page.count("Step 1 is 2024-04-26"), page.count("<h2>Error by step")) == (3, 3, 1)


def test_the_keras_model_beside_the_export_loads_with_no_code_of_ours(shops, export):
    x = next(shops.reader().evaluation("test", 8))[0]
    assert b"tpuline" not in zipfile.ZipFile(export / "model.keras").read("config.json")
    loaded = keras.models.load_model(export / "model.keras")
    np.testing.assert_allclose(loaded(x), randomised(shops.built(SMALL))(x), rtol=1e-5)


def test_the_forecaster_alone_makes_a_job_one_of_a_horizon():
    def data(recipe, **keys):
        job = {"name": "n", "data": {"kind": "timeseries", "source": "s"} | keys, "model": {"recipe": recipe}}
        stored = Job.model_validate(Job.model_validate(job).as_set("data"))
        return stored.data.horizon, stored.data.window

    assert [data("simple_rnn"), data("forecaster"), data("forecaster", window=8)] == [(None, 8), (1, None), (1, 8)]


def test_an_own_model_with_too_few_outputs_is_refused(tmp_path):
    with pytest.raises(BadInput, match=r"shape \(1,\), but a horizon of 4 needs \(4,\)"):
        Panel(tmp_path, sales()).built(OWN.replace("spec.outputs), keras.layers.Reshape((spec.horizon, -1))", "1)"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("engine", "model", "share"),
    [("jax", SMALL, 0.5), ("jax", OWN, 0.9), ("tensorflow", SMALL, 0.5), ("tensorflow", RNN, 0.9)],
    ids=["jax-forecaster", "jax-own", "tensorflow-forecaster", "tensorflow-simple_rnn"],
)
def test_models_learn_the_week_and_the_offers_across_gaps(tmp_path, engine, model, share):
    rows = [row | {"visits": 3 * row["sales"]} for row in sales(12)]
    panel = Panel(tmp_path, rows, target=["sales", "visits"], named=model is SMALL)
    plan = panel.plan(model, steps=600, batch_size=64, engine=engine)
    if engine == "jax":
        with new_process(engine) as process:
            attempt = process.submit(panel.train, plan, replicas=2).result()
    else:
        attempt = panel.train(plan)
    scores = score(panel.export(panel.built(model, attempt.weights)), panel.bucket, panel.manifest)
    assert scores.measures["sales.mase"].value < share * scores.measures["sales.mase"].baseline
