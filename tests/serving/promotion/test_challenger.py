"""Real datasets and exports. A model that memorises is a table of its training examples."""

import re
import shutil

import keras
import numpy as np
import pytest
from keras import ops

from support.serving import converted, example, from_images, from_rows, from_text, write_records
from tpuline.client.upkeep.prune import prune
from tpuline.job import layout
from tpuline.job.base import digest
from tpuline.job.documents.registry import Version
from tpuline.job.schema import Job
from tpuline.models.recipes import dcgan
from tpuline.models.tasks import task_of
from tpuline.serving.promotion.challenger import Challenger
from tpuline.serving.promotion.twins import count_twins
from tpuline.serving.registry.transfer import promote_from
from tpuline.serving.registry.versions import change_registry, store_model

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=2000).round(5)
Y = (2 * X + RANDOM.normal(size=len(X))).round(5)


def table(folder, rows=slice(None), features=("x",), **more):
    columns = {"x": X, "y": Y} | more
    columns = {name: values[rows] for name, values in columns.items()}
    return from_rows(folder, "table", columns, target="y", features=list(features))


def fitted(data, share=1.0, memory=False):
    """`share` of the best straight line. With `memory`, the very target of an example that it trained on."""
    batches = list(data.reader().evaluation("train", 4096))
    known, targets = (np.concatenate([batch[part][batch[2] > 0] for batch in batches]) for part in (0, 1))
    known = known[:, :1]
    slope = share * float(np.sum(known * targets) / np.sum(known**2))

    class Fitted(keras.Layer):
        def call(self, x):
            distances = ops.abs(x[:, :1] - known.T)
            recalled = ops.take(targets, ops.argmin(distances, axis=1), axis=0)
            return ops.where(ops.min(distances, axis=1, keepdims=True) < 1e-6 * memory, recalled, slope * x[:, :1])

    return data.export(data.model(Fitted(), kernel_initializer="ones"))


def serve(data, model):
    Challenger(data.bucket, "m", model, data.manifest)
    plan = b'{"job": {"name": "m"}, "tpuline": ""}'
    data.bucket.write(layout.plan(digest(plan)), plan)
    lineage = dict.fromkeys(("path", "run", "code", "tpuline", "fingerprint", "reason"), "") | {"plan": digest(plan)}
    number = store_model(data.bucket, "m", model)
    version = Version(version=number, dataset=data.manifest.digest, metrics={}, baseline={}, usd=0, **lineage)
    change_registry(data.bucket, "m", lambda registry: registry.versions.append(version))
    return version


def judge(data, model, current):
    return Challenger(data.bucket, "m", model, data.manifest).judge(current, 0.05)


NUMBERS = np.arange(len(X))


@pytest.mark.parametrize(
    ("before", "after", "features"),
    [
        (NUMBERS, NUMBERS[::-1], ["x"]),
        (NUMBERS, np.char.add("k", NUMBERS.astype(str)), ["x"]),
        (NUMBERS, NUMBERS + 1, ["x", "zid"]),
    ],
    ids=["an unused column changes", "a key changes type", "a counter that was a feature is renumbered"],
)
def test_a_model_that_memorised_the_new_test_rows_does_not_beat_an_honest_one(tmp_path, before, after, features):
    old = table(tmp_path, features=features, zid=before)
    current = serve(old, fitted(old, 0.6, memory=True))
    new = table(tmp_path, zid=after)

    decision = judge(new, fitted(new), current)

    unseen = set(next(new.reader().raw("test", 4096))[0]["y"]) & set(next(old.reader().raw("test", 4096))[0]["y"])
    figures = re.search(
        rf"rmse (\S+) against (\S+) on {len(unseen)} shared examples\) on unchanged data", decision.reason
    )
    assert float(figures[1]) < float(figures[2])
    assert "too few to rule out" in decision.reason and "needs more test examples" in decision.warnings[-1]


def test_a_model_that_gains_in_all_and_falls_on_one_slice_is_refused_only_where_the_job_names_it(tmp_path):
    side = np.where(X > 0.8, "high", "low")
    old, new = table(tmp_path, slice(1900), side=side), table(tmp_path, side=side)
    current = serve(old, fitted(old, 0.3))

    class Blind(keras.Layer):
        def call(self, x):
            return ops.where(x > 0.8, 0.1 * x, 0.9 * x)

    model = new.export(new.model(Blind(), kernel_initializer="ones"))
    job = Job(name="m", data=new.data, model={"recipe": "mlp"}, gate={"slices": "Side"})
    sliced = Challenger(new.bucket, "m", model, new.manifest, job).judge(current, 0.05)

    assert judge(new, model, current).promote
    assert not sliced.promote and "worse than version 1 by more than 5% where 'side' is 'high' (rmse" in sliced.reason


def test_a_slightly_worse_model_is_promoted_only_on_new_data(tmp_path):
    old = table(tmp_path, slice(1900))
    current = serve(old, fitted(old))
    worse = fitted(old, 0.96)

    assert "but it is worse than version 1 (" in judge(old, worse, current).reason
    assert judge(table(tmp_path), worse, current).promote


def test_without_the_current_models_dataset_the_comparison_runs_and_says_so(tmp_path):
    old = table(tmp_path, slice(1900))
    current = serve(old, fitted(old, 0.6))
    old.bucket.delete_folder(layout.dataset(old.manifest.digest))
    new = table(tmp_path)

    decision = judge(new, fitted(new), current)

    assert decision.promote
    assert "The data of version 1 cannot be read" in decision.warnings[0]


def test_a_table_of_few_distinct_rows_is_retrained_and_its_twins_are_counted(tmp_path):
    def coarse(rows):
        return table(tmp_path, rows, x=np.sign(X), y=np.sign(X) * 2.5 + np.sign(Y), zid=NUMBERS)

    old, new = coarse(slice(1500)), coarse(slice(None))
    current = serve(old, fitted(old, 0.6))
    challenger = Challenger(new.bucket, "m", fitted(new), new.manifest)

    count = new.manifest.examples["test"]
    assert challenger.warnings[0].startswith(f"{count} of {count} test examples have a twin in training")
    assert challenger.judge(current, 0.05).promote


@pytest.mark.parametrize("from_dev", [False, True], ids=["here", "promoted from another bucket, and pruned"])
def test_records_that_were_rewritten_in_place_are_still_known(tmp_path, from_dev):
    def records(order, folder):
        files = {split: tmp_path / f"{split}.tfrecord" for split in ("train", "test")}
        for file, rows in zip(files.values(), np.split(order, [1500]), strict=True):
            write_records(file, [example(x=[float(X[row])], y=[float(Y[row])]) for row in rows])
        return converted(folder, "tfrecords", files, target="y")

    (tmp_path / "prod").mkdir()
    old = records(NUMBERS, tmp_path)
    current = serve(old, fitted(old, 0.6, memory=True))
    new = records(np.roll(NUMBERS, -100), tmp_path / "prod" if from_dev else tmp_path)
    if from_dev:
        [warning] = promote_from(old.bucket, new.bucket, "m", current.version)
        assert "gone or changed" in warning
        shutil.rmtree(old.bucket.root)
        assert prune(new.bucket, keep=0).sizes.keys() == {layout.dataset(new.manifest.digest)}
        new = records(np.roll(NUMBERS, -100), tmp_path / "prod")

    decision = judge(new, fitted(new), current)

    assert (decision.promote, decision.warnings) == (True, [])
    assert "on 400 shared examples" in decision.reason


def seen(new, old):
    return sum(count_twins(new.bucket, new.manifest, old.manifest).values()) > 0


def test_a_series_that_grew_at_its_front_keeps_only_the_windows_that_were_tested_before(tmp_path):
    old, new = (from_rows(tmp_path, "timeseries", {"y": Y[first:]}, target="y", window=6) for first in (1000, 0))
    assert seen(new, old).tolist() == [True] * 100 + [False] * 100
    assert not seen(new, new).any()


def test_a_text_that_moved_by_any_number_of_characters_is_found(tmp_path):
    text = "".join(np.random.default_rng(0).choice(list("abcdefgh"), 30_010))
    old, new = from_text(tmp_path, text[10_010:], window=16), from_text(tmp_path, text, window=16)
    tested, before = new.manifest.examples["test"], old.manifest.examples["test"]
    assert seen(new, old).tolist() == [True] * (tested - before) + [False] * before


def test_a_generator_is_judged_by_its_samples_though_its_images_have_classes(tmp_path):
    images = from_images(tmp_path)
    model = images.export(dcgan.build(task_of(images.manifest).spec, filters=2))
    job = Job(name="m", data=images.data, model={"recipe": "dcgan"})
    assert Challenger(images.bucket, "m", model, images.manifest, job).judge(None, 0).reason.startswith("loss ")
