from contextlib import nullcontext

import pytest

from support.node import store_plan
from support.runs import new_run, write_job
from tpuline.cloud.storage.folder import FolderBucket
from tpuline.components.check import step
from tpuline.components.check.step import check_requirements
from tpuline.data.dataset import convert
from tpuline.job import layout
from tpuline.job.errors import BadInput


def check(folder, source, **script):
    bucket = FolderBucket(folder / "bucket")
    check_requirements(bucket, store_plan(bucket, folder / "job", {"train.py": source}, script=script)[1])


@pytest.mark.parametrize(
    ("command", "source", "message"),
    [
        ("python trian.py --fast", "", "Did you mean 'train.py'"),
        ("echo 'open", "", "quotes"),
        ("train.py --fast", "", "Write `python train.py`"),
        ("python3 -u ./train.py", "import os\n!pip install keras", "train.py, line 2: invalid syntax"),
        ("python train.py", "print(1)".encode("utf-16"), "train.py.*Save it as UTF-8"),
    ],
)
def test_a_command_that_cannot_start_is_refused(tmp_path, command, source, message):
    with pytest.raises(BadInput, match=message):
        check(tmp_path, source, run=command)


@pytest.mark.parametrize("command", ["python train.py", "cd .. && python other.py", "python -m pytest", "./go.sh"])
def test_a_command_that_may_work_passes(tmp_path, command):
    check(tmp_path, "print('é')\r\n".encode("utf-8-sig"), run=command)


def test_a_missing_requirements_file_is_named(tmp_path):
    with pytest.raises(BadInput, match=r"no requirements file absent\.txt"):
        check(tmp_path, "", run="true", requirements="absent.txt")


@pytest.mark.parametrize(
    ("gb", "rented", "fix"),
    [
        (80, "tpu: {type: v6e-1}", None),
        (81, "tpu: {type: v6e-1}", "tpu.api to compute and tpu.disk_gb to 101"),
        (181, "machine: {type: n2-standard-8}", "Set machine.disk_gb to 201"),
        (181, "machine: {type: n2-standard-8, disk_gb: 201}", None),
    ],
)
def test_a_dataset_that_the_nodes_disk_cannot_hold_is_refused(tmp_path, gb, rented, fix):
    job = f"name: big\ndata: {{kind: table, source: days.csv}}\nscript: {{run: 'true'}}\n{rented}"
    run = new_run(write_job(tmp_path / "job", job=job))
    manifest = convert(run.plan.job.data, run.bucket)
    manifest.shards["train"][0].bytes = gb * 10**9 - 10**6
    run.bucket.save(layout.manifest(manifest.digest), manifest)
    run.note(dataset=manifest.digest)
    with pytest.raises(BadInput, match=fix) if fix else nullcontext():
        step.check(run)
