"""The components in a pipeline of a user's own, under a cluster's rules for artifacts and signals."""

import json
import signal
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryFile

import psutil
import pytest
from google.protobuf.json_format import MessageToDict
from kfp import dsl
from kfp.dsl import Dataset, Input, Metrics, Model

from support import replay
from support.emulated import emulated
from support.node import until
from support.runs import new_run, write_job
from tpuline.components.convert.component import convert
from tpuline.components.evaluate.component import evaluate
from tpuline.components.export.component import export
from tpuline.components.train.component import train
from tpuline.pipelines.graph import compiled

JOB = """name: days
data: {kind: timeseries, source: days.csv, target: high}
script:
  run: |
    echo '{"loss": NaN, "ratio": Infinity, "rmse": 2.5}' > "$TPULINE_OUTPUT/metrics.json"
"""


@dsl.component(base_image="python:3.11", install_kfp_package=False)
def own_step(dataset: Input[Dataset], weights: Input[Model], model: Input[Model], scores: Input[Metrics], file: str):
    import json

    with open(file, "w") as stream:  # noqa: PTH123
        json.dump([each.metadata for each in (dataset, weights, model, scores)], stream)


@dsl.pipeline
def own_pipeline(bucket: str, plan: str, run: str, file: str):
    common = {"bucket": bucket, "plan": plan, "run": run, "execution": dsl.PIPELINE_JOB_ID_PLACEHOLDER}
    dataset = convert(**common).outputs["dataset"]
    weights = train(**common, dataset=dataset).outputs["weights"]
    model = export(**common, weights=weights).outputs["model"]
    scores = evaluate(**common, model=model).outputs["scores"]
    own_step(dataset=dataset, weights=weights, model=model, scores=scores, file=file)


@pytest.mark.slow
def test_the_launcher_takes_every_artifact_and_a_users_step_finds_the_addresses(tmp_path, home):
    run, seen = new_run(write_job(tmp_path, job=JOB)), tmp_path / "seen.json"
    parameters = {"bucket": run.bucket.url, "plan": run.plan_digest, "run": run.id, "file": str(seen)}
    with emulated(home), TemporaryFile("w+") as output:
        status = replay.start(MessageToDict(own_pipeline.pipeline_spec), parameters, "pipeline", output).wait()
        output.seek(0)
        assert (status, seen.exists()) == (0, True), output.read()[-3000:]
    dataset, weights, model, scores = json.loads(seen.read_text())
    assert Path(dataset["address"], "manifest.json").exists()
    assert all(Path(each["address"], "metrics.json").exists() for each in (weights, model))
    assert {name: scores[name] for name in ("loss", "ratio", "rmse") if name in scores} == {"rmse": 2.5}


def test_a_signal_to_a_steps_command_reaches_its_python(tmp_path):
    """In place of the step's own source stands one that waits for the signal."""
    *command, _ = compiled()["deploymentSpec"]["executors"]["exec-train"]["container"]["command"]
    waiting = (
        "import signal, sys, time; signal.signal(15, lambda *_: sys.exit(42)); open('waiting', 'w'); time.sleep(600)"
    )
    arguments = [waiting, "--executor_input", "{}", "--function_to_execute", "train"]
    variables = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin", "TMPDIR": str(tmp_path)}
    process = psutil.Popen([*command, *arguments], cwd=tmp_path, env=variables, stdin=subprocess.DEVNULL)
    until(lambda: (tmp_path / "waiting").exists() or process.poll() is not None)
    children = process.children(recursive=True)
    process.send_signal(signal.SIGTERM)
    status = process.wait()
    for child in children:
        child.kill()
    assert status == 42
