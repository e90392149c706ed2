"""Jobs with a model of their own, through all three stages."""

import math
import textwrap

import pytest

from tpuline.cloud.storage.folder import FolderBucket
from tpuline.components.check.child import Child
from tpuline.components.check.step import ON_THE_CPU, REHEARSE
from tpuline.data.dataset import convert
from tpuline.job.errors import BadInput
from tpuline.pipelines.plan import make_plan

SERIES = "{kind: timeseries, source: rows.csv, target: level, features: [level], window: 10}"
OPENING = """\
import os
import keras
import tensorflow as tf
from keras import layers

def chain(spec, *parts, loss="mse", **options):
    model = keras.Sequential([keras.Input(spec.input_shape, **options), *parts, layers.Flatten(), layers.Dense(1)])
    model.compile("sgd", loss)
    return model

"""


@pytest.fixture(scope="module")
def child(tmp_path_factory):
    """One process for all the jobs, so that TensorFlow loads once."""
    folders = {name: str(tmp_path_factory.mktemp(name)) for name in ("TMPDIR", "XDG_CACHE_HOME")}
    with Child.spawn(REHEARSE, ON_THE_CPU | folders) as child:
        yield child


@pytest.fixture
def rehearse(child, tmp_path, home):
    def run(source, *overrides, data=SERIES):
        folder = tmp_path / "job"
        folder.mkdir()
        rows = "".join(f"row-{index},{math.sin(index):.3f},{math.cos(index):.3f}\n" for index in range(200))
        (folder / "rows.csv").write_text(f"id,level,slope\n{rows}")
        (folder / "model.py").write_text(OPENING + textwrap.dedent(source).lstrip())
        (folder / "job.yaml").write_text(
            f"name: own\ndata: {data}\nmodel: {{build: 'model.py:build'}}\ntpu: {{type: v5litepod-4}}"
        )
        draft, bucket = make_plan(folder / "job.yaml", overrides), FolderBucket(home)
        draft.store(bucket)
        child.ask(bucket, draft.plan, convert(draft.plan.job.data, bucket), False)
        return child.answer()

    return run


def line(number):
    """The place of a line of the test's own source."""
    return f"model.py, line {OPENING.count(chr(10)) + number}"


def refusal(verdict):
    assert not verdict.ok
    (problem,) = verdict.problems
    return problem


@pytest.mark.slow
def test_an_open_time_axis_is_compiled_at_the_window_of_the_records(rehearse):
    verdict = rehearse("""
        def build(spec):
            model = keras.Sequential([keras.Input((None, 1)), layers.LSTM(4), layers.Dense(1)])
            model.compile("adam", "mse")
            return model
    """)
    assert verdict.ok
    assert verdict.work.products >= 10 * 5


def test_a_window_cut_by_a_value_is_refused_with_the_layer_and_a_fixed_window_advised(rehearse):
    problem = refusal(
        rehearse("""
        def build(spec):
            cut = layers.Lambda(lambda x: x[:, : tf.cast(x[0, 0, 0], tf.int32)], output_shape=spec.input_shape)
            return chain(spec, cut, layers.LSTM(4, unroll=True, name="memory"))
    """)
    )
    assert "'memory' (LSTM)" in problem.where
    assert "fixed window" in problem.fix


def test_a_model_that_begins_with_text_vectorization_is_refused_for_its_strings(rehearse):
    problem = refusal(
        rehearse("""
        def build(spec):
            words = layers.TextVectorization(vocabulary=["a"], output_sequence_length=3)
            model = keras.Sequential([keras.Input((1,), dtype="string", name="review"), words, layers.Embedding(3, 1)])
            model.compile("sgd", "mse")
            return model
    """)
    )
    assert problem.where == "input 'review'"
    assert "strings" in problem.why


def test_a_column_of_identifiers_never_reaches_the_model_and_a_trivial_pass_says_what_it_leaves_unproven(rehearse):
    verdict = rehearse(
        """
        def build(spec):
            assert (spec.input_shape, spec.input_dtype) == ((1,), "float32")
            return chain(spec)
        """,
        data="{kind: table, source: rows.csv, target: level}",
    )
    assert verdict.ok
    assert "Nothing ran on a TPU" in str(verdict)
    assert ("newer than the node's" if verdict.compiler else "is an estimate") in str(verdict)


def test_a_callback_is_refused_with_its_layer_file_and_line(rehearse):
    problem = refusal(
        rehearse("""
        class Tidy(keras.Layer):
            def call(self, x):
                return tf.ensure_shape(tf.py_function(abs, [x], tf.float32), x.shape)

        def build(spec):
            return chain(spec, Tidy(name="tidy"))
    """)
    )
    assert problem.where == f"layer 'tidy' (Tidy), {line(3)}"
    assert "Python" in problem.why


def test_a_callback_that_only_validation_reaches_is_refused(rehearse):
    problem = refusal(
        rehearse("""
        class Tidy(keras.Layer):
            def call(self, x, training=False):
                return x if training else tf.ensure_shape(tf.py_function(abs, [x], tf.float32), x.shape)

        def build(spec):
            return chain(spec, Tidy(name="tidy"))
    """)
    )
    assert (problem.where, "Python" in problem.why) == (f"layer 'tidy' (Tidy), {line(3)}", True)


def test_a_python_branch_on_a_tensor_is_a_refusal_and_not_a_fault_of_the_file(rehearse):
    problem = refusal(
        rehearse("""
        class Gate(keras.Layer):
            def call(self, x):
                return x if tf.reduce_sum(x) > 0 else -x

        def build(spec):
            return chain(spec, Gate(name="gate"))
    """)
    )
    assert problem.where == f"layer 'gate' (Gate), {line(3)}"
    assert "keras.ops.cond" in problem.fix


def test_rotation_is_seen_although_it_runs_only_in_training(rehearse):
    problem = refusal(
        rehearse("""
        def build(spec):
            return chain(spec, layers.Reshape((5, 2, 1)), layers.RandomRotation(0.1, name="turn"))
    """)
    )
    assert "'turn' (RandomRotation)" in problem.where
    assert "train.augment" in problem.fix


def test_a_flip_and_float64_pass_with_a_warning_that_names_the_layer(rehearse):
    verdict = rehearse("""
        def build(spec):
            precise = layers.Dense(2, dtype="float64", name="precise")
            return chain(spec, layers.Reshape((5, 2, 1)), layers.RandomFlip(), precise)
    """)
    assert verdict.ok
    assert [warning.where for warning in verdict.warnings if "float64" in warning.why] == ["layer 'precise' (Dense)"]


def test_an_abort_becomes_a_report(rehearse):
    verdict = rehearse("""
        def build(spec):
            os.abort()
    """)
    assert verdict.crashed
    assert refusal(verdict).where == line(2)
    assert "Aborted" in refusal(verdict).why


def test_what_is_made_at_import_and_an_unbuilt_subclass_are_placed_in_the_strategys_scope(rehearse):
    assert rehearse("""
        class Lazy(keras.Model):
            def __init__(self):
                super().__init__()
                self.dense = layers.Dense(1)

            def call(self, x):
                return self.dense(x[:, -1])

        model, optimizer, metric = Lazy(), keras.optimizers.Adam(), keras.metrics.MeanAbsoluteError()

        def build(spec):
            model.compile(optimizer, "mse", metrics=[metric])
            return model
    """).ok


def test_a_variable_made_in_the_step_is_refused(rehearse):
    problem = refusal(
        rehearse("""
        class Late(keras.Layer):
            def call(self, x, training=False):
                return x * tf.Variable(1.0) if training else x

        def build(spec):
            return chain(spec, Late(name="late"))
    """)
    )
    assert problem.where == f"layer 'late' (Late), {line(3)}"
    assert "build()" in problem.fix


def test_what_only_a_strategy_forbids_is_refused(rehearse):
    problem = refusal(
        rehearse("""
        class Pooled(keras.Layer):
            def call(self, x, training=False):
                return tf.distribute.get_strategy().reduce("MEAN", x, axis=None) if training else x

        def build(spec):
            return chain(spec, Pooled(name="pooled"))
    """)
    )
    assert problem.where == f"layer 'pooled' (Pooled), {line(3)}"
    assert "TPUStrategy" in problem.why


def test_bfloat16_is_rehearsed_with_warnings_for_the_last_layer_and_for_a_loss_that_is_nan(rehearse):
    verdict = rehearse(
        """
        def build(spec):
            return chain(spec, loss=lambda y, predicted: keras.ops.log(-1 - (y - predicted) ** 2))
        """,
        "train.precision=bfloat16",
    )
    assert verdict.ok
    assert any("bfloat16" in warning.why and "Dense" in warning.where for warning in verdict.warnings)
    assert any("NaN" in warning.why and warning.where == "the loss" for warning in verdict.warnings)


def test_a_file_that_does_not_travel_with_the_job_is_bad_input(rehearse, tmp_path):
    (tmp_path / "weights.txt").write_text("1")
    with pytest.raises(BadInput, match=f"{line(2)}: FileNotFoundError"):
        rehearse("""
            def build(spec):
                open("../weights.txt")
        """)


def test_a_plain_fault_that_speaks_of_strings_is_bad_input_and_no_refusal(rehearse):
    with pytest.raises(BadInput, match=f"{line(2)}: ValueError"):
        rehearse("""
            def build(spec):
                float("eight")
        """)


def test_a_model_that_would_train_but_not_export_is_refused(rehearse):
    problem = refusal(
        rehearse("""
        class Rigid(keras.Layer):
            def call(self, x):
                return tf.reshape(x, [x.shape[0], -1])

            def compute_output_shape(self, shape):
                return shape[0], 10

        def build(spec):
            return chain(spec, Rigid(name="rigid"))
    """)
    )
    assert problem.where == f"layer 'rigid' (Rigid), {line(3)}"
    assert "any batch size" in problem.fix


def test_weights_beyond_any_memory_are_refused_before_they_are_made(rehearse):
    problem = refusal(
        rehearse("""
        def build(spec):
            return chain(spec, layers.Dense(2**20), layers.Dense(2**20, name="vast"))
    """)
    )
    assert "vast/kernel" in problem.where
    assert "4,096.0" in problem.why


def test_weights_beyond_this_type_are_counted_to_the_last_and_a_type_that_holds_them_is_named(rehearse):
    verdict = rehearse("def build(spec):\n    return chain(spec, *(layers.Dense(2**14) for _ in range(21)))")
    assert "train.shard: auto" in refusal(verdict).fix
    assert verdict.state_bytes == pytest.approx(20 * 2**30, rel=0.001)
    assert verdict.fits_on == ["v4-8", "v5p-8"]


TWO_GIB = "def build(spec):\n    return chain(spec, layers.Flatten(), layers.Dense(2**15), layers.Dense(2**14))"


def test_large_weights_are_checked_without_filling_this_machine(rehearse):
    verdict = rehearse(TWO_GIB, "train.batch_size=8")
    assert verdict.ok
    assert verdict.hbm_bytes > verdict.work.state_bytes > 2**31
    assert any("Export was not tried" in sentence for sentence in verdict.unproven)


@pytest.mark.parametrize(
    ("layer", "where", "words"),
    [
        ('layers.LSTM(2, stateful=True, name="memory")', "layer 'memory' (LSTM)", "Remove stateful=True"),
        ('layers.Flatten(), layers.Dense(1, "softmax")', "(Dense)", "always 1"),
    ],
)
def test_a_model_that_would_train_and_then_mislead_is_refused(rehearse, layer, where, words):
    problem = refusal(
        rehearse(f"""
        def build(spec):
            parts = [keras.Input(spec.input_shape, batch_size=3 if "stateful" in {layer!r} else None), {layer}]
            model = keras.Sequential(parts)
            model.compile("sgd", "mse")
            return model
    """)
    )
    assert where in problem.where
    assert words in str(problem)


def test_a_model_that_would_export_but_not_score_a_last_batch_of_one_is_refused(rehearse):
    problem = refusal(
        rehearse("""
        class Pairs(keras.Layer):
            def call(self, x):
                return tf.reshape(tf.nn.softsign(tf.reshape(x, [-1, 20])) @ tf.eye(20), [-1, 10])

        def build(spec):
            return chain(spec, Pairs())
    """)
    )
    assert "could not be scored" in problem.why


@pytest.mark.slow
def test_on_gpus_what_only_a_tpu_refuses_is_a_warning(rehearse):
    source = """
        class Halve(layers.Layer):
            def call(self, x):
                return tf.while_loop(lambda x: tf.reduce_max(x) > 1, lambda x: [tf.where(x > 1, x / 2, x)], [x])[0]

        def build(spec):
            turn = [layers.Reshape((*spec.input_shape, 1)), layers.RandomRotation(0.1, name="turn")]
            return chain(spec, *turn, layers.Dense(2), Halve())
    """
    verdict = rehearse(source, "machine.type=g2-standard-24", "budget.hourly_usd=2")
    assert (verdict.ok, verdict.problems, verdict.compiler) == (True, [], None)
    assert any("'turn'" in warning.where for warning in verdict.warnings)


def test_a_machine_refuses_weights_that_its_memory_cannot_hold(rehearse):
    source = "def build(spec):\n    return chain(spec, layers.Dense(50_000), layers.Dense(200_000))"
    [problem] = rehearse(source, "machine.type=n2-standard-4", "budget.hourly_usd=1").problems
    assert "n2-standard-4 has 16.00 GiB" in problem.why
