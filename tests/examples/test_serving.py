"""For every example that builds a model, briefly trained: `serve`, `predict` and the export agree."""

import openai
import pytest
import yaml

import tpuline
from support import tpuline_json
from support.command import printed
from support.server import assert_all_agree, serving_apart
from tpuline.cli.init import EXAMPLES
from tpuline.cloud.storage.opening import local_bucket
from tpuline.job.reading import read_job

pytestmark = pytest.mark.slow

MODELS = [name for name, folder in EXAMPLES.items() if "model" in yaml.safe_load((folder / "job.yaml").read_text())]
PROMPT = "My kettle came broken."


def trained(example, folder, steps):
    """Its job. The gate may well refuse so short a training, so the version is promoted by hand."""
    printed("init", example, folder)
    job = read_job(file := folder / "job.yaml")
    if job.engine == "jax":
        done = tpuline_json("run", file, "--set", "train.epochs=", "--set", f"train.steps={steps}")
    else:
        done = tpuline.run(file, {"train.epochs": None, "train.steps": steps})
    assert (done["steps"], done["model"]["reason"].split()[0] in done["metrics"]) == (steps, True)
    printed("promote", job.name, 1)
    return job


@pytest.mark.parametrize("example", [name for name in MODELS if name != "chat"])
def test_the_server_predict_and_the_saved_model_give_the_same_answers(tmp_path, example):
    job = trained(example, tmp_path / "job", 10)
    assert_all_agree(local_bucket(), job.name, job.data.source, tmp_path)


def test_the_chat_model_writes_the_same_for_predict_and_on_both_of_the_servers_routes(tmp_path):
    trained("chat", tmp_path / "job", 2)
    written = tpuline_json("predict", "chat", "--prompt", PROMPT, "--temperature", 0, "--length", 8)["text"]
    with serving_apart("chat") as (server, _), openai.OpenAI(base_url=server.root, api_key="unused") as client:
        asked = {"model": "chat", "messages": [{"role": "user", "content": PROMPT}], "temperature": 0, "max_tokens": 8}
        assert client.chat.completions.create(**asked).choices[0].message.content == written != ""
        assert server.ask(instances=[PROMPT], parameters={"length": 8, "temperature": 0}) == [written]
