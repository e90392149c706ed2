"""The estimate, for models at hand."""

import math
import sys

import keras
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from keras import layers

import tpuline
from support import zoo
from support.recorded import RECORDED, odd_sizes
from tpuline.components.check.memory.tiling import least_padded

GIB = 2**30


@pytest.fixture(autouse=True)
def no_compiler(monkeypatch):
    monkeypatch.setitem(sys.modules, "libtpu", None)


def padded(sizes, order, tile):
    grown = [math.ceil(sizes[axis] / side) * side for axis, side in zip(order, reversed(tile), strict=False)]
    return math.prod((*grown, *(sizes[axis] for axis in order[len(tile) :])))


@given(st.lists(st.integers(1, 2000), min_size=2, max_size=5))
def test_the_chosen_layout_holds_the_array_and_pads_no_more_than_the_plain_one(sizes):
    order, tile = least_padded(tuple(sizes))
    assert sorted(order) == list(range(len(sizes)))
    assert math.prod(sizes) <= padded(sizes, order, tile) <= padded(sizes, range(len(sizes))[::-1], (8, 128))


@pytest.mark.slow
@pytest.mark.parametrize("name", RECORDED)
def test_the_estimate_is_within_half_again_of_the_tpu_compilers_count(name):
    figure = RECORDED[name]
    assert figure.times_off(getattr(figure.check(), figure.field)) <= 1.5


def test_a_wasteful_tensor_is_padded_as_the_tpu_compiler_padded_it():
    verdict = tpuline.check(odd_sizes(), batch_size=129)
    largest = verdict.tensors[0]
    assert (largest.bytes, largest.padded_bytes) == (4 * 129**3, 4 * 129 * 136 * 256)
    assert [warning.where for warning in verdict.warnings if "to an estimated 17.1 MiB" in warning.why] == ["the batch"]


def activations(dtype="float32"):
    wide = [layers.Dense(1024, "tanh", dtype=dtype, name=f"wide{number}") for number in range(3)]
    return zoo.chain((4096, 8), *wide, layers.Dense(1, dtype=dtype))


def test_activations_that_may_not_fit_are_a_warning_and_what_it_names_fits():
    verdict = tpuline.check(activations(), batch_size=768)

    (warning,) = [warning for warning in verdict.warnings if warning.too_large]
    assert (verdict.ok, verdict.estimated, verdict.hbm_limit) == (True, True, 15.75 * GIB)
    # Three layers' outputs of 12 GiB each, and one gradient.
    assert verdict.hbm_bytes == pytest.approx(4 * 12 * GIB, rel=0.01)
    assert "(Dense)" in warning.where
    assert "may not fit, at an estimated" in verdict.summary
    assert warning.fix.startswith(f"By the estimate, it fits if you set the batch size to {verdict.largest_batch} ")
    assert not tpuline.check(activations(), batch_size=verdict.largest_batch).too_large
    assert verdict.largest_batch > 768 * verdict.hbm_limit / verdict.hbm_bytes - 8
    assert len(verdict.fits_on) == 2
    assert not tpuline.check(activations(), batch_size=768, tpu=verdict.fits_on[0]).too_large


def test_a_model_that_takes_only_its_own_batch_is_warned_of_with_no_other():
    model = zoo.chain(
        (8,), layers.Dense(2**16, "tanh"), layers.Dense(1), zoo.Apply(lambda x: tf.reshape(x, [2**17, 1]))
    )
    verdict = tpuline.check(model, batch_size=2**17)
    assert (verdict.ok, verdict.too_large, verdict.largest_batch, verdict.fits_on) == (True, True, 0, [])


def test_a_deep_network_keeps_one_tensor_a_layer():
    verdict = tpuline.check(zoo.chain((128,), *(layers.Dense(128, "relu") for _ in range(12))), batch_size=2**16)
    assert 12 <= verdict.temporary_bytes / (4 * 128 * 2**16) <= 14


def test_bfloat16_halves_the_activations_and_keeps_its_name():
    wide, half = (tpuline.check(activations(dtype), batch_size=8) for dtype in ("float32", "mixed_bfloat16"))
    assert half.temporary_bytes == pytest.approx(wide.temporary_bytes / 2, rel=0.05)
    assert {tensor.shape.partition("[")[0] for tensor in half.tensors} - {"f32"} == {"bf16"}


@pytest.mark.parametrize("way", ["adam", "frozen", "lora", "bfloat16"])
def test_the_state_is_that_of_the_arrays(way):
    big = layers.Dense(512, dtype="bfloat16" if way == "bfloat16" else None, trainable=way != "frozen")
    model = keras.Sequential([keras.Input((256,)), big, layers.Dense(4)])
    if way == "lora":
        big.enable_lora(8)
    model.compile("adam", "mse")

    verdict = tpuline.check(model, batch_size=16, tpu="v5litepod-4")

    weights = sum(each.numpy().nbytes for each in (*model.weights, *model.optimizer.variables))
    assert verdict.state_bytes == weights + 4 * 4 * (256 + 4)
    assert weights / (256 * 512) == pytest.approx({"adam": 12, "bfloat16": 6}.get(way, 4.4), rel=0.1)
