"""A Pulumi project in a folder of its own: the real engine and the real program, with stand-ins for Google."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import yaml

from support import ROOT, is_marked
from support.gcp_provider import Provider, call, serve_provider
from support.google_apis import Google, serve_google
from support.runs import write_job
from support.storage import Storage, serve_storage
from tpuline.cloud.storage.opening import open_bucket
from tpuline.infra.blueprint import draw
from tpuline.infra.settings import Settings
from tpuline.job import layout
from tpuline.job.documents.deployment import Deployment

PROJECT = "weather-lab"
EVERY_KEY = {
    "jobs": ["full/job.yaml"],
    "nodes": {"lab": {"type": "v3-8", "zones": ["europe-west4-a"], "preemptible": True}},
    "zones": ["us-east1-d"],
    "compute": True,
    "foreign_buckets": ["theirs"],
    "convert_cpus": 8,
    "package_index": "https://us-python.pkg.dev/weather-lab/packages/simple/",
    "alert_email": "you@example.com",
    "billing": {"account": "0123AB-4567CD-89EF01", "monthly": 50},
    "checkpoint_days": 1,
    "kubernetes_account": "kubeflow/pipeline-runner",
    "github": {"repository": "example/weather", "owner_id": 123},
}
"""With `write_full_job`, a stack that has every kind of resource."""


def write_full_job(folder):
    job = {
        "name": "full",
        "data": {"kind": "table", "source": "gs://readings/rows.csv", "target": "y", "engine": "beam"},
        "script": {"run": "true"},
        "secrets": {"TOKEN": "token"},
        "schedule": {"cron": "0 3 * * *"},
        "serve": {"callers": ["group:shop@example.com"]},
    }
    write_job(folder / "full", job=job)


def program(name):
    """From PATH, or from where .ci/tools puts it."""
    assert is_marked("slow"), "Mark this test `slow`: `make test` needs Python alone."
    found = shutil.which(name) or shutil.which(name, path=ROOT / ".venv" / "tools" / name / "bin")
    assert found, f"{name} is not installed. Run .ci/tools."
    return found


def make_project(folder):
    """Stacks' config files then land in `folder`, and not in the checkout."""
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(ROOT / "Pulumi.yaml", folder)
    shutil.copytree(ROOT / "infra", folder / "infra", ignore=shutil.ignore_patterns("__pycache__"))
    (folder / ".venv").symlink_to(sys.prefix)


@dataclass(kw_only=True)
class Pulumi:
    folder: Path
    name: str = "dev"
    project: str = PROJECT

    def configure(self, **options):
        file = self.folder / f"Pulumi.{self.name}.yaml"
        config = {"gcp:project": self.project, "gcp:region": "us-central1"}
        config |= {f"tpuline:{key}": value for key, value in options.items()}
        file.write_text(yaml.safe_dump(yaml.safe_load(file.read_text()) | {"config": config}))

    def pulumi(self, *arguments, fails=False):
        done = subprocess.run(["pulumi", *arguments], cwd=self.folder, capture_output=True, text=True)
        output = done.stdout + done.stderr
        assert bool(done.returncode) == fails, output
        assert "Traceback" not in output
        return output

    def up(self, *flags):
        return self.pulumi("up", "--yes", "--skip-preview", *flags)

    def deployment(self):
        return Deployment.model_validate(json.loads(self.pulumi("stack", "output", "--json"))["site"])


def engine_variables(root):
    """Pulumi, with its state in a folder."""
    (root / "state").mkdir()
    return {
        "PATH": os.pathsep.join([str(Path(program("pulumi")).parent), os.environ["PATH"]]),
        "PULUMI_BACKEND_URL": f"file://{root / 'state'}",
        "PULUMI_CONFIG_PASSPHRASE": "",
    }


@dataclass
class Stack(Pulumi):
    home: Path
    """The emulator's."""
    provider: Provider
    google: Google
    storage: Storage

    def nodes(self):
        return call("GET", f"v2/projects/{PROJECT}/locations/-/nodes").get("nodes", [])


@contextmanager
def open_stack(root, project=None):
    if project is None:
        make_project(project := root / "project")
    variables = engine_variables(root) | {
        "TPULINE_HOME": str(root / "laptop"),
        "PULUMI_HOME": str(root / "pulumi"),
        "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
        "PULUMI_IGNORE_AMBIENT_PLUGINS": "false",
    }
    variables["PATH"] = f"{root / 'plugins'}{os.pathsep}{variables['PATH']}"
    with (
        patch.dict(os.environ, variables),
        serve_storage() as storage,
        serve_google(root / "emulator") as google,
        serve_provider(root / "plugins", storage) as provider,
    ):
        stack = Stack(root / "emulator", provider, google, storage, folder=project)
        stack.pulumi("stack", "init", stack.name)
        yield stack


@dataclass
class Cloud:
    deployment: Deployment
    outputs: Path
    """For --stack."""
    google: Google
    storage: Storage


@contextmanager
def open_cloud(root):
    """What a stack with no jobs leaves behind, without the cost of the engine."""
    deployment = draw(Settings(project=PROJECT, region="us-central1", stack="dev")).deployment
    deployment.queue = f"projects/{PROJECT}/locations/us-central1/queues/deadlines"
    (root / "stack.json").write_text(json.dumps({"site": deployment.model_dump(mode="json")}))
    with serve_storage() as storage, serve_google(root / "emulator") as google:
        open_bucket(deployment.bucket).save(layout.DEPLOYMENT, deployment)
        yield Cloud(deployment, root / "stack.json", google, storage)
