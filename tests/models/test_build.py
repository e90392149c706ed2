"""Models of a user's own."""

import keras
import numpy as np
import pytest

from support import shared_data
from support.training import Trainable, numbers
from tpuline.job.errors import BadInput, TpulineError
from tpuline.models.weights import by_path, load_weights, write_arrays


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return numbers(tmp_path_factory.mktemp("table"))


@pytest.fixture(scope="module")
def penguins(tmp_path_factory):
    source = shared_data("tables/penguins.csv")
    return Trainable(tmp_path_factory.mktemp("penguins"), kind="table", source=source, target="species")


def model_file(*lines):
    return "import keras\nfrom keras import layers\n\ndef build(spec):\n" + "".join(f"    {line}\n" for line in lines)


def sequential(layers="layers.Dense(spec.outputs)", compiled="'adam', 'mse'"):
    return model_file(f"model = keras.Sequential([{layers}])", f"model.compile({compiled})", "return model")


def falls(attempt):
    losses = [loss for _, loss in attempt.curves.train]
    return np.mean(losses[-5:]) < np.mean(losses[:5]) / 2


def test_pretrained_weights_travel_with_the_folder_and_frozen_layers_stay_as_they_were(table, tmp_path):
    pretrained = keras.Sequential([keras.Input((3,)), keras.layers.Dense(8), keras.layers.BatchNormalization()])
    pretrained.save(tmp_path / "base.keras")
    source = model_file(
        "from head import Head",
        "base = keras.models.load_model('base.keras')",
        "base.trainable = False",
        "model = keras.Sequential([base, Head(1)])",
        "model.compile(keras.optimizers.Adam(0.05), 'mse')",
        "return model",
    )
    files = {
        "base.keras": (tmp_path / "base.keras").read_bytes(),
        "head.py": "import keras\n\nclass Head(keras.layers.Dense): pass\n",
    }
    attempt = table.train(table.plan(source, files, steps=60))
    np.testing.assert_equal(attempt.weights[:-2], pretrained.get_weights())
    assert falls(attempt)


@pytest.mark.slow
def test_a_step_of_ones_own_with_a_second_optimizer_built_late_resumes_exactly(table):
    source = """
        import keras
        import tensorflow as tf

        class Two(keras.Model):
            def __init__(self):
                super().__init__()
                self.first, self.last = keras.layers.Dense(4), keras.layers.Dense(1)
                self.second_optimizer = keras.optimizers.Adam(0.05)

            def call(self, x):
                return self.last(self.first(x))

            def train_step(self, data):
                x, y = data
                with tf.GradientTape() as tape:
                    loss = self.compute_loss(y=y, y_pred=self(x + keras.random.normal(x.shape, stddev=0.1)))
                first, last = tape.gradient(loss, [self.first.trainable_weights, self.last.trainable_weights])
                self.optimizer.apply(first, self.first.trainable_weights)
                self.second_optimizer.apply(last, self.last.trainable_weights)
                return {"loss": loss}

        def build(spec):
            model = Two()
            model.compile(keras.optimizers.Adam(0.05), "mse")
            return model
    """
    plan = table.plan(source, steps=30, checkpoint_steps=8)
    resumed = table.train(plan, table.train(plan, preempt_at=10).run)
    assert resumed.progress.first_step == 8
    assert resumed.same_as(table.train(plan))
    assert falls(resumed)


@pytest.mark.real_files
def test_under_bfloat16_the_weights_and_the_loss_stay_in_float32(penguins):
    source = sequential(
        "layers.Dense(16, 'relu'), layers.Dense(spec.outputs, 'softmax')",
        "keras.optimizers.Adam(0.02), 'sparse_categorical_crossentropy'",
    )
    plan = penguins.plan(source, steps=40, precision="bfloat16")
    attempt = penguins.train(plan)
    assert penguins.model(plan).layers[-1].compute_dtype == "bfloat16"
    assert {array.dtype.name for array in attempt.weights} == {"float32"}
    losses = np.array([loss for _, loss in attempt.curves.train], np.float32)
    assert (losses.view(np.uint32) & 0xFFFF).any(), "a bfloat16 has none of these bits"
    assert falls(attempt)
    assert keras.config.dtype_policy().name == "float32"


def test_weights_held_in_bfloat16_can_be_saved_and_loaded(table):
    plan = table.plan(sequential("layers.Dense(1, dtype='bfloat16')", "keras.optimizers.SGD(0.1), 'mse'"), steps=30)
    model = table.model(plan, table.train(plan).weights)
    x, y = table.examples("validation")
    assert np.mean((np.asarray(model(x), np.float32) - y) ** 2) < 0.1


def test_the_jobs_rate_replaces_the_models(table):
    assert table.model(table.plan(sequential(), learning_rate=0.25)).optimizer.learning_rate.numpy() == 0.25


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import keras\n\n1 / 0\n", r"model.py, line 3: ZeroDivisionError"),
        ("def build(spec:\n", r"model.py, line 1: SyntaxError"),
        ("import sys\nsys.exit(3)\n", r"model.py, line 2: SystemExit"),
        ("import absent_package\n", r"model.py, line 1: ModuleNotFoundError.*model.requirements"),
        ("def built(spec): pass\n", r"has no function 'build'. Did you mean 'built'\?"),
        ("build = 3\n", r"has no function 'build'. Add `def build\(spec\):`"),
        ("def build(): pass\n", r"must take the data's description first. Write `def build\(spec\):`"),
        ("def build(spec, units): pass\n", r"missing .* 'units'.*model.options"),
        (model_file("raise RuntimeError('no luck')"), r"model.py, line 5: RuntimeError: no luck"),
        (model_file("keras.Sequential()"), r"returned NoneType. End it with `return model`"),
        (model_file("return keras.Sequential([layers.Dense(1)])"), r"not compiled. Call model.compile"),
        (
            "import numpy\n"
            + sequential("layers.Flatten(), Squash(), layers.Dense(1)")
            + "class Squash(layers.Layer):\n"
            "    def call(self, x): return numpy.tanh(x)\n",
            r"model.py, line 10: NotImplementedError.*Squash.*numpy",
        ),
        (sequential("layers.Dense(4)"), r"output of shape \(4,\), but the data needs \(1,\)"),
        (sequential("keras.Input((9,)), layers.Dense(1)"), r"inputs of shape \(3,\).*spec.input_shape"),
        (sequential("layers.Dense(1, trainable=False)"), r"nothing to train"),
        (sequential(compiled="keras.optimizers.SGD(gradient_accumulation_steps=2), 'mse'"), r"raise train.batch_size"),
    ],
)
def test_a_faulty_model_file_is_refused_with_its_place_and_the_fix(table, source, message):
    with pytest.raises(BadInput, match=message):
        table.model(table.plan(source))


def test_an_unknown_option_is_refused_with_the_nearest(table):
    with pytest.raises(BadInput, match=r"no option 'unit'. Did you mean 'units'"):
        table.model(table.plan({"recipe": "mlp", "options": {"unit": 3}}))


def test_a_rate_cannot_silently_replace_a_schedule(table):
    source = sequential(compiled="keras.optimizers.SGD(keras.optimizers.schedules.CosineDecay(0.1, 10)), 'mse'")
    with pytest.raises(BadInput, match="cannot replace the schedule"):
        table.model(table.plan(source, learning_rate=0.5))


def test_an_error_in_the_training_step_names_the_users_line(table):
    source = sequential("Fussy(1)") + (
        "class Fussy(layers.Dense):\n"
        "    def call(self, x, training=False):\n"
        "        assert not training, 'not now'\n"
        "        return super().call(x)\n"
    )
    with pytest.raises(BadInput, match=r"model.py, line 10: AssertionError.*not now"):
        table.train(table.plan(source, steps=1))


def test_weights_of_another_model_are_refused(table, tmp_path):
    model = table.model(table.plan(sequential()))
    write_arrays(tmp_path / "weights.npz", [(path, np.zeros((4, 1), np.float32)) for path in by_path(model.weights)])
    with pytest.raises(TpulineError, match="do not fit the model"):
        load_weights(model, tmp_path / "weights.npz")
