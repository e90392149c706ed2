"""A history of weekly exports through the convert step. A version is an untrained model's card."""

import json
import subprocess
import sys
import threading
import time

import pandas as pd
import pytest

from support import tpuline_json
from support.checks import customers
from support.runs import new_run, write_job
from tpuline.components.convert import step
from tpuline.components.convert.step import convert
from tpuline.components.evaluate.publish import publish
from tpuline.components.outcome import run_step
from tpuline.components.report.page import render_report
from tpuline.data.tfrecord.examples import read_examples
from tpuline.job import layout
from tpuline.job.documents.card import CARD, card_of
from tpuline.job.documents.record import Evaluation
from tpuline.job.schedule import failure_mark
from tpuline.serving.promotion.gate import Decision
from tpuline.serving.registry.versions import read_registry

JOB = {"name": "churn", "data": {"kind": "table", "source": "rows.csv", "target": "churn"}, "model": {"recipe": "mlp"}}
WEEK = 400


@pytest.fixture
def deliver(tmp_path):
    def deliver(rows, *overrides, accept=False, serve=True):
        run = new_run(write_job(tmp_path / "job", job=JOB, files={"rows.csv": rows.to_csv(index=False)}), *overrides)
        run.note(accepter="ada" if accept else None)
        if (record := run_step(convert, run)).status == "running" and serve:
            (model := tmp_path / run.id).mkdir()
            (model / CARD).write_text(card_of(run.model_manifest(), {}, run.plan.job.data).model_dump_json())
            publish(run, model, Evaluation(), lambda _: Decision(True, "good"))
            run.bucket.write(layout.trained("churn", record.fingerprint), run.id.encode())
        return run

    return deliver


def weeks(count, **last):
    return pd.concat([customers(WEEK * (count - 1)), customers(WEEK, WEEK * (count - 1)).assign(**last)])


def splits(run):
    """Each row's, by its id."""
    manifest = run.manifest()
    files = {split: f"{layout.dataset(manifest.digest)}/{shards[0].path}" for split, shards in manifest.shards.items()}
    records = ((split, read_examples(run.bucket.root / file, file)) for split, file in files.items())
    return {features["id"][1][0]: split for split, each in records for features, _ in each}


def test_accepted_data_goes_through_once_under_a_name_and_its_repair_needs_none(deliver):
    deliver(weeks(3))
    broken = weeks(4, spent=lambda rows: rows.spent * 1000, churn=lambda rows: rows.churn + "!")
    assert "'spent' changed its scale" in deliver(broken).record().failure.message

    accepted = deliver(broken, accept=True)
    version = read_registry(accepted.bucket, "churn").current
    assert (version.version, version.accepted.by, len(version.accepted.findings)) == (2, "ada", 2)
    assert accepted.model_manifest().column("churn").vocabulary == ["no", "yes", "no!", "yes!"]
    assert deliver(weeks(5, age=None)).record().failure

    repaired = deliver(weeks(5))
    assert repaired.record().model.promoted and not repaired.record().accepted
    assert repaired.model_manifest().column("churn").vocabulary == ["no", "yes"]
    assert any("lost 'no!', 'yes!'" in each and "agrees with version 1" in each for each in repaired.record().warnings)


def test_numbered_classes_that_were_spelt_out_for_a_week_are_named_and_may_be_mended(deliver):
    def numbered(count):
        return weeks(count).assign(churn=lambda rows: (rows.churn == "yes").astype(int))

    deliver(numbered(3))
    broken = weeks(4)
    assert "column 'churn' gained 'no', 'yes'" in deliver(broken).record().failure.message
    deliver(broken, accept=True)
    assert deliver(numbered(5)).model_manifest().column("churn").vocabulary == ["0", "1"]


def test_what_the_served_data_settled_holds_for_an_export_that_leaves_it_open(deliver):
    def export(count, day, spent, churn):
        rows = weeks(count).assign(day=day, spent=lambda rows: rows.spent.map(spent))
        return rows.assign(churn=[churn(number)[label == "yes"] for number, label in enumerate(rows.churn)])

    mixed, features = [("False", "True"), ("0", "1")], "data.features=[day,spent,plan]"
    deliver(export(3, "25/03/2024", lambda x: f"{x:.2f}".replace(".", ","), lambda n: mixed[n % 2]), features)
    later = export(3, "04/03/2024", lambda x: f"{x:.3f}".replace(".", ","), lambda n: mixed[1])
    manifest = (run := deliver(later, features, accept=True)).manifest()
    assert (manifest.column("day").min, manifest.column("churn").vocabulary) == (1_709_510_400, ["false", "true"])
    assert manifest.column("spent").mean == pytest.approx(weeks(3).spent.mean(), rel=0.05)
    assert all("'day'" in finding for finding in getattr(run.record().accepted, "findings", []))
    assert deliver(later, features).record().status == "unchanged"


def test_classes_codes_zones_and_each_columns_date_order_stay_as_the_served_data_had_them(deliver):
    def export(day, code, at, **changes):
        return weeks(3).assign(day=day, other="03/25/2024", code=code, at=at, **changes)

    features, codes = "data.features=[day,other,code,at,spent]", ["02134", "94110"] * 600
    deliver(export("25/03/2024", codes, "2024-07-05 08:00 CST"), features)
    flags = weeks(3).churn.map({"yes": "True", "no": "False"}).where(weeks(3).id % 50 == 0, weeks(3).churn)
    manifest = deliver(export("04/03/2024", "94110", "2024-01-05 08:00 CST", churn=flags), features).manifest()
    assert [manifest.column(name).min for name in ("day", "at")] == [1_709_510_400, 1_704_412_800]
    assert [manifest.column(name).vocabulary for name in ("code", "churn")] == [["94110"], ["no", "yes"]]


def test_another_currency_stops_a_retraining(deliver):
    deliver(weeks(3).assign(spent=lambda rows: rows.spent.map("EUR {:.2f}".format)))
    dollars = weeks(4).assign(spent=lambda rows: rows.spent.map("USD {:.2f}".format))
    assert "'spent' was in EUR and is now in USD" in deliver(dollars).record().failure.message


def test_a_retraining_holds_out_groups_only_if_the_version_in_service_did(deliver):
    def grouped(count):
        units = (rows := weeks(count)).id % 50
        return rows.assign(unit="u" + units.astype(str), churn=units // 25)

    deliver(grouped(2), "data.groups=[]")
    run = deliver(grouped(3))
    assert not run.manifest().groups_held_out and any("data.key to [unit]" in each for each in run.record().warnings)


def test_the_same_files_read_in_another_way_are_no_accident(deliver):
    rows = weeks(3).assign(age=lambda rows: rows.age.where(rows.id % 2 == 0, -999))
    deliver(rows)
    assert deliver(rows, "data.missing=[-999]").record().model.promoted


def test_a_short_export_is_not_excused_by_the_small_data_of_the_first_weeks(deliver):
    for count in 1, 2, 4:
        deliver(weeks(count))
    assert "it has shrunk from 1,600 rows to 500" in deliver(customers(500)).record().failure.message


def test_an_older_export_trains_and_displaces_nothing(deliver):
    deliver(weeks(5))
    model = deliver(weeks(4)).record().model
    assert not model.promoted and "its data is older than that of version 1" in model.reason
    assert deliver(weeks(6)).record().model.promoted


def test_a_new_column_is_reported_and_changes_neither_the_inputs_nor_the_splits(deliver):
    first = deliver(weeks(3))
    wider = weeks(4).assign(tenure=lambda rows: rows.id * 7919 % 60).iloc[:, ::-1].rename(columns={"age": "Age"})
    second = deliver(wider)

    assert second.model_manifest().features == first.model_manifest().features == ["age", "spent", "refund", "plan"]
    assert splits(first).items() <= splits(second).items()
    assert any(each.startswith("column 'tenure': It is new") for each in second.record().warnings)
    assert deliver(wider).record().status == "unchanged"
    assert tpuline_json("convert", first.bucket.root.parent / "job/job.yaml")["digest"] == second.record().dataset
    assert "tenure" in deliver(wider, "data.features=[age, tenure]").manifest().features


@pytest.mark.parametrize("rename", ["{years: age}", "{age: years}"], ids=["back to the model's name", "old to new"])
def test_a_renamed_column_stops_the_run_until_the_job_follows_it_and_no_row_moves(deliver, rename):
    first, renamed = deliver(weeks(3)), weeks(4).rename(columns={"age": "years"})
    assert "column 'age' is gone" in deliver(renamed).record().failure.message

    second = deliver(renamed, f"data.rename={rename}")
    assert second.record().model.promoted and second.manifest().features == first.manifest().features
    assert splits(first).items() <= splits(second).items()
    assert json.loads(second.bucket.read(f"{layout.version('churn', 2)}/{CARD}"))["data"]["rename"] == {"years": "age"}


def test_an_excluded_column_is_stored_nowhere_and_no_row_moves(deliver):
    first = deliver(weeks(3))
    second = deliver(weeks(4), "data.exclude=[plan]")
    assert second.manifest().features == ["age", "spent", "refund"]
    assert splits(first).items() <= splits(second).items()
    assert not any(
        b"basic" in second.bucket.read(each.key)
        for each in second.bucket.entries(layout.dataset(second.record().dataset))
    )
    assert (
        "'refund' is gone" in deliver(weeks(5).drop(columns="refund"), "data.exclude=[plan]").record().failure.message
    )
    assert deliver(weeks(5).drop(columns="refund"), "data.exclude=[plan, refund]").record().model.promoted


def test_a_new_key_or_a_new_column_of_doubtful_dates_changes_no_input(deliver):
    first = deliver(weeks(3))
    wider = weeks(4).assign(tenure=lambda rows: rows.id % 60, born="12/01/1977")
    second = deliver(wider, "data.key=[id]")
    assert second.record().model.promoted and second.manifest().features == first.manifest().features
    assert any(each.startswith("column 'born': It is new") for each in second.record().warnings)


def test_a_scheduled_run_that_stops_says_why_in_the_one_line_that_the_alert_looks_for(deliver):
    deliver(weeks(3))
    run = deliver(weeks(4, age=None))
    release = "import sys; from tpuline.components.perform import *; finish(open_run(*sys.argv[1:]))"
    output = subprocess.check_output(
        [sys.executable, "-c", release, run.bucket.url, run.plan_digest, run.id, "a"], text=True
    )
    [line] = [line for line in output.splitlines() if line.startswith(failure_mark(run.bucket.url, "churn"))]
    assert "column 'age' is empty in 100% of the 400 new rows" in line


def test_a_category_that_outgrows_the_guess_stays_an_input(deliver):
    deliver(weeks(3).assign(town=lambda rows: "t" + (rows.id % 400).astype(str)))
    grown = weeks(6).assign(town=lambda rows: "t" + rows.id.where(rows.id >= 1200, rows.id % 400).astype(str))
    assert deliver(grown).manifest().features[-1] == "town"


def test_a_column_that_the_model_does_not_use_leaves_no_value_behind(deliver):
    def rows(count):
        made = weeks(count).assign(
            mail=lambda rows: [f"p{each % 90}@example.org" for each in rows.id], born="1971-03-04"
        )
        made.loc[5, "born"] = "secret-day"
        return made.assign(
            phone=lambda rows: [f"0555{each:04}" for each in rows.id], salary=lambda rows: 98_765 + rows.id
        )

    for job in [], ["data.features=[age, plan]"]:
        unused = ["055500", "1971-", "secret-day"] + ["example.org", "98765", "98,765"] * bool(job)
        for count in 3, 4:
            run = deliver(rows(count + 2 * bool(job)), *job)
            card = run.bucket.read(f"{layout.version('churn', run.record().model.version)}/{CARD}").decode()
            shown = (
                card
                + run.record().model_dump_json(include={"warnings", "drift"})
                + render_report(run.bucket, run.record())
            )
            assert [value for value in unused if value in shown] == []


@pytest.mark.parametrize("cut_off", [1, 500], ids=["skipped", "too many"])
def test_nor_does_a_row_that_was_cut_off(tmp_path, cut_off):
    rows = weeks(3).assign(mail="someone@example.org").iloc[:, ::-1].to_csv(index=False).splitlines(keepends=True)
    text = "".join([*rows[:900], *["lost@example.org,yes\n"] * cut_off, *rows[900:]])
    run = new_run(write_job(tmp_path, job=JOB, files={"rows.csv": text}), "data.features=[age]")
    page = render_report(run.bucket, run_step(convert, run))
    assert "line 901: it does not have" in page and "example.org" not in page


def test_a_slice_that_the_data_lacks_stops_the_run_before_anything_is_rented(deliver):
    failure = deliver(weeks(3), "gate.slices=[plans]").record().failure
    assert failure.exit_status == 2 and "Did you mean 'plan'?" in failure.message


@pytest.mark.parametrize(("end", "status"), [("succeeds", "unchanged"), ("fails", "running")])
def test_a_second_run_of_the_same_job_waits_for_the_first(deliver, monkeypatch, end, status):
    monkeypatch.setattr(step, "TURN_SECONDS", 0.02)
    monkeypatch.setattr(step, "PROGRESS_SECONDS", 0)
    first = deliver(weeks(3), serve=False)
    fingerprint, second = (
        first.note(execution="execution").fingerprint,
        new_run(first.bucket.root.parent / "job/job.yaml"),
    )
    (thread := threading.Thread(target=run_step, args=(convert, second))).start()
    while thread.is_alive() and f"waiting for run {first.id}" not in second.record().model_dump_json():
        time.sleep(0.02)
    assert thread.is_alive()

    if end == "succeeds":
        first.bucket.write(layout.trained("churn", fingerprint), first.id.encode())
    first.note(status="succeeded" if end == "succeeds" else "failed")
    thread.join()
    assert second.record().status == status
