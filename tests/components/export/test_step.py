import keras
import numpy as np
import pytest

from support.runs import JOB, new_run, write_job
from tpuline.components.convert.step import convert
from tpuline.components.export.step import export
from tpuline.job import layout
from tpuline.job.errors import TpulineError
from tpuline.models.build import build_model
from tpuline.models.tasks import task_of
from tpuline.models.weights import by_path, write_arrays


def trained(folder, *overrides):
    run = new_run(write_job(folder), *overrides)
    convert(run)
    model = build_model(run.plan.job, task_of(run.manifest()).spec, None)
    weights = {path: weight.numpy() + 0.25 for path, weight in by_path(model.weights).items()}
    write_arrays(run.bucket.root / layout.weights(run.id), reversed(weights.items()))
    return run, weights


def test_the_export_holds_the_trained_weights_in_float32_and_nothing_of_an_earlier_try(tmp_path):
    run, weights = trained(tmp_path, "train.precision=bfloat16")
    run.bucket.write(f"{layout.export(run.id)}/stale", b"")
    export(run)
    model = keras.saving.load_model(run.bucket.locate(f"{layout.export(run.id)}/model.keras"))
    np.testing.assert_equal(model.get_weights(), list(weights.values()))
    assert {layer.compute_dtype for layer in model.layers} == {"float32"}
    assert not run.bucket.exists(f"{layout.export(run.id)}/stale")


def test_a_failed_export_keeps_the_weights_and_publishes_nothing(tmp_path):
    run, weights = trained(tmp_path)
    write_arrays(run.bucket.root / layout.weights(run.id), list(weights.items())[1:])
    with pytest.raises(TpulineError, match="do not fit"):
        export(run)
    assert run.bucket.exists(layout.weights(run.id))
    assert not list(run.bucket.entries(layout.export(run.id)))


def test_a_script_has_nothing_to_export(tmp_path):
    (tmp_path / "train.py").touch()
    run = new_run(write_job(tmp_path, job=JOB.splitlines()[0] + "\nscript: {run: python train.py}"))
    assert "nothing to do" in export(run)
    assert not list(run.bucket.entries(layout.export(run.id)))
