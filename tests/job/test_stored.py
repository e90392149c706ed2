import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import Field

from tpuline.job.documents.plan import Plan
from tpuline.job.documents.record import Record
from tpuline.job.errors import BadInput, TpulineError
from tpuline.job.layout import slug
from tpuline.job.reading import overridden
from tpuline.job.schema import Job
from tpuline.job.tpu import Tpu


@given(st.text(), st.text())
def test_any_names_become_distinct_valid_labels(one, other):
    assert re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?", slug(one))
    assert slug(slug(one)) == slug(one)
    # A slug is its own slug, so it names the same thing as the text that it was made of.
    assert (slug(one) == slug(other)) == (one == other or slug(one) == other or slug(other) == one)


def test_names_that_look_alike_as_labels_stay_apart():
    names = ["my job", "My Job", "my_job", "my-job", "my-job-", "é", "è", "", "x", "a" * 41, "a" * 42]
    assert len(set(map(slug, names))) == len(names)


def test_a_document_from_a_newer_release_is_refused_and_not_misread():
    with pytest.raises(TpulineError, match="Upgrade tpuline"):
        Record.model_validate_json('{"format": 2, "run": "a", "name": "b", "plan": "c"}')


JOB = {"name": "a", "data": {"kind": "table", "source": "rows.csv"}, "model": {"recipe": "mlp"}}


def test_a_plan_stores_only_what_is_set_and_what_the_first_release_reads_raw():
    plan = Plan(job=Job.model_validate(JOB | {"train": {"seed": 0}, "budget": {"usd": 5}}), tpuline="own")
    job = JOB | {"train": {"epochs": 50, "batch_size": 32}, "budget": {"usd": 5}, "tpu": {"type": "v5litepod-1"}}
    assert json.loads(plan.stored()) == {"format": 1, "job": job, "tpuline": "own"}
    assert Plan.model_validate_json(plan.stored()) == plan
    script = Plan(job=Job(name="a", script={"run": "true"}), tpuline="own")
    assert json.loads(script.stored())["job"]["data"] is None


def test_a_new_key_with_a_default_changes_no_stored_plan():
    class LaterTpu(Tpu):
        colour: str = "blue"

    class LaterJob(Job):
        tpu: LaterTpu = Field(default_factory=LaterTpu)
        shape: str = "round"

    class LaterPlan(Plan):
        job: LaterJob
        mood: str = "calm"

    values = {"job": JOB | {"tpu": {"spot": True}}, "tpuline": "own"}
    assert LaterPlan.model_validate(values).stored() == Plan.model_validate(values).stored()


def test_a_stored_job_keeps_a_newer_key_through_overrides_and_takes_no_other():
    newer = JOB | {"tpu": {"colour": "blue"}, "shape": {"sides": 3}}
    job = Plan.model_validate_json(json.dumps({"job": newer, "tpuline": "own"})).job
    changed = overridden(job, ["tpu.spot=true"]).as_set()
    assert (changed["tpu"], changed["shape"]) == ({"colour": "blue", "spot": True}, {"sides": 3})
    with pytest.raises(BadInput, match=r"--set tpu.spto=true: unknown key 'tpu.spto'. Did you mean 'spot'"):
        overridden(job, ["tpu.spto=true"])
