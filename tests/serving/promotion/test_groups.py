"""The score on groups that training never saw."""

import keras
import numpy as np
import pytest

from support.serving import from_rows
from tpuline.serving.promotion.groups import score_unseen_groups
from tpuline.serving.score import score

UNITS, LABELS = np.arange(600) // 10, np.random.default_rng(0).integers(2, size=60)


def learnt_by_heart(tmp_path, **options):
    """The model answers 0 for a unit that it does not know."""
    columns = {"unit": [f"u{unit:02}" for unit in UNITS], "x": np.arange(600) + 0.5, "y": LABELS[UNITS]}
    data = from_rows(tmp_path, "table", columns, target="y", features=["unit"], **options)
    trained = [int(name[1:]) for name in data.manifest.column("unit").vocabulary]
    model = data.model(keras.layers.Flatten())
    model.set_weights([np.eye(2)[LABELS[trained]], np.array([0.1, 0])])
    scores = score(folder := data.export(model), data.bucket, data.manifest)
    return data, trained, score_unseen_groups(folder, data.bucket, data.manifest, scores)


def test_a_model_that_knows_each_unit_by_heart_is_shown_to_know_no_other(tmp_path):
    _, trained, found = learnt_by_heart(tmp_path, groups=["unit"])
    zeros = np.mean(np.delete(LABELS, trained) == 0)
    assert (found.groups, found.examples, found.seen_metrics["accuracy"]) == (6, 60, 1)
    assert found.metrics["accuracy"] == pytest.approx(zeros) and zeros < 1
    assert f"accuracy is {zeros:.4g} on the 60 test examples" in found.warning("accuracy")


def test_a_model_that_is_meant_to_know_them_all_does_and_is_scored_with_them_hidden(tmp_path):
    data, trained, found = learnt_by_heart(tmp_path)
    assert (len(trained), found.hidden, found.seen_metrics["accuracy"]) == (60, True, 1)
    assert found.metrics["accuracy"] == pytest.approx(np.mean(np.equal(data.values("y", "test"), 0)))
