import pytest

from support.runs import JOB, write_job
from tpuline.cloud.catalog.renting import dearest_price
from tpuline.cloud.storage.opening import local_bucket
from tpuline.job.errors import BadInput
from tpuline.pipelines.plan import make_plan

OWN_MODEL = JOB.replace("recipe: simple_rnn", 'build: "model.py:build"')


@pytest.mark.parametrize(
    ("overrides", "replicas", "expected"),
    [
        (["train.batch_size=20"], 8, "Use 16 or 24."),
        (["train.batch_size=3", "tpu.type=v3-8"], None, r"8 replicas of v3-8 cannot share a batch of 3 evenly. Use 8."),
        (["data.source=dayz.csv"], None, r"dayz\.csv"),
        (["tpu.node=big"], None, "Declare it in tpuline:nodes"),
        (["tpu.after=keep"], None, "tpu.after: it applies only with tpu.node"),
        (["tpu={node: big, idle_minutes: 5}"], None, "tpu.idle_minutes: it applies only to a rented node"),
        (["machine={type: g2-standard-8, fall_back: true}"], None, "machine.fall_back: it is for spot"),
        (["include=[days.csv]"], None, "sends no files"),
        (["model={build: 'absent.py:build'}"], None, r"model\.build: .*absent\.py does not exist"),
    ],
)
def test_what_cannot_work_is_refused_with_the_files_name(tmp_path, overrides, replicas, expected):
    with pytest.raises(BadInput, match=expected) as refusal:
        make_plan(write_job(tmp_path), overrides, replicas=replicas, nodes={})
    assert "job.yaml" in str(refusal.value)


def test_code_is_known_by_its_content_and_not_by_the_data_beside_it(tmp_path):
    job = write_job(tmp_path, job=OWN_MODEL)
    (tmp_path / "model.py").write_text("def build(spec): ...")
    before = make_plan(job).plan.code
    (tmp_path / "days.csv").write_text("date,high\n")
    assert make_plan(job).plan.code == before
    (tmp_path / "model.py").write_text("def build(spec): pass")
    assert make_plan(job).plan.code != before


def test_a_hosted_plan_names_no_local_file(tmp_path):
    bucket = local_bucket()
    draft = make_plan(write_job(tmp_path)).hosted("gs://results")
    draft.store(bucket)
    assert bucket.read(draft.plan.job.data.source.removeprefix("gs://results/")) == (tmp_path / "days.csv").read_bytes()
    assert str(tmp_path) not in draft.plan.model_dump_json()


def test_data_that_changes_before_its_upload_is_not_kept_under_its_old_name(tmp_path):
    bucket, draft = local_bucket(), make_plan(write_job(tmp_path)).hosted("gs://results")
    (tmp_path / "days.csv").write_text("date,high\n")
    with pytest.raises(BadInput, match=r"days\.csv changed"):
        draft.store(bucket)
    assert not any(map(bucket.exists, draft.files))


@pytest.mark.parametrize(
    ("machine", "too_little"),
    [
        ("{type: e2-standard-4}", "{spot_hourly_usd: 1}"),
        ("{type: n2-standard-8, zones: [us-central1-a, africa-south1-a]}", "{}"),
        ("{type: a2-highgpu-1g, zones: [us-west3-b], spot: true}", "{}"),
        ("{type: g2-standard-4, spot: true, fall_back: true}", "{spot_hourly_usd: 1}"),
    ],
)
def test_a_machine_with_no_known_price_needs_the_jobs_own(tmp_path, machine, too_little):
    file = write_job(tmp_path, job=f"{JOB}machine: {machine}\n")
    with pytest.raises(BadInput, match=r"job\.yaml: budget\.hourly_usd: no price is known"):
        make_plan(file, [f"budget={too_little}"])
    job = make_plan(file, ["budget.hourly_usd=7"]).plan.job
    assert dearest_price(job.rented, job.budget) == 7
