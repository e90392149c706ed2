"""Named inputs, several targets and weights, from a file to a scored export."""

import copy
import re

import keras
import numpy as np
import pytest

from support import ROOT
from support.serving import Servable, write_csv
from support.tables import table
from support.training import new_process
from tpuline.components.check.step import job_verdict
from tpuline.components.report.page import render_report
from tpuline.job import layout
from tpuline.job.documents.card import read_card
from tpuline.job.documents.record import Record
from tpuline.job.errors import BadInput
from tpuline.job.problem import Refusal
from tpuline.job.schema import Job
from tpuline.models.build import build_model
from tpuline.models.sanity.outputs import check_outputs
from tpuline.models.tasks import task_of
from tpuline.models.tasks.base import Request
from tpuline.serving.promotion.challenger import Challenger
from tpuline.serving.score import score
from tpuline.serving.served import Served
from tpuline.trainer.code import open_code

PRICE, KIND = "Price (€/kg)", "kind of sale"
SMALL = {"recipe": "tabular", "options": {"units": [8], "embedding": 4}}
OWN = """
import keras
from keras import layers

def build(spec):
    inputs = {{name: keras.Input(field.shape, dtype=field.dtype) for name, field in spec.inputs.items()}}
    price, kind = (layers.Dense(target.size)(inputs["truth"]) for target in spec.targets.values())
    PRICE, KIND = spec.targets
    model = keras.Model(inputs, {outputs})
    model.compile("adam", {loss})
    return model
"""
CONSTANT = """
import keras

def build(spec):
    silent = keras.layers.Rescaling(0)
    model = keras.Sequential([keras.Input(spec.input_shape), silent, keras.layers.Dense(spec.outputs)])
    model.compile(keras.optimizers.SGD(0.2), {loss})
    return model
"""
UNNAMED_INPUTS = pytest.mark.filterwarnings("ignore:When providing `inputs` as a dict")
LOGITS = "keras.losses.SparseCategoricalCrossentropy(from_logits=True)"


def checked(data, plan):
    spec = task_of(data.manifest).spec
    return check_outputs(build_model(plan.job, spec, open_code(data.bucket, plan), checked=True), spec)


def constant(data, outputs):
    last = {"kernel_initializer": "zeros", "bias_initializer": keras.initializers.Constant(outputs)}
    return data.export(Servable.model(data, **last))


@pytest.fixture(scope="module")
def sales(tmp_path_factory):
    """Each shop has a level of price, and the kind follows from a number. One shop in six occurs once."""
    random = np.random.default_rng(0)
    shops, size = np.append(random.integers(0, 100, 1980), range(100, 120)), random.normal(size=2000)
    columns = {
        "shop_id": 1000 + shops,
        "truth": size.round(4),
        "weight": random.choice(["light", "heavy"], 2000),
        PRICE: (50 + 10 * random.normal(size=120)[shops] + random.normal(size=2000)).round(2),
        KIND: np.array(["low", "middle", "high"])[np.digitize(size, [-0.5, 0.5])],
        "count": random.integers(1, 4, 2000),
    }
    return table(tmp_path_factory.mktemp("sales"), columns, target=[PRICE, KIND], weight="count", named="joined")


@pytest.fixture(scope="module")
def named_sales(sales):
    """For a model of one's own."""
    named = copy.copy(sales)
    named.manifest = sales.manifest.model_copy(update={"named": True})
    return named


@pytest.fixture(scope="module")
def sales_plan(sales):
    return sales.plan(SMALL, steps=400, batch_size=64, class_weight="balanced", learning_rate=0.02, validate_every=200)


@pytest.fixture(scope="module")
def exported(sales, sales_plan):
    return sales.export(sales.model(sales_plan, sales.train(sales_plan).weights))


def test_each_column_is_an_input_and_unknown_values_are_index_zero(sales, named_sales):
    reader, shops = named_sales.reader(), sales.manifest.column("shop_id").vocabulary
    fields = {name: (field.shape, field.dtype, field.size) for name, field in reader.spec.inputs.items()}
    assert fields == {"shop_id": ((), "int32", 101), "truth": ((1,), "float32", 1), "weight": ((), "int32", 3)}
    x, _, real = next(reader.evaluation("train", 2000))
    given = sales.values("shop_id", "train")
    assert x["shop_id"][real > 0].tolist() == [1 + shops.index(str(shop)) if shop < 1100 else 0 for shop in given]
    assert (x["truth"][real > 0].mean(), x["truth"][real > 0].std()) == pytest.approx((0, 1), abs=1e-5)
    joined = next(sales.reader().evaluation("train", 2000))[0][real > 0]
    assert (joined == np.column_stack([x["shop_id"] - 1, x["truth"], x["weight"] - 1])[real > 0]).all()


def test_targets_of_mixed_types_are_learned_scored_and_shown(sales, exported):
    challenger = Challenger(sales.bucket, "sales", exported, sales.manifest)
    metrics = {name: measure.value for name, measure in challenger.scores.measures.items()}
    assert list(metrics)[:3] == ["loss", f"{PRICE}.rmse", f"{PRICE}.mae"]
    assert metrics[f"{PRICE}.rmse"] < 3.5
    assert metrics[f"{KIND}.accuracy"] > 0.9
    assert (challenger.judge(None, 0).promote, challenger.baseline) == (True, {"loss": 1})
    sales.bucket.save(layout.figure("1"), challenger.scores.figure)
    page = render_report(sales.bucket, Record(run="1", name="sales", plan=""))
    assert f"{PRICE} on the test split" in page
    assert f"{KIND} on the test split" in page


def test_predict_answers_by_target_and_gives_an_unseen_id_the_usual_price(exported, tmp_path):
    file = write_csv(tmp_path / "new.csv", {"shop_id": [7, ""], "truth": [2, 2], "weight": ["light"] * 2})
    card, request = read_card(exported), Request([file], None, 0, 0, 0, 0, tmp_path)
    answer = task_of(card.manifest).predict(lambda: Served(exported), card, request)
    unseen, missing = answer["predictions"]
    assert answer["target"] == [PRICE, KIND]
    assert unseen["prediction"] == missing["prediction"] == {PRICE: pytest.approx(50, abs=5), KIND: "high"}
    assert unseen["probability"] == {KIND: unseen["probabilities"][KIND]["high"]}


def test_the_recipes_keras_file_loads_without_tpuline(exported):
    assert not (exported / "model.weights.h5").exists()
    outputs = keras.saving.load_model(exported / "model.keras").output
    assert {name: each.shape for name, each in outputs.items()} == {PRICE: (None, 1), KIND: (None, 3)}


@pytest.mark.slow
def test_weighted_targets_with_any_names_pass_the_check_for_a_tpu(sales, sales_plan):
    assert job_verdict(sales.bucket, sales_plan, sales.manifest).problems == []


@pytest.mark.slow
@pytest.mark.parametrize(("engine", "accumulate"), [("jax", 2), ("tensorflow", 1)])
def test_two_devices_learn_weighted_targets_on_either_engine(sales, sales_plan, engine, accumulate):
    plan = sales_plan.model_copy(deep=True)
    plan.job.train.engine, plan.job.train.accumulate = engine, accumulate
    with new_process(engine) as process:
        attempt = process.submit(sales.train, plan, replicas=2).result()
    assert score(sales.export(sales.model(plan, attempt.weights)), sales.bucket, sales.manifest).value < 0.2


@UNNAMED_INPUTS
@pytest.mark.parametrize(
    ("outputs", "loss", "message"),
    [
        ("[price, kind]", "'mse'", "must answer with a dict"),
        ("{PRICE: price, KIND: kind}", "{PRICE: 'mse'}", "a loss for each"),
        ("{PRICE: price, KIND: kind}", f"['mse', {LOGITS}]", "a loss for each"),
        ("{PRICE: kind, KIND: kind}", "**spec.objective()", r"for 'Price.*shape \(3,\)"),
        ("{PRICE: price, KIND: kind}", "'mse'", f"for '{KIND}'"),
        ("{PRICE: price, KIND: kind}", "{PRICE: 'mse', KIND: 'sparse_categorical_crossentropy'}", "gives logits"),
    ],
)
def test_a_model_that_mistakes_one_of_its_targets_is_refused(named_sales, outputs, loss, message):
    with pytest.raises((BadInput, Refusal), match=message):
        checked(named_sales, named_sales.plan(OWN.format(outputs=outputs, loss=loss)))


def test_the_manuals_two_towers_take_ids_by_name_and_others_are_warned(tmp_path):
    random = np.random.default_rng(0)
    columns = {name: random.integers(0, 30, 300) for name in ("user_id", "movie_id", "age")} | {"y": random.random(300)}
    named, plain = (table(tmp_path, columns, target="y", named=each) for each in (True, False))
    towers = re.search(r"```python\n(.*?)```", (ROOT / "docs" / "tables.md").read_text(), re.DOTALL)[1]
    assert checked(named, named.plan(towers)) == []
    embedded = CONSTANT.replace("Rescaling(0)", "Embedding(30, 1), keras.layers.Flatten()").replace(
        "silent, ", "*silent, "
    )
    (warning,) = checked(plain, plain.plan(embedded.format(loss="'mse'")))
    assert warning.fix == "Set model.inputs: named."
    # A model that took the ids for numbers can still be set against one that does not.
    model = constant(plain, 0)
    assert score(model, named.bucket, named.manifest).value == score(model, plain.bucket, plain.manifest).value


@pytest.fixture(scope="module")
def fraud(tmp_path_factory):
    """One row in twenty is a fraud, with a larger amount, and counts three times."""
    rare = np.arange(3000) % 20 == 0
    amounts = np.random.default_rng(0).normal(1.2 * rare).round(5)
    columns = {"amount": amounts, "label": np.where(rare, "fraud", "fine"), "w": 10 + 20 * rare}
    folder = tmp_path_factory.mktemp("fraud")
    return [table(folder, columns, target="label", features=["amount"], weight=weight) for weight in (None, "w")]


@pytest.mark.parametrize(
    ("by_row", "class_weight", "times"), [(1, None, 3), (0, "balanced", None), (1, {"fraud": 4}, 12)], ids=str
)
def test_weights_move_what_a_constant_model_learns_and_its_validation_loss(fraud, by_row, class_weight, times):
    data = fraud[by_row]
    plan = data.plan(
        CONSTANT.format(loss=LOGITS), steps=80, batch_size=2048, class_weight=class_weight, validate_every=80
    )
    attempt, (fine, frauds) = data.train(plan), data.manifest.column("label").counts
    times = times or fine / frauds
    chances = np.exp(attempt.weights[-1]) / np.exp(attempt.weights[-1]).sum()
    assert chances[1] == pytest.approx(times * frauds / (fine + times * frauds), abs=0.01)
    rare = np.array(data.values("label", "validation")) == "fraud"
    factors = [3] * by_row + [times / 3**by_row]
    weights = np.prod([np.where(rare, each, 1) * (fine + frauds) / (fine + each * frauds) for each in factors], axis=0)
    assert attempt.curves.validation[-1][1] == pytest.approx(np.mean(weights * -np.log(chances[1 * rare])), rel=1e-4)


def test_a_loss_that_would_lose_the_weights_is_refused(tmp_path):
    data = table(tmp_path, {"x": np.arange(50) / 3, "y": np.arange(50) / 7, "w": [1, 2] * 25}, target="y", weight="w")
    assert checked(data, data.plan(CONSTANT.format(loss="'mse'"))) == []
    with pytest.raises(Refusal, match="one number for the whole batch"):
        checked(data, data.plan(CONSTANT.format(loss="lambda y, p: keras.ops.mean((y - p) ** 2)")))


def test_a_useful_model_of_a_rare_class_passes_with_the_majoritys_accuracy(fraud):
    plain, weighted = fraud
    model = Servable.model(plain)
    model.set_weights([np.array([[0, 0.3]]), np.array([0, -3.0])])
    useful = plain.export(model)
    challenger = Challenger(plain.bucket, "fraud", useful, plain.manifest)
    assert challenger.scores.value == challenger.baseline["accuracy"]
    assert (challenger.metric, challenger.baseline["auc"], challenger.judge(None, 0).promote) == ("auc", 0.5, True)
    by_f1 = Job(name="fraud", data=plain.data, model={"recipe": "mlp"}, gate={"metric": "f1"})
    assert not Challenger(plain.bucket, "fraud", useful, plain.manifest, by_f1).judge(None, 0).promote

    column, rare = plain.manifest.column("amount"), np.array(weighted.values("label", "test")) == "fraud"
    logits = 0.3 * (np.array(weighted.values("amount", "test")) - column.mean) / column.std - 3
    metrics = {name: each.value for name, each in score(useful, weighted.bucket, weighted.manifest).measures.items()}
    assert metrics == pytest.approx(
        {
            "accuracy": np.average(~rare, weights=1 + 2 * rare),
            "auc": np.greater.outer(logits[rare], logits[~rare]).mean(),
            "f1": 0,
            "log_loss": np.average(np.logaddexp(0, np.where(rare, -logits, logits)), weights=1 + 2 * rare),
        },
        rel=1e-5,
    )


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"train": {"class_weight": {"hihg": 2}}}, "no class 'hihg'.*high"),
        ({"gate": {"metric": "auc"}}, "not scored by 'auc'"),
    ],
)
def test_a_class_or_a_metric_that_the_data_lacks_is_named(sales, keys, message):
    with pytest.raises(BadInput, match=message):
        task_of(sales.manifest).check(Job(name="sales", data=sales.data, model=SMALL, **keys))
