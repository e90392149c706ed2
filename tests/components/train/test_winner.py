"""How a sweep ends: on the emulator's slice, and when no budget is left for another node."""

import re

import pytest

from support.emulated import emulated, train_job
from support.runs import JOB, new_run, write_job
from tpuline import Client
from tpuline.cli.summary import print_summary
from tpuline.client.runs.summary import summarise
from tpuline.cloud.storage.folder import FolderBucket
from tpuline.components.outcome import run_step
from tpuline.components.report.page import render_report
from tpuline.components.train.step import train
from tpuline.components.train.winner import choose_winner
from tpuline.job import layout
from tpuline.job.documents.trials import Trial, Trials
from tpuline.job.errors import TpulineError

SWEPT = JOB + "sweep: {trials: 9, space: {train.learning_rate: {log: [1e-6, 1]}, model.options.act: [a, b]}}\n"
LINEAR = """
import keras

def build(spec, scale=1.0):
    model = keras.Sequential([keras.Input(spec.input_shape), keras.layers.Flatten(), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.02), lambda y, answer: scale * keras.losses.mean_squared_error(y, answer))
    return model
"""
HOARDING = """
def build(spec, scale=1.0, linear=build):
    kept = vars(keras).setdefault("kept", [])
    kept.append(linear(spec, scale))
    print("models kept:", len(kept))
    return kept[-1]
"""


def begun(folder, *outcomes):
    """A run whose budget is not worth a node, after these trials."""
    run, trials = new_run(write_job(folder, job=SWEPT), "budget.usd=0.00001"), []
    for number, outcome in enumerate(outcomes, 1):
        settings = {"train.learning_rate": 10.0 ** -(2 * number - 1), "model.options.act": "<b>[red]"}
        trials.append(Trial(number=number, settings=settings, **outcome))
        run.bucket.write(layout.weights(layout.trial(run.id, number)), b"weights %d" % number)
    run.bucket.save(layout.trials(run.id), Trials(trials=trials))
    return run


def test_when_the_budget_is_spent_the_best_so_far_wins_and_all_are_shown(tmp_path, home, capsys):
    ends = [{"status": "diverged"}, {"status": "pruned", "loss": 90}, {"status": "finished", "loss": 2}, {"loss": 3}]
    run = begun(tmp_path, *ends)
    with emulated(home):
        run_step(train, run)
        record = run_step(train, run)  # As after a failed export.

    assert (record.failure, record.receipt.nodes) == (None, [])
    assert [entry.key for entry in run.bucket.entries("runs") if ".npz" in entry.key] == [layout.weights(run.id)]
    assert run.bucket.read(layout.weights(run.id)) == b"weights 3"
    assert run.trained_job().train.learning_rate == 1e-5
    summary = summarise(run.bucket, record)
    assert (summary["winner"], summary["trials"][3]["status"]) == (3, "interrupted")
    assert "The budget ended the sweep in trial 4 of 9" in summary["warnings"][0]
    print_summary(Client(), summarise(run.bucket, record), False)
    assert "train:\n  learning_rate: 1.0e-05\nmodel:\n  options:\n    act: <b>[red]\n" in capsys.readouterr().out
    page = render_report(run.bucket, record)
    assert (page.count("<svg"), page.count("<circle"), "<b>[red]" in page) == (2, 6, False)


def test_with_no_validation_yet_the_run_stops_to_be_resumed(tmp_path, home):
    with emulated(home):
        assert "--resume" in run_step(train, begun(tmp_path, {})).failure.message


def test_a_sweep_with_no_model_fails_with_the_causes(tmp_path):
    with pytest.raises(TpulineError, match=r"None of the 1 trials gave a model.*\n  1, failed: line 3"):
        choose_winner(begun(tmp_path, {"status": "failed", "note": "line 3"}))


@pytest.mark.slow
@pytest.mark.parametrize(("engine", "kind"), [("tensorflow", "v5litepod-1"), ("jax", "v4-16")])
def test_what_ten_trials_kept_is_freed_on_the_same_node_and_the_receipt_counts_them_all(tmp_path, home, engine, kind):
    job = {
        "name": "long",
        "data": {"kind": "timeseries", "source": "days.csv", "target": "high"},
        "model": {"build": "model.py:build"},
        "train": {"engine": engine, "steps": 10},
        "sweep": {"trials": 12, "pruning": False, "space": {"model.options.scale": {"log": [0.1, 2]}}},
        "tpu": {"type": kind},
    }
    write_job(tmp_path)
    with emulated(home):
        record = train_job(write_job(tmp_path, job=job, files={"model.py": LINEAR + HOARDING}), home)

    log = "".join(file.read_text() for file in sorted((home / layout.logs(record.run)).iterdir()))
    assert re.findall(r"(?m)^\S+Z models kept: (\d+)", log) == [*map(str, range(1, 11)), "1", "2"]
    [rental] = record.receipt.nodes
    assert (rental.outcome, rental.progress.first_step, record.receipt.steps) == ("finished", 0, 120)
    assert rental.seconds["redone"] == 0


@pytest.mark.slow
def test_the_hosts_of_a_slice_go_through_the_same_trials_past_a_divergence_and_a_preemption(tmp_path, home):
    job = {
        "name": "sliced",
        "data": {"kind": "timeseries", "source": "days.csv", "target": "high"},
        "model": {"build": "model.py:build", "options": {"scale": 1e12}},
        "train": {"engine": "jax", "steps": 100, "validate_every": 20, "checkpoint_steps": 10},
        "sweep": {"space": {"model.options.scale": [1, 1e-4]}},
        "tpu": {"type": "v4-16", "spot": True},
    }
    write_job(tmp_path)
    with emulated(home, ["preempt@60"]):
        record = train_job(write_job(tmp_path, job=job, files={"model.py": LINEAR}), home)

    trials = FolderBucket(home).load(layout.trials(record.run), Trials)
    assert [rental.outcome for rental in record.receipt.nodes] == ["preempted", "finished"]
    assert [trial.status for trial in trials.trials] == ["diverged", "finished", "finished"]
    assert record.receipt.resumed_from == [trials.trials[0].steps + 50]
    assert trials.best.settings == {"model.options.scale": 1}
    assert (home / layout.weights(record.run)).exists()
