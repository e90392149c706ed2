"""`machine`, in place of `tpu`."""

import pytest

from support.runs import JOB, write_job
from tpuline.job.documents.plan import Plan, fingerprint
from tpuline.job.errors import BadInput
from tpuline.job.reading import overridden, read_job
from tpuline.job.schema import Job

TPU, MACHINE = "tpu: {type: v5litepod-4, spot: true}\n", "machine: {type: n2-standard-8}\n"


@pytest.fixture
def read(tmp_path):
    return lambda sections, *overrides: read_job(write_job(tmp_path, job=JOB + sections), overrides)


@pytest.mark.parametrize(
    ("sections", "overrides", "words"),
    [
        (TPU + MACHINE, [], "takes the place of 'tpu'"),
        ("tpu: {type: v5litepod-1}\n" + MACHINE, [], "takes the place of 'tpu'"),
        (MACHINE, ["tpu.spot=true"], "takes the place of 'tpu'"),
        (TPU, ["machine.spot=true"], "'machine.type' is missing"),
        (MACHINE, ["machine.queued=true"], "unknown key 'machine.queued'"),
        (MACHINE, ["machine.spot=true", "machine.reservation=ours"], "'spot' or 'reservation', not both"),
        (TPU, ["tpu.flex=true"], "'spot' or 'flex', not both"),
        ("tpu: {flex: true, fall_back: true}", [], "'fall_back' is for spot"),
        ("tpu: {reservation: My Reservation}", [], "line 5: tpu.reservation"),
    ],
)
def test_keys_that_contradict_each_other_are_refused(read, sections, overrides, words):
    with pytest.raises(BadInput, match=words):
        read(sections, *overrides)


def test_setting_a_type_replaces_the_other_section_in_a_file_or_a_stored_job(read):
    job = read(TPU, "machine.spot=true", "machine.type=g2-standard-4")
    assert (job.rented.type, job.rented.spot) == ("g2-standard-4", True)
    assert overridden(job, ["tpu.type=v6e-1"]).rented.type == "v6e-1"
    assert read(TPU, "machine=").rented.type == "v5litepod-4"


def test_it_survives_storage_and_only_its_type_bears_on_the_model(read):
    def stored(*overrides):
        return Plan(job=read(MACHINE, *overrides), tpuline="code").stored()

    job = Plan.model_validate_json(stored()).job
    assert Job.model_validate(job.model_dump()).rented.type == "n2-standard-8"
    assert fingerprint(stored(), "data") == fingerprint(stored("machine.spot=true"), "data")
    assert fingerprint(stored(), "data") != fingerprint(stored("machine.type=g2-standard-24"), "data")
