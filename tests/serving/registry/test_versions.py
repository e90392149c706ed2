import re
import threading
from contextlib import suppress
from datetime import timedelta
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import mkdtemp

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from support import tpuline, tpuline_json
from support.storage import serve_storage
from tpuline.cloud.storage.bucket import in_parallel
from tpuline.cloud.storage.folder import FolderBucket
from tpuline.cloud.storage.opening import open_bucket
from tpuline.components.evaluate.publish import publish
from tpuline.components.run import Run
from tpuline.job import layout
from tpuline.job.base import now
from tpuline.job.documents.plan import Plan
from tpuline.job.documents.record import Evaluation, Record
from tpuline.job.documents.registry import Registry, Version
from tpuline.job.errors import BadInput
from tpuline.job.schema import Job
from tpuline.serving.promotion.gate import Decision
from tpuline.serving.registry.versions import change_registry, read_registry

FILES = ("saved_model.pb", "variables/variables.index", "variables/variables.data", "model.keras")


class Killed(BaseException):
    pass


class DyingBucket(FolderBucket):
    """Takes so many writes, and then no more: what a process that is killed leaves behind."""

    def __init__(self, root, writes):
        super().__init__(root)
        self.left = iter(range(writes))

    def write(self, key, data, if_generation=None):
        if next(self.left, None) is None:
            raise Killed
        super().write(key, data, if_generation)

    def upload(self, file, key):
        self.write(key, file.read_bytes())


@pytest.fixture
def finish(tmp_path):
    def finish(bucket, run, judge=lambda _: Decision(True, "better"), fingerprint=None, gate=(), **fields):
        """Publish a model whose every file holds the run's id."""
        for name in FILES:
            (tmp_path / run / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / run / name).write_text(run)
        whole = open_bucket(bucket.url)
        job = Job(name="demo", script={"run": "python a.py"}, gate=dict(gate))
        whole.save(layout.plan("plan"), Plan(job=job, tpuline="own"))
        whole.save(
            layout.record(run), Record(run=run, name="demo", plan="plan", fingerprint=fingerprint or run, **fields)
        )
        context = Run(bucket, run, run, "plan")
        publish(context, tmp_path / run, Evaluation(metrics={"rmse": 1}), judge)
        return context.record().model

    return finish


def maker(bucket, version):
    """The run that made a version, which must be whole."""
    (run,) = {bucket.read(f"{layout.versions('demo')}/{version}/{name}").decode() for name in FILES}
    return run


def served(bucket):
    return int(re.search(r"versions: (\d+)", bucket.read(layout.serving_config("demo")).decode())[1])


def test_a_kill_at_any_point_of_promotion_leaves_a_whole_model_and_a_retry_finishes(tmp_path, finish):
    seen = set()
    for writes in count():
        bucket = FolderBucket(tmp_path / f"bucket-{writes}")
        finish(bucket, "old")
        try:
            finish(DyingBucket(bucket.root, writes), "new")
            break
        except Killed:
            current = read_registry(bucket, "demo").current
            assert maker(bucket, current.version) == current.run
            seen.add((current.run, maker(bucket, served(bucket))))
        finish(bucket, "new")
        assert [version.run for version in read_registry(bucket, "demo").versions] == ["old", "new"]
        assert maker(bucket, served(bucket)) == "new"
    assert seen == {("old", "old"), ("new", "old"), ("new", "new")}


@pytest.mark.parametrize("remote", [False, True])
def test_runs_that_promote_at_once_all_keep_their_version_and_the_best_is_served(home, finish, remote):
    runs = [f"run-{number}" for number in (2, 5, 0, 3, 1, 4)]
    together = threading.Barrier(len(runs))

    def race(run):
        def judge(current):
            if current is None:
                together.wait(60)
            return Decision(current is None or run > current.run, "by name")

        finish(bucket, run, judge)

    with serve_storage():
        bucket = open_bucket("gs://results" if remote else str(home))
        in_parallel(race, runs)
        registry = read_registry(bucket, "demo")
        assert sorted(maker(bucket, version.version) for version in registry.versions) == sorted(runs)
        assert registry.current.run == maker(bucket, served(bucket)) == "run-5"


def test_a_rollback_reaches_serving_and_the_same_model_does_not_undo_it(home, finish):
    bucket = FolderBucket(home)
    finish(bucket, "good")
    finish(bucket, "regretted", fingerprint="same")
    assert tpuline_json("rollback", "demo")["current"] == served(bucket) == 1

    again = finish(bucket, "scheduled", fingerprint="same")
    assert (again.version, again.promoted, served(bucket)) == (3, False, 1)
    assert "rolled back" in again.reason
    assert "no earlier promoted version" in tpuline("rollback", "demo", status=2).stderr

    listed = tpuline_json("promote", "demo", 2)
    assert listed["current"] == served(bucket) == 2
    assert [Path(version["path"], "model.keras").read_text() for version in listed["versions"]] == [
        "good",
        "regretted",
        "scheduled",
    ]
    assert "Did you mean 'demo'?" in tpuline("models", "demmo", status=2).stderr
    assert "no version 9" in tpuline("promote", "demo", 9, status=2).stderr


def test_a_rollback_holds_until_a_person_promotes_and_the_history_says_who_did_what(home, finish):
    bucket = FolderBucket(home)
    finish(bucket, "good")
    finish(bucket, "bad")
    assert tpuline_json("rollback", "demo", "--reason", "recall fell", GITHUB_ACTOR="ada")["held"]

    held = finish(bucket, "one-more-row")
    assert (held.promoted, served(bucket)) == (False, 1)
    assert held.reason == "better; but a rollback to version 1 holds, so it waits for `tpuline promote demo 3`"

    listed = tpuline_json("promote", "demo", 1, GITHUB_ACTOR="bo")
    assert [(each["version"], each["by"], each["reason"]) for each in listed["history"]] == [
        (1, "the gate", "better"),
        (2, "the gate", "better"),
        (1, "ada", "version 2 was rolled back: recall fell"),
        (1, "bo", "it was chosen by hand"),
    ]
    assert finish(bucket, "mended").promoted


@given(st.lists(st.sampled_from([1, 2, 3, 4, "rollback", "run"]), max_size=12))
def test_a_rollback_never_returns_to_a_version_that_someone_took_out_of_service(moves):
    lineage = dict.fromkeys(["path", "run", "plan", "tpuline", "fingerprint", "reason", "dataset", "code"], "")
    registry, out = Registry(name="demo"), set()
    for move in ["run"] * 4 + moves:
        before = registry.promoted[-1:]
        if move == "run":
            registry.versions.append(
                Version(version=len(registry.versions) + 1, metrics={}, baseline={}, usd=0, **lineage)
            )
            registry.promote(len(registry.versions))
        elif move == "rollback":
            with suppress(BadInput):
                registry.roll_back()
                out |= {*before}
                assert registry.hold
        else:
            registry.promote_by_hand(move, "ada")
            out = (out | {number for number in before if number > move}) - {move}
        assert registry.current.version not in out
        assert registry.history[-1].version == registry.current.version


@pytest.mark.parametrize(
    ("fields", "gate", "reason"),
    [
        ({"may_promote": False}, {}, "the run had --no-promote"),
        ({}, {"promote": "manual"}, "gate.promote is manual"),
        ({"dataset": "slow", "data_time": now() - timedelta(hours=1)}, {}, "its data is older than that of version 1"),
    ],
)
def test_a_model_that_passes_the_gate_may_still_have_to_wait(home, finish, fields, gate, reason):
    bucket = FolderBucket(home)
    finish(bucket, "first", dataset="quick", data_time=now())
    waiting = finish(bucket, "second", gate=gate, **fields)
    assert (waiting.promoted, served(bucket)) == (False, 1)
    assert f"better; but {reason}, so it waits" in waiting.reason


@pytest.mark.parametrize("lost", [["registry.json"], ["registry.json", "serving.config"]])
@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from([1, 2, 3, "rollback", "run"]), max_size=8))
def test_a_lost_registry_comes_back_as_it_was_after_any_promotions_and_rollbacks(finish, tmp_path, lost, moves):
    bucket = FolderBucket(Path(mkdtemp(dir=tmp_path)))
    for number, move in enumerate(["run"] * 3 + moves):
        if move == "run":
            finish(bucket, f"run-{number}", lambda _, passes=number != 1: Decision(passes, "so"))
        else:
            with suppress(BadInput):
                change = Registry.roll_back if move == "rollback" else partial(Registry.promote, number=move)
                change_registry(bucket, "demo", change)
    before = read_registry(bucket, "demo")
    for name in lost:
        bucket.delete(f"{layout.model('demo')}/{name}")

    assert read_registry(bucket, "demo") == before


def test_a_copy_that_is_behind_is_brought_up_to_the_model_in_service(finish, tmp_path):
    bucket, copy = FolderBucket(tmp_path / "bucket"), layout.registry_copy("demo")
    for run in "one", "two":
        finish(bucket, run)
    change_registry(bucket, "demo", partial(Registry.promote, number=1))
    behind = bucket.read(copy)
    for run in "three", "four":
        finish(bucket, run)
    change_registry(bucket, "demo", Registry.roll_back)
    bucket.write(copy, behind)
    bucket.delete(layout.registry("demo"))

    rebuilt = read_registry(bucket, "demo")
    assert (rebuilt.promoted, rebuilt.rolled_back) == ([1, 2, 1, 3], [4])
