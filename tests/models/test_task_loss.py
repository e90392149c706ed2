"""The measure by which trials are ranked is the same for the same answers, however a model gives them."""

import math

import keras
import numpy as np
import pytest

from tpuline.job.schema import Job
from tpuline.models.horizons import Pinball
from tpuline.models.spec import Field, Spec
from tpuline.models.task_loss import task_loss, task_loss_for

CLASSES, TRUTH, CHANCES = Field((), "int32", 2), np.int32([0, 1]), np.float32([[0.9, 0.1], [0.4, 0.6]])
NATS = -math.log(0.9 * 0.6) / 2


def echo(loss):
    """Its answers are its inputs."""
    model = keras.Sequential([keras.layers.Identity()])
    model.compile(loss=loss)
    return model


def spec_of(target):
    return Spec({}, {"y": target}, "", dict)


@pytest.mark.parametrize(
    ("answers", "loss"),
    [
        (np.log(CHANCES) + 3, keras.losses.SparseCategoricalCrossentropy(from_logits=True)),
        (np.log(CHANCES), "hinge"),
        (CHANCES, "sparse_categorical_crossentropy"),
        (CHANCES[:, 1:], keras.losses.BinaryCrossentropy(label_smoothing=0.3)),
        (np.log(CHANCES[:, 1] / CHANCES[:, 0]), keras.losses.BinaryFocalCrossentropy(from_logits=True)),
    ],
)
def test_logits_and_probabilities_of_one_unit_or_two(answers, loss):
    assert float(task_loss(echo(loss), spec_of(CLASSES), answers, TRUTH)) == pytest.approx(NATS, rel=1e-5)


def test_a_forecast_is_judged_by_its_median_where_the_truth_is_known():
    answers, truth = np.float32([[[-9, -9], [1, 2]]]), np.float32([[3, np.nan]])
    assert float(task_loss(echo(Pinball([0.1, 0.5])), spec_of(Field((2,))), answers, truth)) == 2


@pytest.mark.parametrize(("key", "nats"), [("train.seed", -math.log(0.9)), ("train.class_weight", NATS)])
def test_weights_count_unless_the_sweep_varies_them(key, nats):
    data, model = {"kind": "table", "source": "rows.csv", "target": "y"}, {"build": "model.py:build"}
    job = Job.model_validate({"name": "n", "data": data, "model": model, "sweep": {"space": {key: [None]}}})
    measure = task_loss_for(job, echo("sparse_categorical_crossentropy"), spec_of(CLASSES))
    assert float(measure(CHANCES, TRUTH, np.float32([2, 0]))) == pytest.approx(nats, rel=1e-5)
