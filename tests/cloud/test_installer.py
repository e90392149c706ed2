"""A step, an endpoint and a node's own installs, with no index but a private one that asks for the machine's token."""

import io
import json
import os
import subprocess
import sys
import zipfile
from types import SimpleNamespace

import pytest

from support import ROOT, store_bundle
from support.metadata import TOKEN, serve_metadata
from support.stack import open_cloud
from support.wheels import installed_wheel, serve_private_index, wheel
from tpuline.cloud.storage.opening import open_bucket
from tpuline.components.declare import FIRST_PINS
from tpuline.infra.endpoints import START
from tpuline.job import layout
from tpuline.pipelines.graph import compiled
from tpuline.trainer.packages.pins import parse_pins

pytestmark = pytest.mark.slow

FIRST = parse_pins((ROOT / "requirements/bootstrap.txt").read_text())
REPORT = """import json, os
from importlib.metadata import distributions
print(json.dumps([{each.name: each.version for each in distributions()}, dict(os.environ)]))"""


@pytest.fixture(scope="module")
def wheels():
    """Beside each pinned version stands a newer one."""
    found = wheel("mine", requires=["absent"]) | wheel("mine", "99") | wheel("beam")
    for name in FIRST:
        found |= installed_wheel(name) | wheel(name.replace("-", "_"), "99999")
    return found


@pytest.fixture
def site(tmp_path, wheels, monkeypatch):
    """A stack with that index, and a bundle whose pins are made-up packages."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("tpuline/__init__.py", "")
        archive.writestr("tpuline/__main__.py", REPORT)
        archive.writestr("tpuline/requirements/steps.txt", "mine==1.0")
        archive.writestr("tpuline/requirements/beam.txt", "beam==1.0")
    with open_cloud(tmp_path) as cloud, serve_private_index(wheels, TOKEN) as index, serve_metadata() as metadata:
        cloud.deployment.package_index, bucket = index, open_bucket(cloud.deployment.bucket)
        monkeypatch.setenv("GCE_METADATA_HOST", metadata)
        monkeypatch.setenv("GCE_METADATA_IP", metadata)
        monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
        yield SimpleNamespace(deployment=cloud.deployment, bucket=bucket, code=store_bundle(bucket, packed.getvalue()))


def installed_by(command, variables, folder):
    """On a bare Python. Also holds that the token reaches neither the output nor the program that is started."""
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    bare = {"PATH": f"{folder / 'bin'}:{os.defpath}", "PYTHONPATH": "", "TMPDIR": str(folder)}
    bare |= {"PIP_CONFIG_FILE": os.devnull, "PIP_FIND_LINKS": "", "PIP_NO_CACHE_DIR": "1"}
    done = subprocess.run(command, env=os.environ | bare | variables, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert TOKEN not in done.stdout + done.stderr
    versions, environment = json.loads(done.stdout)
    assert variables.items() <= environment.items()
    found = parse_pins("\n".join(f"{name}=={version}" for name, version in versions.items()))
    return {name: version for name, version in found.items() if name not in ("pip", "setuptools")}


def test_a_step_installs_its_pins_from_the_stacks_index_and_nothing_else(site, tmp_path):
    plan = {"tpuline": site.code, "job": {"data": {"engine": "beam"}}}
    site.bucket.write(layout.plan("a"), json.dumps(plan).encode())
    containers = [each["container"] for each in compiled(site.deployment)["deploymentSpec"]["executors"].values()]
    [variables] = {tuple((each["name"], each["value"]) for each in container["env"]) for container in containers}
    opening = containers[0]["command"][: containers[0]["command"].index(FIRST_PINS) + 1]
    command = [*opening, site.bucket.url, "a", "python3", "-m", "tpuline", "--function_to_execute", "convert"]
    assert installed_by(command, dict(variables), tmp_path / "bare") == FIRST | {"mine": "1.0", "beam": "1.0"}


def test_so_does_an_endpoint(site, tmp_path):
    command = ["python3", "-P", "-c", START, FIRST_PINS, site.bucket.locate(layout.bundle(site.code)), "steps.txt"]
    assert installed_by(command, site.deployment.variables, tmp_path / "bare") == FIRST | {"mine": "1.0"}


def test_a_jobs_requirements_are_resolved_there_with_the_default_credentials(site, tmp_path):
    (tmp_path / "requirements.txt").write_text("mine")
    source = "from pathlib import Path; from tpuline.trainer.packages.resolve import RequirementsFile\n"
    source += "print(RequirementsFile(Path(), 'requirements.txt').for_script('CPU').pins)"

    def resolve(**more):
        variables = os.environ | site.deployment.variables | {"CLOUDSDK_CONFIG": str(tmp_path)} | more
        variables.pop("GOOGLE_APPLICATION_CREDENTIALS", None)
        return subprocess.run([sys.executable, "-c", source], cwd=tmp_path, env=variables, capture_output=True)

    assert b"gcloud auth application-default login" in resolve().stderr
    assert resolve(NO_GCE_CHECK="false").stdout == b"{'mine': '99'}\n"
