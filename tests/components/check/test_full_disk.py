import tempfile

import pytest

from support.disks import small_disk
from support.runs import new_run, write_job
from tpuline.cloud.storage.disk import DiskFull
from tpuline.components.check.step import job_verdict
from tpuline.data.dataset import convert

JOB = """name: wide
data: {kind: table, source: days.csv, target: high}
model: {recipe: mlp, options: {units: [900, 900]}}
"""


@pytest.mark.slow
def test_a_rehearsal_that_fills_the_disk_is_no_verdict_on_the_model(tmp_path, monkeypatch):
    run = new_run(write_job(tmp_path / "job", job=JOB))
    manifest = convert(run.plan.job.data, run.bucket)
    with small_disk(tmp_path / "disk", 3) as disk, monkeypatch.context() as patch, pytest.raises(DiskFull):
        patch.setattr(tempfile, "tempdir", str(disk.from_outside))
        job_verdict(run.bucket, run.plan, manifest)
    assert job_verdict(run.bucket, run.plan, manifest).ok
