"""Mistakes that people make at the command line. The release's bucket gives them runs and models at no cost."""

import json
import shlex
import signal

import pytest
from release.public import ask, command

KILLED, FINISHED = "20261226-050342-f13f", "20261226-050413-3260"
"""A run of jobs/own/own.yaml, and one of jobs/table.yaml."""

MISTAKES = {
    "starting": {
        "run": "tpuline init",
        "run jobs": "jobs",
        "run jobs/table.yaml --detach --require-promotion": "--detach",
        "run jobs/table.yaml --no-promote --require-promotion": "--no-promote",
        "run jobs/table.yaml --on vertex --fault quota": "--fault",
        "run jobs/table.yaml --replicas 0": "--replicas",
        "run jobs/table.yaml --set train.engine=jax --set tpu.type=v4-16 --replicas 3": "2 hosts",
        "run jobs/table.yaml --again table:1": "--again",
    },
    "resuming": {
        f"run --resume {FINISHED}": "--force",
        f"run --resume {KILLED} --replicas 2": "--replicas",
        f"run --resume {KILLED} --set train.steps=9": "--set train",
        f"run --resume {KILLED} jobs/table.yaml": "'own'",
        f"run --resume {KILLED} jobs/script/script.yaml --set name=own": "script",
    },
    "a job's keys": {
        "convert jobs/table.yaml --set data.features=[x,y]": "'y'",
        "convert jobs/table.yaml --set data.encoding=utf-9": "cp1252",
        "convert jobs/table.yaml --set data.exclude=[x] --set data.features=[x]": "'x'",
        "convert jobs/table.yaml --set data.types.x=image": "images",
        "convert jobs/tfrecords.yaml --set data.target=[x,y]": "one target",
        "convert jobs/tfrecords.yaml --set data.features=[color]": "'colour'",
        "convert jobs/table.yaml --set tpu.queued=true --set tpu.preemptible=true": "spot",
        "convert jobs/table.yaml --set train.start_from=best": "current",
        "convert jobs/table.yaml --set train.engine=tensorflow --set train.shard=weights": "jax",
        "convert jobs/table.yaml --set 'schedule.cron=0 3 30 2 *'": "0 3 30 2 *",
    },
    "the other commands": {
        "init temprature new": "'temperature'",
        "init mlp new --repository a/b": "--repository",
        "convert jobs/table.yaml --out jobs/rows.csv": "is a file",
        "fetch script jobs/rows.csv": "is a file",
        "compare jobs/script/script.yaml": "script",
        "evaluate script jobs/rows.csv": "script",
        "predict text --prompt the --temperature nan": "temperature",
        "prune --keep -1": "--keep",
        "tpu list --project weather-lab": "--stack",
    },
}
"""Each command line, and words that its error must hold."""


@pytest.fixture(autouse=True)
def usual_signals():
    """`run` sets handlers of its own, and here it does so in the tests' process."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}
    yield
    for number, handler in handlers.items():
        signal.signal(number, handler)


def runs(home):
    return {file: file.read_bytes() for file in home.glob("runs/*/record.json")}


@pytest.mark.parametrize("group", MISTAKES)
def test_a_mistake_exits_with_2_is_named_and_starts_or_changes_no_run(group, stored, home):
    ask("runs")
    before, wrong = runs(home), {}
    for line, words in MISTAKES[group].items():
        printed, status = command(*shlex.split(line), "--json")
        if status != 2 or words not in json.loads(printed)["error"]:
            wrong[line] = status, printed
    assert wrong == {}
    assert runs(home) == before


@pytest.mark.parametrize("lost", ["bundles/*", "datasets/*/*.tfrecord*"], ids=["code", "data"])
def test_a_run_whose_code_or_data_is_gone_is_not_repeated(lost, stored, home):
    before, files = runs(home), list(home.glob(lost))
    assert files
    for file in files:
        file.unlink()
    refused = ask("run --again table:1")
    assert (refused["exit status"], lost.partition("/")[0] in refused["error"], runs(home)) == (2, True, before)
