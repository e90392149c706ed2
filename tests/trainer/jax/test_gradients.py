import numpy as np
import pytest

from support.jax_layers import attending
from support.training import new_process


@pytest.fixture(scope="module")
def on_jax():
    with new_process("jax") as process:
        yield process


@pytest.mark.parametrize(
    ("dtype", "norm", "masked", "causal", "error"),
    [
        ("float32", {}, False, True, 1e-5),
        ("float32", {"center": False, "scale": False}, True, False, 1e-5),
        ("float32", {"axis": [1, 2]}, True, True, 1e-5),
        ("mixed_bfloat16", {"epsilon": 0.1}, False, False, 0.02),
    ],
)
def test_values_and_gradients_are_those_of_kerass_own_layers(on_jax, dtype, norm, masked, causal, error):
    usual, lean = on_jax.submit(attending, dtype, norm, masked, use_causal_mask=causal).result()
    assert 0 < np.linalg.norm(lean - usual) < error * np.linalg.norm(usual)
