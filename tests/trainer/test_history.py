import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tpuline.trainer.history import POINTS, History

STEPS = 1700
LOSSES = np.random.default_rng(0).random((STEPS, 2), np.float32)


def recorded(cuts):
    history = History()
    for rows in np.split(LOSSES, sorted(cuts)):
        history = History.model_validate_json(history.model_dump_json())
        history.add_steps(rows, STEPS)
    return history.curves().train


@settings(max_examples=15)
@given(st.lists(st.integers(0, STEPS), max_size=5))
def test_the_curve_does_not_depend_on_where_calls_or_attempts_ended(cuts):
    assert recorded(cuts) == recorded([])


def test_a_long_run_keeps_a_bounded_curve_of_means():
    curve = recorded([])
    assert len(curve) <= POINTS
    assert curve[-1] == (STEPS, pytest.approx(LOSSES[-4:, 0].mean()))
