import json

import pytest

from support.runs import new_run, write_job
from tpuline.components.evaluate.step import evaluate
from tpuline.job import layout

SCRIPT = "name: own\nscript: {run: python train.py}\n"


@pytest.mark.parametrize(
    ("datasets", "overrides", "loss", "promoted"),
    [
        ("ab", [], 1.04, True),
        ("ab", [], 1.06, False),
        ("ab", ["gate.tolerance=0.1"], 1.06, True),
        ("aa", ["gate.tolerance=0.1"], 1.01, False),
        ([None, None], [], 1.01, False),
        ([None, None], ["gate.tolerance=0.05"], 1.04, True),
    ],
)
def test_a_scripts_model_may_be_a_little_worse_only_on_new_data(tmp_path, home, datasets, overrides, loss, promoted):
    (tmp_path / "job").mkdir()
    job = write_job(tmp_path / "job", job=SCRIPT)
    for dataset, reported in zip(datasets, (1, loss), strict=True):
        run = new_run(job, *overrides)
        run.note(dataset=dataset, fingerprint=run.id)
        run.bucket.write(f"{layout.output(run.id)}/metrics.json", json.dumps({"loss": reported}).encode())
        run.bucket.write(f"{layout.output(run.id)}/model/saved_model.pb", b"")
        evaluate(run)
    assert run.record().model.promoted is promoted
