from support import discovery
from support.runs import write_job
from support.stack import open_cloud
from tpuline.cloud.storage.opening import open_bucket
from tpuline.components.outcome import conclude
from tpuline.components.perform import begin
from tpuline.data.runners import dataflow
from tpuline.job import layout
from tpuline.pipelines.plan import make_plan
from tpuline.pipelines.submit import new_record

JOB = "{name: days, data: {kind: table, source: days.csv, target: high, engine: beam}, model: {recipe: mlp}}"


def test_a_stack_that_is_not_set_up_for_dataflow_is_not_asked_for_jobs(tmp_path):
    with open_cloud(tmp_path) as cloud:
        bucket = open_bucket(cloud.deployment.bucket)
        record = new_record(bucket, make_plan(write_job(tmp_path, job=JOB)))
        conclude(begin(bucket.url, record.plan, record.run, "refused"))
    assert cloud.google.journal == []


def test_the_dataflow_job_of_a_step_that_was_killed_is_cancelled_and_no_other(tmp_path):
    with open_cloud(tmp_path) as cloud:
        cloud.deployment.subnetworks["us-central1"] = "dataflow"
        bucket = open_bucket(cloud.deployment.bucket)
        bucket.save(layout.DEPLOYMENT, cloud.deployment)
        record = new_record(bucket, make_plan(write_job(tmp_path, job=JOB)))
        for owner in ("killed", "another"):
            name = dataflow.options(cloud.deployment, bucket.url, tmp_path, owner)["job_name"]
            cloud.google.dataflow[owner] = {"name": name, "currentState": "JOB_STATE_RUNNING"}
        conclude(begin(bucket.url, record.plan, record.run, "killed"))
    states = [job["currentState"] for job in cloud.google.dataflow.values()]
    assert states == ["JOB_STATE_CANCELLED", "JOB_STATE_RUNNING"]
    assert [discovery.faults(["dataflow.v1b3"], request) for request in cloud.google.journal] == [[], []]
