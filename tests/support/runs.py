"""Runs that are set up in this process, for tests of one step."""

import random
from datetime import date, timedelta
from pathlib import Path

import psutil
import yaml

from tpuline.cloud.emulator.local import local_deployment
from tpuline.cloud.storage.opening import local_bucket
from tpuline.components.run import Run
from tpuline.pipelines.plan import make_plan
from tpuline.pipelines.submit import new_record

JOB = """name: days
data: {kind: timeseries, source: days.csv, target: high}
model: {recipe: simple_rnn}
train: {epochs: 2}
"""
MADE_UP_KEY = "-----BEGIN {0}-----\nTWFkZVVwS2V5\n-----END {0}-----\n".format("PRIVATE KEY")


def days(count):
    """A header, and so many rows of made-up weather."""
    rng = random.Random(0)
    rows = [
        [date(2020, 1, 1) + timedelta(day), round(rng.gauss(15, 4), 1), round(rng.gauss(3, 1), 1), rng.choice("NESW")]
        for day in range(count)
    ]
    return [["date", "high", "wind", "from"], *rows]


def write_job(folder, rows=None, job=JOB, files=None):
    """`job` is the file's text, which gets `rows` beside it as days.csv, or else its keys. `files` holds more texts."""
    if isinstance(job, str):
        texts = {"job.yaml": job, "days.csv": "".join(",".join(map(str, row)) + "\n" for row in rows or days(300))}
    else:
        texts = {"job.yaml": yaml.safe_dump(job)}
    return write_files(Path(folder), texts | (files or {})) / "job.yaml"


def write_files(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def new_run(job_file, *overrides, **options):
    bucket = local_bucket()
    local_deployment(bucket)
    record = new_record(bucket, make_plan(job_file, overrides, **options))
    return Run(bucket, record.run, "execution", record.plan)


def processes_of(home):
    """The command lines of the live processes that were started for this TPULINE_HOME."""
    return [
        process.info["cmdline"]
        for process in psutil.process_iter(["environ", "cmdline"])
        if (process.info["environ"] or {}).get("TPULINE_HOME") == str(home)
    ]
