"""One step's own command, as a container with nothing but Python and pip runs it."""

import json
import os
import subprocess
import sys

from support import is_marked
from tpuline.pipelines.graph import compiled


def run_on_a_bare_python(step, bucket, plan, folder):
    """As part of the run 1234. Returns the names of the packages that it installed.

    Unless the test is marked `libtpu`, uv passes over that package. The folder is emptied first. Bytecode is kept
    beside it, so steps that are given the same folder compile TensorFlow only once.
    """
    subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
    spec, parameters = compiled(), {"bucket": bucket, "plan": plan, "run": "", "execution": "1234"}
    component = spec["components"][f"comp-{step}"]

    def artifacts(side):
        wanted = component.get(side, {}).get("artifacts", {})
        return {
            name: {"artifacts": [{"name": name, "uri": str(folder / name), "type": kind["artifactType"]}]}
            for name, kind in wanted.items()
        }

    inputs = {"parameterValues": parameters, "artifacts": artifacts("inputDefinitions")}
    outputs = {
        "parameters": {"Output": {"outputFile": str(folder / "status")}},
        "artifacts": artifacts("outputDefinitions"),
        "outputFile": str(folder / "outputs.json"),
    }
    filled = {f"{{{{$.inputs.parameters['{name}']}}}}": value for name, value in parameters.items()}
    filled["{{$}}"] = json.dumps({"inputs": inputs, "outputs": outputs})
    container = spec["deploymentSpec"]["executors"][component["executorLabel"]]["container"]
    variables = os.environ | {"PATH": f"{folder / 'bin'}:{os.defpath}", "PYTHONPATH": "", "TMPDIR": str(folder)}
    variables["PYTHONPYCACHEPREFIX"] = str(folder.with_name("bytecode"))
    if not is_marked("libtpu"):
        (folder / "excluded.txt").write_text("libtpu")
        variables["UV_EXCLUDE"] = str(folder / "excluded.txt")
    command = [filled.get(word, word) for word in container["command"] + container["args"]]
    subprocess.run(command, env=variables, cwd=folder, check=True)
    return {found.name.partition("-")[0] for found in folder.glob("lib/*/site-packages/*.dist-info")}
