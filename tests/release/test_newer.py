"""A schedule runs the code that it was made with, beside newer and older laptops."""

import json
import subprocess
import sys
import zipfile

import pytest
from release.public import ask
from release.resuming import assert_ends_as_the_undisturbed_run

from support import tpuline_json

LATER = {"added_later": {"facts": [1, None, "x"]}}
MAPS = ("steps", "metrics", "baseline", "seconds", "usd", "options", "types", "env")
"""Their keys are users' own."""
CONVERT = """
import sys
from kfp import dsl
from tpuline.components.convert.component import convert

print(convert.python_func(bucket=sys.argv[1], plan=sys.argv[2], execution="scheduled", dataset=dsl.Dataset()))
"""


def newer(value, name=""):
    """With a field that nobody knows, at every depth."""
    if isinstance(value, list):
        return [newer(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {key: newer(item, key) for key, item in value.items()} | ({} if name in MAPS else LATER)


def make_newer(file):
    """Returns how many fields were added."""
    file.write_text(json.dumps(newer(json.loads(file.read_text()))))
    return added(file)


def added(file):
    return json.dumps(json.loads(file.read_text())).count(json.dumps(LATER)[1:-1])


def test_a_promotion_keeps_the_fields_that_it_does_not_know(stored, home):
    assert make_newer(registry := home / "models/table/registry.json") == 3
    assert ask("promote table 2")["current"] == 2
    assert added(registry) == 3


@pytest.mark.slow
def test_the_killed_run_resumes_on_todays_trainer_and_keeps_the_fields_that_it_does_not_know(stored, home):
    [file] = [file for file in home.glob("runs/*/record.json") if not json.loads(file.read_text())["ended"]]
    plan = ask("compile jobs/own/own.yaml")["parameters"]["plan"]
    file.write_text(json.dumps(json.loads(file.read_text()) | {"plan": plan}))
    make_newer(file)
    in_the_plan = make_newer(home / f"plans/{plan}.json")

    result = tpuline_json("run", "--resume", file.parent.name, "--set", "budget.usd=7")

    assert_ends_as_the_undisturbed_run(result, home)
    record = json.loads(file.read_text())
    assert record["plan"] != plan
    assert added(home / f"plans/{record['plan']}.json") == in_the_plan == 6
    for part in (record, record["receipt"], record["receipt"]["nodes"][0]):
        assert LATER.items() <= part.items()


def test_an_old_plan_finds_the_run_that_it_made(stored, home):
    [version, _] = json.loads((home / "models/table/registry.json").read_text())["versions"]
    file = home / f"plans/{version['plan']}.json"
    record = {"run": "scheduled", "name": "table", "plan": file.stem, "dataset": version["dataset"]}
    (home / "runs/scheduled").mkdir()
    (home / "runs/scheduled/record.json").write_text(json.dumps(record))
    subprocess.run([sys.executable, "-P", "-c", CONVERT, home, file.stem], check=True)
    record = json.loads((home / "runs/scheduled/record.json").read_text())
    assert (record["status"], record["same_as"]) == ("unchanged", version["run"])


def test_the_release_reads_what_is_stored_today(stored, home):
    import tpuline

    assert tpuline.run("jobs/table.yaml", {"train.steps": 150})["model"]["version"] == 3
    old_plan = json.loads((home / "models/table/registry.json").read_text())["versions"][0]["plan"]
    bundle = json.loads((home / f"plans/{old_plan}.json").read_text())["tpuline"]
    zipfile.ZipFile(home / f"bundles/{bundle}.zip").extractall(stored / "release")
    reader = """
import sys
from pathlib import Path
from tpuline.job import card, manifest, plan, record, registry, site

assert Path(plan.__file__).is_relative_to(Path.cwd())
kinds = {"models/**/tpuline.json": card.Card, "datasets/*/manifest.json": manifest.Manifest, "plans/*": plan.Plan}
kinds |= {"runs/*/record.json": record.Record, "models/*/registry.json": registry.Registry, "site.json": site.Site}
for pattern, kind in kinds.items():
    assert [kind.model_validate_json(file.read_bytes()) for file in Path(sys.argv[1]).glob(pattern)]
"""
    subprocess.run([sys.executable, "-c", reader, home], cwd=stored / "release", check=True)
