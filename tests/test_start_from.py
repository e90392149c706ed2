"""A lineage of warm starts, through the real steps in this process."""

import numpy as np
import pytest

import tpuline
from support import tpuline as command
from support.datasets import csv_of
from support.runs import write_job
from support.training import new_process, numbers
from tpuline.client.upkeep.prune import prune
from tpuline.cloud.storage.folder import FolderBucket
from tpuline.job import layout
from tpuline.job.documents.parent import Parent
from tpuline.models.inheritance import inherited
from tpuline.models.weights import read_shapes
from tpuline.serving.registry.transfer import promote_from
from tpuline.serving.registry.versions import read_registry

JOB = {
    "name": "prices",
    "data": {"kind": "table", "source": "rows.csv", "target": "price", "split": {"column": "fold"}},
    "model": {"recipe": "mlp", "options": {"units": [8], "dropout": 0}},
    "train": {"start_from": "current", "steps": 200, "learning_rate": 0.03},
}
STILL = {"train.steps": 1, "train.learning_rate": 1e-12}

pytestmark = pytest.mark.slow


def rows(first, last, tested):
    """Made-up rows, of which the last hundred bring a new shop."""
    number = np.arange(first, last)
    shop, size = np.where(number >= 500, 0, 1 + number % 3), np.sqrt(number % 97 + number / 1000)
    fold = np.where(np.isin(number, tested), "test", np.where(number % 10 == 1, "validation", "train"))
    return {"rows.csv": csv_of(shop=np.take(list("abcd"), shop), size=size, price=size + shop % 3, fold=fold)}


def test_three_generations(tmp_path, home):
    def run(table, **overrides):
        return tpuline.run(write_job(tmp_path, job=JOB, files=table), overrides)

    held_out, bucket = range(200, 240), FolderBucket(home)
    first = run(rows(0, 500, held_out))
    assert (first["parent"], "starts from nothing" in "".join(first["warnings"])) == (None, True)
    assert run(rows(0, 500, held_out))["status"] == "unchanged"

    second = run(rows(100, 600, held_out), **STILL)
    assert (second["parent"], second["metrics"]["rmse"]) == (1, pytest.approx(first["metrics"]["rmse"], rel=1e-4))
    assert second["baseline"] != first["baseline"]

    # Only the first generation has learned from the first fifty rows.
    third = run(rows(0, 600, [*range(50), *held_out]), **STILL, **{"train.start_from": 2})
    assert "An ancestor of this model learned from 50 of its 90 test examples" in "".join(third["warnings"])
    assert "on 40 shared examples" in third["model"]["reason"]
    versions = read_registry(bucket, "prices").versions
    assert [(each.parent, len(each.inherited)) for each in versions] == [(None, 0), (1, 1), (2, 2)]

    refused = command("check", tmp_path / "job.yaml", "--set", "model.options.units=[9]", status=2)
    assert "dense/kernel' was (5, 8), and is now (5, 9)" in refused.stderr
    with pytest.raises(tpuline.BadInput, match=r"train\.start_from: 'prices' has no version 7"):
        run({}, **{"train.start_from": 7})

    promote_from(bucket, other := FolderBucket(tmp_path / "other"), "prices", 3)
    prune(other, keep=1)
    assert all(map(other.exists, [layout.weights(third["run"]), *map(layout.manifest, versions[2].datasets)]))


def test_jax_begins_with_weights_that_tensorflow_trained_and_a_resumed_run_does_not_begin_again(tmp_path):
    table, model = numbers(tmp_path), {"recipe": "mlp", "options": {"units": [512], "dropout": 0}}
    parent = table.train(table.plan(model, steps=50))
    shapes = read_shapes(table.bucket.root / layout.weights(parent.run), "")
    table.manifest = inherited(table.manifest, table.manifest, Parent(version=1, run=parent.run, shapes=shapes))
    plan = table.plan(model, shard="weights", steps=4, validate_every=1, checkpoint_steps=2, learning_rate=1e-5)
    with new_process("jax") as process:
        process.submit(table.train, plan, "child", replicas=2, preempt_at=3).result()
        table.bucket.delete(layout.weights(parent.run))
        child = process.submit(table.train, plan, "child", replicas=2).result()
    assert child.curves.validation[0][1] == pytest.approx(min(loss for _, loss in parent.curves.validation), rel=0.02)
