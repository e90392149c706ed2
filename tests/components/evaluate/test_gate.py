import numpy as np
import pytest

from tpuline.components.evaluate import gate
from tpuline.job.data import Splits
from tpuline.job.manifest import Manifest


def promoted_share(shift, ordered, memory=0.0, trials=100):
    """How often a model is promoted whose loss is `shift` above the current one's, beside noise of spread 1."""
    rng, promoted = np.random.default_rng(0), 0
    for _ in range(trials):
        noise = rng.normal(size=400)
        for index in range(1, len(noise)):
            noise[index] = memory * noise[index - 1] + np.sqrt(1 - memory**2) * noise[index]
        hardness = rng.exponential(50, len(noise))
        promoted += gate.against_current(hardness + noise + shift, hardness, ordered, 1).promote
    return promoted / trials


def test_an_equal_model_passes_and_one_slightly_worse_on_every_hard_example_does_not():
    assert promoted_share(0, ordered=False) >= 0.9
    assert promoted_share(0.25, ordered=False) <= 0.02


def test_blocks_keep_a_series_slow_noise_from_looking_like_a_worse_model():
    assert promoted_share(0, ordered=False, memory=0.8) < 0.8
    assert promoted_share(0, ordered=True, memory=0.8) >= 0.87


@pytest.mark.parametrize(
    ("metric", "value", "promote"),
    [("rmse", 1, True), ("rmse", 2, False), ("rmse", np.nan, False), ("accuracy", 3, True), ("accuracy", 1, False)],
)
def test_only_what_beats_the_baseline_passes(metric, value, promote):
    assert gate.against_baseline(metric, value, 2).promote is promote


def test_a_script_is_judged_by_a_figure_that_both_versions_report():
    assert gate.as_reported({"accuracy": 0.9}, {"accuracy": 0.9, "loss": 1}, 1).promote
    assert not gate.as_reported({"loss": 1.1}, {"accuracy": 0.9, "loss": 1}, 1).promote
    assert not gate.as_reported({"bleu": 40}, {"bleu": 30}, 1).promote


def dataset(test=0.1, **fields):
    plain = {"kind": "table", "digest": "", "columns": [], "features": [], "shards": {}, "examples": {}}
    return Manifest(task="regression", split=Splits(test=test), **plain | fields)


def records(**checksums):
    shards = {split: [{"path": "", "examples": 1, "bytes": 1, "crc32c": crc}] for split, crc in checksums.items()}
    return dataset(kind="tfrecords", shards=shards)


def test_models_are_compared_only_on_examples_that_neither_trained_on():
    early, late = dataset(test_start=100), dataset(test_start=130)
    assert gate.unseen_by_both(late, early) == gate.unseen_by_both(early, late) == [late]
    narrow, wide = dataset(0.1), dataset(0.3)
    assert gate.unseen_by_both(wide, narrow) == [narrow]
    assert gate.unseen_by_both(dataset(split_key=["id"]), dataset(split_key=["day"])) == []
    assert gate.unseen_by_both(records(train=3, test=1), records(train=1, test=2)) == [records(train=1, test=2)]
