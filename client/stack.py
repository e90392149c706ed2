"""Finds the deployment that a Pulumi stack made."""

import json
import shutil
import subprocess
from pathlib import Path

from tpuline.cloud.storage.opening import open_bucket
from tpuline.job import layout
from tpuline.job.base import STORED
from tpuline.job.documents.deployment import Deployment
from tpuline.job.errors import BadInput

MAX_BYTES = 2**20
WRITE_OUTPUTS = "`pulumi stack output --json > stack.json`"


def selected_stack() -> str:
    """The name of the stack that Pulumi has selected."""
    for stack in json.loads(_pulumi(Path(), "ls")):
        if stack.get("current"):
            return stack["name"]
    raise BadInput("Pulumi has no stack selected. Give --stack, or run `pulumi stack select`.")


def read_deployment(stack: str, folder: Path = Path()) -> Deployment:
    """`folder` is where a file's name starts, and where Pulumi looks for its project."""
    if stack.startswith("gs://"):
        return _from_bucket(stack)
    if stack.endswith(".json") or (folder / stack).is_file():
        origin, fix, outputs = stack, f"Write the file with {WRITE_OUTPUTS}.", _from_file(folder / stack)
    else:
        fix = "Run `pulumi up`. If that was interrupted, `tpuline tpu list --stack NAME --project ID` finds its nodes."
        origin, outputs = f"Stack {stack}", _pulumi(folder, "output", f"--stack={stack}")
    try:
        return Deployment.model_validate(json.loads(outputs)["site"], context=STORED)
    except (ValueError, LookupError, TypeError, RecursionError):
        raise BadInput(f"{origin} has no usable output 'site'. {fix}") from None


def _from_bucket(url: str) -> Deployment:
    deployment = open_bucket(url).find(layout.DEPLOYMENT, Deployment)
    if deployment is None or deployment.project == "local":
        raise BadInput(f"{url} is not a stack's bucket. To keep local runs in it, set TPULINE_BUCKET instead.")
    return deployment


def _from_file(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            return stream.read(MAX_BYTES)
    except OSError as error:
        raise BadInput(f"{file}: {error.strerror}. Write it with {WRITE_OUTPUTS}.") from None


def _pulumi(folder: Path, *arguments: str) -> bytes:
    if not shutil.which("pulumi"):
        raise BadInput(f"pulumi is not on PATH. Install it, or give --stack a file written with {WRITE_OUTPUTS}.")
    done = subprocess.run(
        ["pulumi", "stack", *arguments, "--json", "--non-interactive"], cwd=folder, capture_output=True
    )
    if done.returncode:
        raise BadInput(
            f"Pulumi could not read the stack: {done.stderr.decode(errors='replace').strip()}\n"
            f"Run this beside Pulumi.yaml, or give --stack a file written with {WRITE_OUTPUTS}."
        )
    return done.stdout
