import itertools
import re
import shlex
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import tpuline
from support import zoo
from support.oracle import Oracle
from support.recorded import long_rnn, narrow, odd_sizes
from support.tpu_vm import bare_variables, tpu_vm_python
from tpuline.cloud.catalog.accelerators import accelerator

TYPES = ("v2-8", "v3-8", "v4-8", "v5litepod-1", "v5p-8", "v6e-1")
TYPE_OF = dict(zip(zoo.MODELS, itertools.cycle(TYPES)))
ROWS = 2

LESSONS = {
    "lstm_of_any_length": ("'memory' (LSTM)", "no fixed length", "make_static"),
    "unrolled_lstm_cut_by_a_value": ("'memory' (LSTM)", "no fixed length", "fixed window"),
    "loop_with_no_bound": ("zoo.py, line", "no bound", "maximum_iterations"),
    "branch_in_python": ("zoo.py, line", "Python asks", "keras.ops.cond"),
    "numpy_on_a_tensor": ("zoo.py, line", "Python asks", "no NumPy"),
    "shape_from_a_value": ("zoo.py, line", "depends on the data", "mask"),
    "string_input": ("input 'features'", "strings", "input pipeline"),
    "strings_inside": ("zoo.py, line", "strings", "numbers"),
    "lookup_table": ("'lookup' (IntegerLookup)", "LookupTableFindV2", "before the model"),
    "callback_in_a_layer": ("'custom' (Apply)", "calls back", "keras.ops"),
    "callback_in_the_loss": ("the loss", "calls back", "keras.ops"),
    "callback_in_a_metric": ("zoo.py, line", "calls back", "keras.ops"),
    "printing": ("zoo.py, line", "PrintV2", "Remove tf.print"),
    "determinant": ("zoo.py, line", "MatrixDeterminant", "other ops"),
    "sparse_product": ("zoo.py, line", "SparseTensorDenseMatMul", "other ops"),
    "random_rotation": ("'turn' (RandomRotation)", "ImageProjectiveTransformV3", "train.augment"),
    "complex128_values": ("'custom' (Apply)", "complex128", "complex64"),
    "vast_activations": ("", "GiB of memory on each core", "smaller"),
}
"""What a refusal must teach, if there is one: words of its place, its cause and its fix."""


@pytest.fixture(scope="module")
def oracle():
    oracle = Oracle(tpu_vm_python(), bare_variables())
    yield oracle
    oracle.close()


@pytest.fixture
def no_compiler(monkeypatch):
    monkeypatch.setitem(sys.modules, "libtpu", None)


def batch_for(model, rows):
    def spec(tensor, sparse=False):
        shape = (rows, *tensor.shape[1:])
        return tf.TensorSpec(shape[:-1], "int32") if sparse else tf.TensorSpec(shape, tensor.dtype)

    x = keras.tree.map_structure(spec, model.inputs[0] if len(model.inputs) == 1 else model.input)
    losses = keras.tree.flatten(model.loss)
    y = [spec(output, "sparse" in str(loss).lower()) for output, loss in zip(model.outputs, losses, strict=True)]
    return x, y[0] if len(y) == 1 else y


def warned(verdict, word):
    return [warning.where for warning in verdict.warnings if word in warning.why]


def assert_teaches(verdict, name):
    (problem,) = verdict.problems
    for words, text in zip(LESSONS[name], (problem.where, problem.why, problem.fix), strict=True):
        assert words in text


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name == "resnet50")) for name in zoo.MODELS]
)
def test_without_the_compiler_all_that_cannot_be_lowered_is_refused_with_its_place_and_fix(name, no_compiler):
    tpu = accelerator(TYPE_OF[name])

    verdict = tpuline.check(zoo.MODELS[name](), tpu=tpu.name, batch_size=ROWS * tpu.replicas)

    assert verdict.ok == (name not in LESSONS), verdict
    if verdict.ok:
        assert verdict.state_bytes < verdict.hbm_bytes < verdict.hbm_limit
        assert bool(warned(verdict, "fail on v6e")) == (tpu.generation == "v6e")
    else:
        assert_teaches(verdict, name)


@pytest.mark.libtpu
@pytest.mark.parametrize("name", zoo.MODELS)
def test_the_verdict_is_that_of_the_kernel_registry_and_the_compiler(name, oracle):
    model, tpu = zoo.MODELS[name](), accelerator(TYPE_OF[name])

    verdict = tpuline.check(model, tpu=tpu.name, batch_size=ROWS * tpu.replicas)

    objection = oracle.objection(model, *batch_for(model, ROWS), tpu.generation)
    assert verdict.ok == (objection is None), (objection, verdict)
    if verdict.ok:
        assert verdict.compiler
        assert 0 < verdict.hbm_bytes < verdict.hbm_limit
        assert verdict.hbm_limit == pytest.approx(tpu.hbm_bytes, rel=0.07)
    else:
        assert_teaches(verdict, name)


def test_an_op_with_a_kernel_for_the_tpu_alone_passes():
    assert tpuline.check(zoo.chain((4, 4, 1), layers.Dense(2), layers.Resizing(8, 8, interpolation="nearest"))).ok


@pytest.mark.libtpu
def test_the_tpu_build_has_that_kernel(oracle):
    assert "ResizeNearestNeighborGrad" in oracle.kernels


@pytest.mark.libtpu
def test_the_largest_batch_compiles_and_the_next_that_the_replicas_divide_does_not(oracle):
    model = zoo.chain((2**16, 128), layers.Dense(128, "relu", name="wide"), layers.Dense(128))

    refused = tpuline.check(model, tpu="v5litepod-4", batch_size=4096)

    assert not refused.ok
    assert refused.hbm_bytes > refused.hbm_limit
    assert f"batch size to {refused.largest_batch} or less" in refused.problems[0].fix
    rows, rest = divmod(refused.largest_batch, 4)
    assert rest == 0
    assert oracle.objection(model, *batch_for(model, rows), "v5e") is None
    assert oracle.objection(model, *batch_for(model, rows + 1), "v5e") == "compiler"
    fitting = tpuline.check(model, tpu="v5litepod-4", batch_size=refused.largest_batch - 8, largest_batch=True)
    assert fitting.largest_batch == refused.largest_batch
    assert 0.95 < fitting.hbm_bytes / fitting.hbm_limit < 1


@pytest.mark.libtpu
def test_a_step_that_fits_only_at_its_peak_passes_with_a_warning():
    largest = tpuline.check(long_rnn(), batch_size=2**22, largest_batch=True).largest_batch
    verdict = tpuline.check(long_rnn(), batch_size=largest)
    assert verdict.ok
    assert verdict.hbm_bytes < verdict.hbm_limit
    assert warned(verdict, "unable to load") == ["the training step"]


@pytest.mark.libtpu
def test_memory_counts_padding_and_a_wasteful_tensor_is_named():
    verdict = tpuline.check(odd_sizes(), batch_size=129)

    largest = verdict.tensors[0]
    assert largest.bytes == 4 * 129**3
    assert largest.padded_bytes > 1.5 * largest.bytes
    assert verdict.hbm_bytes >= 2 * largest.padded_bytes
    assert warned(verdict, "Padding") == [largest.where]


@pytest.mark.libtpu
def test_a_narrow_last_axis_is_judged_by_the_layout_that_the_compiler_chooses():
    verdict = tpuline.check(narrow(), batch_size=256)

    largest = verdict.tensors[0]
    assert verdict.ok
    assert largest.bytes == 4 * 256 * 512 * 128 * 2
    # Tiling the last axis would take 64 times as much.
    assert largest.padded_bytes < verdict.hbm_bytes < 8 * largest.bytes


@pytest.mark.parametrize(
    ("name", "word", "where"),
    [
        ("float64_weights", "float64", "layer 'precise' (Dense)"),
        ("bfloat16_to_the_end", "bfloat16", "layer 'logits' (Dense)"),
        ("lstm_cut_by_a_value", "depends on the data", "layer 'cut' (Cut)"),
        ("one_dense_layer", "too small", "the model"),
    ],
)
def test_a_warning_names_its_place(name, word, where):
    assert warned(tpuline.check(zoo.MODELS[name](), batch_size=2), word) == [where]


def test_a_model_that_suits_a_tpu_gets_no_warning_and_its_products_are_counted():
    verdict = tpuline.check(zoo.chain((1024,), layers.Dense(1024)), batch_size=256)
    assert [warning for warning in verdict.warnings if "libtpu" not in warning.why] == []
    assert verdict.work.flops == 2 * (2 * 256 * 1024 * 1024)


def test_a_loops_body_counts_as_often_as_it_runs():
    def flops(window):
        return tpuline.check(zoo.chain((window, 4), layers.SimpleRNN(16)), batch_size=2).work.flops

    forward = 2 * 2 * (4 + 16) * 16
    assert flops(50) - flops(10) == 40 * 3 * forward


def test_without_the_compiler_the_verdict_says_what_is_not_proved_and_how_to_install_it(no_compiler):
    verdict = tpuline.check(zoo.MODELS["simple_rnn"]())

    assert (verdict.ok, verdict.compiler, verdict.estimated) == (True, None, True)
    assert "an estimated" in verdict.summary
    assert "libtpu is not installed" in str(verdict)
    [warning] = [warning for warning in verdict.warnings if "not proved to compile for v5litepod-1" in warning.why]
    assert f"{shlex.quote(sys.executable)} -m pip install 'tpuline[compiler]'" in warning.fix


def test_make_static_turns_a_refused_model_into_an_equal_one_that_passes():
    model = zoo.chain((None, 2), layers.SimpleRNN(4, return_sequences=True), layers.LSTM(4), layers.Dense(1))
    static = tpuline.make_static(model, window=6)
    x = np.random.default_rng(0).normal(size=(3, 6, 2))

    assert not tpuline.check(model).ok
    assert tpuline.check(static).ok
    np.testing.assert_allclose(static(x), model(x), atol=1e-5)


def test_a_subclass_that_is_neither_built_nor_compiled_is_checked_on_an_example():
    class Own(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = layers.Dense(2)

        def call(self, x):
            return self.dense(x)

    with pytest.raises(tpuline.BadInput, match="Pass an example"):
        tpuline.check(Own())
    assert tpuline.check(Own(), np.zeros((5, 3))).ok


def test_the_weights_stay_as_they_were_and_the_model_still_trains():
    model = zoo.MODELS["normalised_with_dropout"]()
    before = model.get_weights()
    x, y = np.ones((4, 4)), np.ones((4, 8))

    assert tpuline.check(model, x, y).ok

    assert all(map(np.array_equal, before, model.get_weights()))
    assert np.isfinite(model.train_on_batch(x, y))


def test_a_dataset_gives_its_shapes_and_an_unused_string_in_it_is_named():
    batches = tf.data.Dataset.from_tensor_slices(({"features": np.ones((4, 4)), "id": ["a"] * 4}, np.ones(4))).batch(2)
    model = zoo.MODELS["one_dense_layer"]()

    assert [problem.where for problem in tpuline.check(model, batches).problems] == ["input x['id']"]
    assert tpuline.check(model, batches.map(lambda x, y: (x["features"], y))).ok


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tpu": "v3-8", "batch_size": 65}, "Use 64 or 72"),
        ({"tpu": "v5e-4"}, "Did you mean 'v5litepod-4'?"),
        ({"batch_size": 0}, "positive whole number"),
        ({"batch_size": 8.5}, "positive whole number"),
        ({"x": [[1, 2, 3, 4]]}, "Use np.asarray"),
        ({"x": np.ones((2, 7))}, "fails on the training data's shapes"),
    ],
)
def test_bad_arguments_name_the_fix(options, message):
    with pytest.raises(tpuline.BadInput, match=re.escape(message)):
        tpuline.check(zoo.MODELS["one_dense_layer"](), **options)
