"""Options and variables that only the command hands on, tried on the release's jobs and bucket."""

import re

import pytest
import yaml
from release.public import ask

from support import tpuline_json
from support.command import printed


def test_every_step_takes_the_image_that_the_variable_names(stored):
    image = "registry.example/steps@sha256:" + "0" * 64
    spec = yaml.safe_load(
        (stored / tpuline_json("compile", "jobs/table.yaml", TPULINE_IMAGE=image)["path"]).read_text()
    )
    assert [each["container"]["image"] for each in spec["deploymentSpec"]["executors"].values()] == [image] * 6


@pytest.mark.slow
def test_a_run_that_the_data_checks_stopped_goes_on_once_a_person_accepts_the_data(stored):
    rows = stored / "jobs/rows.csv"
    rows.write_text("".join(rows.read_text().splitlines(keepends=True)[:40]))
    stopped = tpuline_json("run", "jobs/script/script.yaml", status=1)
    assert (stopped["nodes"], f"--resume {stopped['run']} --accept-data" in stopped["error"]) == ([], True)

    accepted = tpuline_json("run", "--resume", stopped["run"], "--accept-data", "--no-promote", GITHUB_ACTOR="ada")

    assert (accepted["status"], accepted["model"]["version"], accepted["model"]["promoted"]) == ("succeeded", 2, False)
    assert "ada accepted that" in printed("models", "script")


@pytest.mark.slow
def test_check_finds_the_largest_batch_when_asked_and_compare_prints_a_row_for_each_device(stored):
    searched = ask("check jobs/table.yaml --largest-batch")
    assert searched["ok"] and searched["largest_batch"] > 1000 * searched["batch_size"]
    assert ask("check jobs/table.yaml") == searched | {"cached": True}
    text = printed("compare", "jobs/table.yaml")
    assert re.search(r"CPU.* measured +[\d.]+ ms ", text)
    assert re.search(r"v5litepod.* estimate .*\$\d", text)
