"""What the convert step decides before anything is rented."""

import pytest

from support.runs import days, new_run, write_job
from tpuline.components.convert.step import convert
from tpuline.components.evaluate.publish import publish
from tpuline.components.evaluate.step import evaluate
from tpuline.components.outcome import run_step
from tpuline.job import layout
from tpuline.job.documents.origin import SCHEDULE
from tpuline.job.documents.record import Evaluation, Record
from tpuline.serving.promotion.gate import Decision


@pytest.fixture
def retrain(tmp_path):
    """Converts, after a first run on 300 days has put a model in service."""
    first = new_run(write_job(tmp_path))
    record = run_step(convert, first)
    (tmp_path / "model").mkdir()
    (tmp_path / "model/saved_model.pb").touch()
    publish(first, tmp_path / "model", Evaluation(metrics={"rmse": 4}), lambda _: Decision(True, "first"))
    first.bucket.write(layout.trained("days", record.fingerprint), first.id.encode())
    return lambda rows, *overrides, **options: run_step(
        convert, new_run(write_job(tmp_path, rows), *overrides, **options)
    )


def test_the_same_data_code_and_job_are_unchanged(retrain):
    record = retrain(days(300))
    assert (record.status, record.evaluation.metrics) == ("unchanged", {"rmse": 4})
    assert (record.model.version, record.model.promoted) == (1, True)


@pytest.mark.parametrize("lost", ["registry.json", "versions/1/saved_model.pb"])
def test_a_run_whose_model_was_deleted_is_trained_again(retrain, home, lost):
    (home / "models/days" / lost).unlink()
    record = retrain(days(300))
    assert (record.status, record.failure) == ("running", None)
    assert any("registry.json is missing" in warning for warning in record.warnings) == (lost == "registry.json")


def test_a_damaged_registry_stops_even_a_forced_run_before_anything_is_rented(retrain, home):
    (home / "models/days/registry.json").write_text("{")
    assert "registry.json is damaged" in retrain(days(300), force=True).failure.message


@pytest.mark.parametrize(
    "override",
    ["schedule.cron=0 3 * * 1", "gate.max_drift=7", "budget.usd=7", "tpu.zones=[us-west4-a]", "tpu.spot=true"],
)
def test_a_key_that_cannot_change_the_model_is_nothing_new(retrain, override):
    assert retrain(days(300), override).status == "unchanged"


def test_a_new_row_in_the_same_file_a_new_setting_or_force_trains_again(retrain):
    changed = [retrain(days(300), override) for override in ("train.seed=1", "tpu.type=v5litepod-4")]
    for record in (retrain(days(301)), *changed, retrain(days(300), force=True)):
        assert (record.status, record.failure) == ("running", None)


def test_the_data_s_warnings_become_the_run_s(retrain):
    rows = days(330)
    rows[-1][2] = -999
    [warning] = retrain(rows).all_warnings
    assert "column 'wind': -999" in warning


def test_a_lost_column_stops_the_run_unless_the_job_drops_it(retrain):
    rows = [row[:2] + row[3:] for row in days(330)]
    assert "column 'wind' is gone" in retrain(rows).failure.message
    assert retrain(rows, "data.features=[high, from]").failure is None


def test_a_changed_type_stops_the_run(retrain):
    header, *rows = days(330)
    failure = retrain([header, *([*row[:2], "calm" if row[2] < 3 else "gusty", row[3]] for row in rows)]).failure
    assert "column 'wind' held numbers and now holds text" in failure.message


@pytest.mark.parametrize("since", [0, 300], ids=["all rows", "the new month"])
def test_fahrenheit_stops_the_run_unless_the_job_raises_the_limit(retrain, since):
    rows = days(330)
    for row in rows[1 + since :]:
        row[1] = round(row[1] * 1.8 + 32, 1)
    assert "column 'high' moved" in retrain(rows).failure.message
    allowed = retrain(rows, "gate.max_drift=20")
    assert (allowed.failure, allowed.drift[0].column) == (None, "high")


def test_ordinary_drift_is_reported_and_let_by(retrain):
    header, *rows = days(330)
    record = retrain([header, *([row[0], row[1], round(row[2] + 1, 1), row[3]] for row in rows)])
    assert (record.failure, record.drift[0].column) == (None, "wind")
    assert record.drift[0].distance == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize(("override", "fix"), [("split.test=0", "Raise data.split.test"), ("target=", "high, wind")])
def test_a_model_that_could_not_be_scored_is_not_trained(tmp_path, override, fix):
    failure = run_step(convert, new_run(write_job(tmp_path), f"data.{override}")).failure
    assert failure.exit_status == 2
    assert fix in failure.message


def test_drift_in_a_column_that_the_model_does_not_use_stops_nothing(retrain):
    header, *rows = days(330)
    record = retrain([header, *([*row[:2], row[2] + 50, row[3]] for row in rows)], "data.features=[high]")
    assert (record.failure, [drift.column for drift in record.drift]) == (None, ["high"])


@pytest.mark.parametrize(
    ("user", "overrides", "status"),
    [("ada", [], "unchanged"), (SCHEDULE, [], "running"), ("ada", ["schedule.cron=0 3 * * *"], "running")],
)
def test_a_script_with_no_data_is_never_unchanged_on_a_schedule(tmp_path, user, overrides, status):
    job = write_job(tmp_path / "job", job={"name": "own", "script": {"run": "true"}})
    for _ in range(2):
        (run := new_run(job, *overrides)).note(user=user)
        record = run_step(convert, run)
        run_step(evaluate, run)
        run.update(Record.fail_if_unfinished)  # Its turn is over.
    assert record.status == status
