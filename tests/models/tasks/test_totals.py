import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from tpuline.models.tasks import totals
from tpuline.models.tasks.totals import Choices, Outcomes, Totals


@pytest.mark.parametrize("sharpness", [0.01, 1, 8], ids=["timid", "plain", "saturated"])
def test_an_auc_of_more_scores_than_are_held_agrees_with_scikit_learn(sharpness):
    random, found = np.random.default_rng(0), Totals()
    truth = (random.random(600_000) < 0.1).astype(int)
    chance = (1 / (1 + np.exp(-sharpness * (truth + random.normal(size=len(truth)))))).astype(np.float32)
    for rows in np.split(np.arange(len(truth)), 100):
        ones, both = np.ones(len(rows)), np.stack([1 - chance[rows], chance[rows]], axis=1)
        found.add(
            Outcomes({"accuracy": (ones, ones)}, {"": Choices("y", ["a", "b"], np.array([1]), truth[rows], both, ones)})
        )
    assert found.metrics["auc"] == pytest.approx(roc_auc_score(truth, chance), abs=1e-7)
    assert found.classes[""].ranks[1].held <= totals.MAX_SCORES
