"""A step needs no image: on a Python with nothing but pip, it installs its pins and fetches its code."""

import json
import os
import subprocess
import sys

from support.stack import open_cloud, write_job
from tpuline.cloud.bucket import open_bucket
from tpuline.pipelines.graph import compiled
from tpuline.pipelines.plan import make_plan
from tpuline.pipelines.submit import find_record


def test_the_first_step_converts_data_on_a_bare_python(tmp_path):
    job = {"name": "x", "script": {"run": "true"}, "data": {"kind": "text", "source": "book.txt"}}
    file = write_job(tmp_path / "job/job.yaml", job)
    file.with_name("book.txt").write_text("Once upon a time. " * 500)
    image = tmp_path / "image"
    subprocess.run([sys.executable, "-m", "venv", image], check=True)

    with open_cloud(tmp_path) as cloud:
        bucket = open_bucket(cloud.site.bucket)
        draft = make_plan(file).hosted(bucket.url)
        draft.store(bucket)
        file.with_name("book.txt").unlink()
        parameters = {"bucket": bucket.url, "plan": draft.digest, "run": "", "execution": "1234"}
        outputs = {
            "parameters": {"Output": {"outputFile": str(tmp_path / "status")}},
            "artifacts": {
                "dataset": {
                    "artifacts": [{"name": "d", "uri": str(tmp_path / "d"), "type": {"schemaTitle": "system.Dataset"}}]
                }
            },
            "outputFile": str(tmp_path / "outputs.json"),
        }
        filled = {f"{{{{$.inputs.parameters['{name}']}}}}": value for name, value in parameters.items()}
        filled["{{$}}"] = json.dumps({"inputs": {"parameterValues": parameters}, "outputs": outputs})
        container = compiled()["deploymentSpec"]["executors"]["exec-convert"]["container"]
        variables = os.environ | {"PATH": f"{image / 'bin'}:{os.defpath}", "PYTHONPATH": "", "TMPDIR": str(tmp_path)}
        command = [filled.get(word, word) for word in container["command"] + container["args"]]
        subprocess.run(command, env=variables, cwd=image, check=True)
        assert find_record(bucket, "1234").steps["convert"].status == "succeeded"
