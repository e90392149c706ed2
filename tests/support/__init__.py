"""Helpers that tests share."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tpuline.cloud.storage.bundle import pack_code
from tpuline.job import layout
from tpuline.job.base import digest
from tpuline.pipelines.code.selection import Selection

ROOT = Path(__file__).parents[2]
REAL_FILES = ROOT.parent / "shared" / "data"
TPULINE = str(Path(sys.executable).with_name("tpuline"))


def is_marked(mark):
    """Of the test in hand."""
    return mark in os.environ.get("TEST_MARKS", "").split()


def shared_data(name):
    """A file of the public data that may lie beside the checkout."""
    assert is_marked("real_files"), "Mark this test `real_files`, so that it is left out where there are none."
    assert (REAL_FILES / name).exists()
    return REAL_FILES / name


def store_bundle(bucket, packed):
    bucket.write(layout.bundle(digest(packed)), packed)
    return digest(packed)


def store_code(bucket, folder):
    (code := pack_code(Selection(folder / "no job file").sent)).store(bucket)
    return code.name


def tpuline(*arguments, status=0, cwd=None, **env):
    """Run the real command, and check its exit status."""
    environment = os.environ | {name: str(value) for name, value in env.items()}
    done = subprocess.run([TPULINE, *map(str, arguments)], capture_output=True, text=True, cwd=cwd, env=environment)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def tpuline_json(*arguments, **options):
    return json.loads(tpuline(*arguments, "--json", **options).stdout)
