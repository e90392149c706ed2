"""On a cluster, a resumed run has today's pipeline spec, whose steps run on the code that its old plan names."""

import json
import re
import subprocess
import sys
import zipfile

import pytest
import yaml
from release.public import ask

from support.stack import open_cloud
from support.steps import run_on_a_bare_python
from tpuline.cloud.storage.opening import open_bucket


@pytest.fixture
def old(stored, home):
    """The first version of a model, which names its plan and its tpuline."""
    return json.loads((home / "models/table/registry.json").read_text())["versions"][0]


def test_all_that_the_components_import_is_in_the_old_bundle(old, stored, home):
    spec = (stored / ask("compile jobs/table.yaml")["path"]).read_text()
    containers = [each["container"] for each in yaml.safe_load(spec)["deploymentSpec"]["executors"].values()]
    imports = {line for each in containers for line in re.findall(r"from tpuline\S* import .*", each["command"][-1])}
    assert len(imports) >= len(containers) == 6
    zipfile.ZipFile(home / f"bundles/{old['tpuline']}.zip").extractall(stored / "release")
    lines = [*imports, "import os, tpuline", "assert tpuline.__file__.startswith(os.getcwd())"]
    subprocess.run([sys.executable, "-c", "\n".join(lines)], cwd=stored / "release", check=True)


@pytest.mark.slow
def test_a_step_of_an_old_plan_starts_on_a_bare_python(old, stored, home):
    with open_cloud(stored) as cloud:
        bucket = open_bucket(cloud.deployment.bucket)
        for key in (f"plans/{old['plan']}.json", f"bundles/{old['tpuline']}.zip"):
            bucket.upload(home / key, key)
        run_on_a_bare_python("release", bucket.url, old["plan"], stored / "image")
        assert json.loads(bucket.read("runs/1234/record.json"))["steps"]["release"]["status"] == "succeeded"
