import os
import re
from pathlib import Path

import yaml
from kfp import compiler, components

from support import ROOT, tpuline_json
from support.runs import write_job
from tpuline.components.declare import BOOTSTRAP, FIRST_PINS
from tpuline.job.documents.record import STEPS
from tpuline.pipelines.graph import compiled

GOLDEN = Path(__file__).with_name("pipeline.yaml")


def tasks(spec):
    dags = [each["dag"] for each in (spec["root"], *spec["components"].values()) if "dag" in each]
    return {name: task for dag in dags for name, task in dag["tasks"].items()}


def without_descriptions(value):
    if not isinstance(value, dict):
        return value
    return {key: without_descriptions(each) for key, each in value.items() if key != "description"}


def test_the_compiled_spec_is_the_golden_one():
    """After a change that is meant, run this with UPDATE_GOLDEN=1."""
    spec = without_descriptions(compiled())
    for executor in spec["deploymentSpec"]["executors"].values():
        command = executor["container"]["command"]
        command[command.index(BOOTSTRAP)] = "(components/bootstrap.py)"
        command[command.index(FIRST_PINS)] = "(requirements/bootstrap.txt)"
        command[-2:] = "(KFP's launcher)", "(the component's source)"
    if os.environ.get("UPDATE_GOLDEN"):
        GOLDEN.write_text(yaml.safe_dump(spec))
    assert spec == yaml.safe_load(GOLDEN.read_text())


def test_no_step_is_cached_and_the_release_always_runs():
    steps = {name: task for name, task in tasks(compiled()).items() if "cachingOptions" in task}
    assert set(steps) == {"convert", "check", "train", "export", "evaluate", "release"}
    assert not any(task["cachingOptions"].get("enableCache") for task in steps.values())
    assert steps["release"]["triggerPolicy"] == {"strategy": "ALL_UPSTREAM_TASKS_COMPLETED"}


def test_compile_writes_a_spec_that_kfp_loads_with_the_job_as_its_defaults_and_the_image_asked_for(tmp_path, home):
    written = tpuline_json("compile", write_job(tmp_path), "--out", tmp_path / "out/spec.yaml", TPULINE_IMAGE="mine:1")
    executors = yaml.safe_load(Path(written["path"]).read_text())["deploymentSpec"]["executors"]
    assert {each["container"]["image"] for each in executors.values()} == {"mine:1"}
    inputs = components.load_component_from_file(written["path"]).component_spec.inputs
    assert {name: each.type for name, each in inputs.items()} == dict.fromkeys(
        ("bucket", "plan", "run", "run_page"), "String"
    )
    assert (home / "plans" / f"{inputs['plan'].default}.json").exists()


def test_the_components_go_into_a_pipeline_of_ones_own(tmp_path):
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/components.md").read_text(), re.DOTALL)[1], manual := {})
    compiler.Compiler().compile(manual["mine"], str(tmp_path / "own.yaml"))

    def order(spec):
        return {name: tasks(spec)[name].get("dependentTasks") for name in STEPS}

    assert order(yaml.safe_load((tmp_path / "own.yaml").read_text())) == order(compiled())
