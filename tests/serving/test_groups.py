"""The score on groups that training never saw."""

import keras
import numpy as np
import pytest

from support.serving import from_rows
from tpuline.serving.groups import score_unseen_groups
from tpuline.serving.score import score


def test_a_model_that_knows_each_unit_by_heart_is_shown_to_know_no_other(tmp_path):
    units, labels = np.arange(600) // 10, np.random.default_rng(0).integers(2, size=60)
    columns = {"unit": [f"u{unit:02}" for unit in units], "x": np.arange(600) + 0.5, "y": labels[units]}
    data = from_rows(tmp_path, "table", columns, target="y", features=["unit"])
    trained = [int(name[1:]) for name in data.manifest.column("unit").vocabulary]
    model = data.model(keras.layers.Flatten())
    model.set_weights([np.eye(2)[labels[trained]], np.array([0.1, 0])])

    found = score_unseen_groups(data.bucket, data.manifest, score(data.export(model), data.bucket, data.manifest))
    zeros = np.mean(np.delete(labels, trained) == 0)
    assert (found.groups, found.examples, found.seen_metrics["accuracy"]) == (6, 60, 1)
    assert found.metrics["accuracy"] == pytest.approx(zeros) and zeros < 1
    assert f"accuracy is {zeros:.4g} on the 60 test examples" in found.warning("accuracy")
