"""What `tpu ssh` opens on a node: bash in the last script's folder, with its variables."""

import json
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path

from tpuline.cloud.log import log
from tpuline.cloud.secrets import read_secrets
from tpuline.cloud.storage.bucket import Bucket
from tpuline.cloud.storage.bundle import PACKAGE
from tpuline.cloud.storage.opening import open_bucket
from tpuline.job.errors import TpulineError
from tpuline.job.script import BESIDE_CODE

SHELL = "shell"


def write_shell(work: Path, variables: Mapping[str, str], bucket: Bucket, secrets: Mapping[str, str]) -> None:
    """It reads the secrets each time that it starts, so that no value lies on the disk."""
    reader = ["env", f"PYTHONPATH={PACKAGE.parent}", sys.executable, "-P", "-m", __name__, bucket.url]
    lines = [f'eval "$({shlex.join([*reader, json.dumps(secrets)])})"'] if secrets else []
    lines += [_exports(variables), f"cd {shlex.quote(str(work / BESIDE_CODE))}", 'exec bash "$@"']
    (work / SHELL).write_text("\n".join(["#!/bin/sh", *lines, ""]), "utf-8", "surrogateescape")
    (work / SHELL).chmod(0o755)


def _exports(variables: Mapping[str, str]) -> str:
    return "\n".join(f"export {name}={shlex.quote(value)}" for name, value in variables.items())


if __name__ == "__main__":
    try:
        print(_exports(read_secrets(open_bucket(sys.argv[1]), json.loads(sys.argv[2]))))
    except TpulineError as error:
        log.warning(error)
