"""What can be known of a script, and of any requirements, before a node is rented."""

import ast
import re
import subprocess
from pathlib import Path

from tpuline.cloud.accelerators import accelerator
from tpuline.cloud.bucket import Bucket
from tpuline.job.errors import BadInput, suggest
from tpuline.job.plan import Plan
from tpuline.trainer.cache import cached_code
from tpuline.trainer.packages.resolve import TPU_BUILD, lock_of

PYTHON_FILE = re.compile(r"\s*python[\d.]*\s+(?:-[uBO]+\s+)*((?:\./)?\w[\w./-]*\.py)(?:\s|$)")
BARE_FILE = re.compile(r"\s*(\w[\w.-]*\.py)(?:\s|$)")


def check_requirements(bucket: Bucket, plan: Plan) -> None:
    """Resolve the job's requirements for the node, and look over a script's command. Raises BadInput."""
    script, tpu = plan.job.script, plan.job.tpu.type
    if script and plan.code:
        _check_command(script.run, cached_code(bucket, plan.code))
    lock = lock_of(bucket, plan)
    if script and lock and TPU_BUILD in lock.pins and (hosts := accelerator(tpu).hosts) > 1:
        raise BadInput(
            f"tpu.type: {tpu} has {hosts} hosts and a script runs on each, but TensorFlow drives a slice from one. "
            "Choose a type with one host, or bring the model as model.build."
        )


def _check_command(command: str, code: Path) -> None:
    parsed = subprocess.run(["bash", "-n", "-c", command], capture_output=True, text=True)
    if parsed.returncode:
        raise BadInput(f"script.run: bash cannot read the command. Check its quotes.\n{parsed.stderr.strip()}")
    if (bare := BARE_FILE.match(command)) and (code / bare[1]).is_file():
        raise BadInput(f"script.run: bash would not find {bare[1]}. Write `python {bare[1]}`.")
    if named := PYTHON_FILE.match(command):
        _check_file(named[1], code)


def _check_file(name: str, code: Path) -> None:
    if not (code / name).is_file():
        files = [file.relative_to(code).as_posix() for file in code.rglob("*.py")]
        fix = suggest(name, files) if files else "Put it there."
        raise BadInput(f"script.run: there is no {name} in the job file's folder. {fix}")
    if b"\0" in (source := (code / name).read_bytes()):
        raise BadInput(f"Python cannot read {name}, which looks like UTF-16. Save it as UTF-8.")
    try:
        ast.parse(source, name, feature_version=(3, 11))
    except SyntaxError as error:
        raise BadInput(f"{name}, line {error.lineno}: {error.msg}. Correct it: a node runs Python 3.11.") from None
