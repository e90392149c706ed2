"""`tpuline show` and `diff`, in this process, on runs that never started."""

import json

import pytest

from support.command import printed
from support.runs import new_run, write_job
from tpuline.cloud.storage.opening import local_bucket
from tpuline.pipelines.plan import make_plan
from tpuline.pipelines.submit import new_record


@pytest.mark.parametrize(
    ("source", "shown"),
    [
        ("https://ada:hush@127.0.0.1/a.csv", "https://127.0.0.1/a.csv"),
        ("https://ada@home:hush@127.0.0.1:8443/v@2/a.csv?signature=hush#hush", "https://127.0.0.1:8443/v@2/a.csv"),
        ("gs://exports/week-?.csv", "gs://exports/week-?.csv"),
    ],
)
def test_a_source_is_shown_without_its_password_and_signature(tmp_path, source, shown):
    file = write_job(tmp_path)
    plain, draft = new_run(file).id, make_plan(file)
    draft.plan.job.data.source = source  # As the first release stored it.
    other = new_record(local_bucket(), draft).run
    assert json.loads(printed("show", other, "--json"))["job"]["data"]["source"] == shown
    changes = json.loads(printed("diff", plain, other, "--json"))["changes"]
    assert [(each["key"], each["b"]) for each in changes] == [("data.source", shown)]
    assert "hush" not in printed("show", other) + printed("diff", plain, other)
