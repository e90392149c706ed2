"""For every example that builds a model: `serve`, `predict` and the SavedModel agree. Its weights are untrained."""

import pytest
import yaml

from support import tpuline
from support.server import assert_all_agree, publish
from tpuline.cli.init import EXAMPLES
from tpuline.cloud.bucket import local_bucket
from tpuline.data.dataset import convert
from tpuline.models.build import build_model
from tpuline.models.tasks import task_of
from tpuline.pipelines.plan import make_plan
from tpuline.serving.saved_model import write_export

MODELS = {name: yaml.safe_load((folder / "job.yaml").read_text()).get("model") for name, folder in EXAMPLES.items()}


@pytest.mark.slow
@pytest.mark.parametrize("example", [name for name, model in MODELS.items() if model and "pretrained" not in model])
def test_the_server_predict_and_the_saved_model_give_the_same_answers(tmp_path, example):
    tpuline("init", example, folder := tmp_path / "job")
    job = make_plan(folder / "job.yaml").plan.job
    manifest = convert(job.data, bucket := local_bucket())
    write_export(build_model(job, task_of(manifest).spec, folder), manifest, tmp_path / "export", job.data)
    publish(bucket, job.name, tmp_path / "export")
    assert_all_agree(bucket, job.name, job.data.source, tmp_path)
