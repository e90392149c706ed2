"""A year of monthly retraining on Melbourne's temperatures, through the request that a schedule stores."""

import csv

import pytest

from support import shared_data, tpuline_json
from support.replay import replay, stored_request
from tpuline.cloud.bucket import local_bucket
from tpuline.cloud.clients import Apis
from tpuline.cloud.emulator.local import local_deployment, serve
from tpuline.cloud.emulator.state import read_journal
from tpuline.cloud.fleet import holdings
from tpuline.cloud.lease import Clock
from tpuline.components.run import read_records
from tpuline.pipelines.plan import make_plan
from tpuline.serving.versions import read_registry

pytestmark = pytest.mark.slow

JOB = """name: melbourne
data: {kind: timeseries, source: melbourne.csv, target: Temp}
model: {recipe: simple_rnn}
train: {epochs: 6, batch_size: 32, checkpoint_steps: 100}
schedule: {cron: "0 3 1 * *"}
"""
NO_NEW_DATA, FAHRENHEIT, RUINOUS_RATE, PREEMPTED = 3, 5, 8, 10


@pytest.mark.real_files
@pytest.mark.timeout(900)
def test_a_year_alone_rents_only_for_good_new_data_and_never_serves_a_worse_model(tmp_path, home):
    with shared_data("timeseries/daily-min-temperatures.csv").open() as file:
        header, *rows = csv.reader(file)
    (tmp_path / "job.yaml").write_text(JOB)
    bucket = local_bucket()
    deployment = local_deployment(bucket)

    def deliver(month):
        def reading(day, celsius):
            return float(celsius) * 1.8 + 32 if month == FAHRENHEIT and day >= f"1990-{month:02}" else celsius

        known = [(day, reading(day, celsius)) for day, celsius in rows if day[:7] <= f"1990-{month:02}"]
        with (tmp_path / "melbourne.csv").open("w") as file:
            csv.writer(file).writerows([header, *known])

    def schedule(*overrides):
        draft = make_plan(tmp_path / "job.yaml", overrides)
        draft.store(bucket)
        return stored_request(deployment, draft)

    deliver(1)
    usual, ruinous = schedule(), schedule("train.learning_rate=0.5")
    records, rented, served = {}, {}, {}
    for month in range(1, 13):
        if month != NO_NEW_DATA:
            deliver(month)
        calls = len(read_journal(home))
        with serve(home, ["preempt@250"] if month == PREEMPTED else []):
            replay(ruinous if month == RUINOUS_RATE else usual)
            rented[month] = len(read_journal(home)) > calls
            assert holdings(Apis(deployment), Clock()) == []
        records[month], served[month] = read_records(bucket)[0], read_registry(bucket, "melbourne").current

    statuses = dict.fromkeys(records, "succeeded") | {NO_NEW_DATA: "unchanged", FAHRENHEIT: "failed"}
    assert {month: record.status for month, record in records.items()} == statuses
    assert [month for month in rented if not rented[month]] == [NO_NEW_DATA, FAHRENHEIT]
    assert "column 'Temp' moved" in records[FAHRENHEIT].failure.message
    assert not records[RUINOUS_RATE].model.promoted
    assert records[PREEMPTED].receipt.resumed_from == [200]
    for month in (NO_NEW_DATA, FAHRENHEIT, RUINOUS_RATE):
        assert served[month] == served[month - 1]
    assert all(version.metrics["rmse"] < version.baseline["rmse"] for version in served.values())
    assert "not worse than version 1" in records[2].model.reason
    listed = tpuline_json("models", "melbourne")
    assert (len(listed["versions"]), listed["current"]) == (10, served[12].version)
