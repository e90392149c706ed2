"""A step needs no image: on a Python with nothing but pip, it installs its own pins and fetches its code."""

import re
import subprocess
import sys
from importlib.metadata import packages_distributions

import pytest
from packaging.utils import canonicalize_name

from support import ROOT
from support.runs import write_job
from support.stack import open_cloud
from support.steps import run_on_a_bare_python
from tpuline.client.runs.lookup import find_record
from tpuline.cloud.storage.opening import open_bucket
from tpuline.job.documents.record import STEPS
from tpuline.pipelines.plan import make_plan
from tpuline.trainer.packages.pins import parse_pins

IMPORT = re.compile(r"^\s*(?:import (\w+)[\w.]*(?: as \w+)?$|from (\w+)[\w.]* import )", re.MULTILINE)
PRETRAINED = {"huggingface_hub", "safetensors", "tokenizers"}
"""A job with a pretrained model installs every pin."""
NEVER_PINNED = {"tpuline", "apache_beam", "google", "jax", *PRETRAINED, *sys.stdlib_module_names}
"""models/ imports JAX only where Keras runs on it, which these steps never do."""


def pins(step):
    return parse_pins((ROOT / f"requirements/{step}.txt").read_text())


@pytest.mark.parametrize(
    ("step", "folders"),
    [
        ("convert", ["components/convert", "data"]),
        ("train", ["components/train"]),
        ("export", ["components/export", "models", "serving"]),
        ("evaluate", ["components/evaluate", "data", "models", "serving"]),
        ("release", ["components/release", "components/report", "components/train"]),
        ("serve", ["data", "models", "serving"]),
    ],
)
def test_a_steps_pins_hold_all_that_its_folders_import(step, folders):
    """If not, add the package to the step's group in pyproject.toml, and run `make pins`."""
    files = [file for folder in folders for file in (ROOT / folder).rglob("*.py")]
    files = [file for file in files if step == "serve" or "server" not in file.relative_to(ROOT).parts]
    imported = {"".join(found) for file in files for found in IMPORT.findall(file.read_text())} - NEVER_PINNED
    providers, pinned = packages_distributions(), pins(f"steps/{step}")
    assert {name for name in imported if canonicalize_name(providers[name][0]) not in pinned} == set()
    assert pinned.items() <= pins("steps").items()


@pytest.mark.parametrize("step", ["convert", "train", "release", "serve"])
def test_a_light_step_loads_with_its_own_pins_alone(step):
    """What it shares with other steps, such as the bucket, has imports too."""
    pinned = pins(f"steps/{step}").keys() | {"tpuline"}
    absent = [
        module for module, names in packages_distributions().items() if pinned.isdisjoint(map(canonicalize_name, names))
    ]
    modules = (
        "tpuline.cli.main, tpuline.client.site, tpuline.cli.output"
        if step == "serve"
        else f"tpuline.components.{step}.step"
    )
    source = f"""
import sys
class Absent:
    def find_spec(name, *_):
        if name in set({absent}) - sys.stdlib_module_names:
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Absent)
import tpuline.cloud.storage.gcs, tpuline.components.perform, {modules}
"""
    subprocess.run([sys.executable, "-P", "-c", source], check=True)


@pytest.fixture
def planned(tmp_path):
    """A bucket on the cloud's stand-in, and the digest of a plan in it."""
    with open_cloud(tmp_path) as cloud:
        bucket = open_bucket(cloud.deployment.bucket)
        draft = make_plan(write_job(tmp_path), ["tpu.zones=[us-west4-a]"]).hosted(bucket.url)
        draft.store(bucket)
        (tmp_path / "days.csv").unlink()
        yield bucket, draft.digest


@pytest.mark.slow
def test_each_step_runs_on_a_bare_python(planned, tmp_path):
    bucket, plan = planned
    installed = {step: run_on_a_bare_python(step, bucket.url, plan, tmp_path / "image") for step in STEPS}
    record = find_record(bucket, "1234")
    assert (record.status, record.listing.left, record.model.version) == ("succeeded", [], 1)
    assert [step for step in STEPS if "tensorflow" in installed[step]] == ["check", "export", "evaluate"]


@pytest.mark.libtpu
def test_on_a_bare_python_the_compiler_gives_the_verdict(planned, tmp_path):
    bucket, plan = planned
    for step in "convert", "check":
        run_on_a_bare_python(step, bucket.url, plan, tmp_path / "image")
    assert find_record(bucket, "1234").verdict.compiler.startswith("libtpu")
