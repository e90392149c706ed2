"""Nine weeks of 500 rows are in service, and a tenth arrives."""

import numpy as np
import pandas as pd
import pytest

from support import shared_data
from support.checks import compared, customers, said, saved
from tpuline.data.checks import sample

RANDOM = np.random.default_rng(1)
OLD = customers(4500)
KEYS = pytest.mark.parametrize("key", [None, ["id"]], ids=["no key", "key"])


def delivered(tmp_path, week, old=OLD, **data):
    return compared(tmp_path, old, pd.concat([old, week]), target="churn", **data)


@KEYS
@pytest.mark.parametrize(
    ("change", "finding"),
    [
        ({"refund": 0}, "column 'refund' is 0 in 100% of the 500 new rows (before, 89.8%)"),
        ({"plan": "basic"}, "column 'plan' is 'basic' in 100% of the 500 new rows (before, 59."),
        ({"plan": "Unknown"}, "column 'plan' is 'Unknown' in 100% of the 500 new rows (before, 0%)"),
        ({"plan": "BASIC"}, "column 'plan' is 'basic' in 100% of the 500 new rows (before, 59."),
        ({"age": None}, "column 'age' is empty in 100% of the 500 new rows (before, 0%)"),
        ({"plan": lambda rows: rows.plan.where(rows.id % 2 == 0)}, "column 'plan' is empty in 50% of the 500 new"),
        ({"spent": lambda rows: rows.spent.where(rows.id % 2 == 0, -1)}, "column 'spent' is -1 in 50% of the 500"),
        ({"spent": lambda rows: rows.spent * 100}, "column 'spent' changed its scale: its usual size is 2"),
        ({"spent": lambda rows: rows.spent / 1000}, "column 'spent' changed its scale: its usual size is 0.02"),
        ({"refund": lambda rows: rows.refund * 100}, "column 'refund' changed its scale"),
        ({"age": lambda rows: 2026 - rows.age}, "column 'age' moved 1"),
        ({"spent": lambda rows: -rows.spent}, "column 'spent' is negative in 100% of the 500 new rows (before, 0%)"),
        ({"spent": lambda rows: rows.spent.where(rows.id % 20 > 0, 10**7)}, "5% of the 500 new rows lie near 1e+07"),
        ({"age": lambda rows: -rows.age}, "column 'age' moved 6."),
        ({"plan": lambda rows: rows.plan.str.upper() + "-1"}, "such as 'BASIC-1' where it had 'basic'"),
        ({"churn": "no"}, "'churn' has a different balance in the 500 new rows: 'no' 100% (before, 7"),
        ({"churn": lambda rows: rows.churn.map({"yes": "no", "no": "yes"})}, "'churn' has a different balance"),
        ({"churn": lambda rows: (rows.churn == "yes").astype(int)}, "gained '0', '1', which may be new spellings"),
        ({"churn": None}, "500 rows are skipped, and 0 were"),
    ],
)
def test_an_accident_in_the_new_rows_is_named_with_both_figures(tmp_path, change, finding, key):
    comparison = delivered(tmp_path, customers(500, 4500).assign(**change), key=key)
    assert finding in said(comparison)
    assert len(comparison.findings) == 1


@KEYS
@pytest.mark.parametrize(
    "change",
    [
        {},
        {"spent": lambda rows: rows.spent * 1.5, "age": lambda rows: rows.age + 10},
        {"plan": lambda rows: rows.plan.where(rows.id % 3 > 0, "family")},
        {"plan": "family"},
        {"plan": lambda rows: rows.plan.str.upper(), "churn": lambda rows: rows.churn.str.title() + "."},
        {"churn": lambda rows: np.where(rows.spent > 30, "yes", "no")},
        {"age": lambda rows: rows.age.where(rows.id % 10 > 0)},
    ],
    ids=["the same", "a trend", "a new category", "nothing but it", "respelt", "another relation", "a few gaps"],
)
def test_healthy_change_goes_through(tmp_path, change, key):
    comparison = delivered(tmp_path, customers(500, 4500).assign(**change), key=key)
    assert (comparison.findings, comparison.predates) == ({}, False)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("month", lambda rows: np.array(["Jan", "Feb", "Mar"])[rows.id // 2250]),
        ("export", lambda rows: "2026-W" + (rows.id // 500).astype(str)),
        ("wave", lambda rows: rows.id // 500 + 1),
        ("rate", lambda rows: 3 + np.sin(rows.id // 500).round(2)),
        ("order_no", lambda rows: rows.id * 7 + 10**6 * (rows.id // 4500)),
        ("user_id", lambda rows: rows.id // 5 + 10**6 * (rows.id // 4500)),
        ("session", lambda rows: [f"s{each // 20:x}" for each in rows.id]),
    ],
)
def test_a_period_a_key_or_an_id_is_never_drift(tmp_path, name, values):
    rows = customers(5000).assign(**{name: values})
    assert compared(tmp_path, rows[:4500], rows, target="churn", features=["age", name]).findings == {}


def test_a_year_that_becomes_zero_is_no_new_year(tmp_path):
    rows = customers(2000).assign(year=lambda rows: (2020 + rows.id // 500) * (rows.id < 1500))
    assert "'year' is 0 in 100%" in said(compared(tmp_path, rows[:1500], rows, target="churn"))


def test_a_small_delivery_in_another_unit_is_no_period(tmp_path):
    week = customers(100, 4500).assign(age=lambda rows: rows.age / 100)
    assert "'age' changed its scale" in said(delivered(tmp_path, week))


@pytest.mark.parametrize("name", ["total_day_minutes", "sales_7_day", "hours_week"])
def test_an_amount_with_a_period_in_its_name_is_judged(tmp_path, name):
    rows = customers(2000).assign(**{name: lambda rows: rows.age * np.where(rows.id < 1500, 1, 1000)})
    assert f"'{name}' changed its scale" in said(compared(tmp_path, rows[:1500], rows, target="churn"))


def test_a_few_ids_are_categories_that_may_go_constant(tmp_path):
    rows = customers(2000).assign(plan_id=lambda rows: (rows.id % 3).where(rows.id < 1500, 1))
    assert "'plan_id' is 1 in 100%" in said(compared(tmp_path, rows[:1500], rows, target="churn"))


def test_one_split_s_file_may_be_cut_short(tmp_path):
    sources = ({"train": saved(tmp_path, rows), "test": saved(tmp_path, OLD)} for rows in (OLD, OLD[:1000]))
    assert "its train split has shrunk" in said(compared(tmp_path, *sources, target="churn"))


def test_a_clock_runs_on_though_the_history_is_short(tmp_path):
    rows = customers(1500).assign(elapsed=lambda rows: rows.id / 3 + 0.5)
    assert compared(tmp_path, rows[:500], rows, target="churn").findings == {}


@KEYS
def test_a_rolling_window_a_few_odd_rows_and_labels_that_come_late_go_through(tmp_path, key):
    assert compared(tmp_path, OLD, customers(4500, 500), target="churn", key=key).findings == {}
    assert delivered(tmp_path, customers(8, 4500).assign(age=None, churn="yes"), key=key).findings == {}
    matured = OLD.assign(churn=OLD.churn.where(OLD.id % 20 > 0, "yes"))
    assert compared(tmp_path, OLD, pd.concat([matured, customers(30, 4500)]), target="churn", key=key).findings == {}


def test_the_new_rows_are_found_though_an_unused_column_changes_in_every_row(tmp_path):
    old, week = OLD.assign(exported="2026-01-01"), customers(500, 4500).assign(churn="no")
    new = pd.concat([OLD, week]).assign(exported="2026-01-08").sample(frac=1, random_state=0)
    assert "the 500 new rows" in said(compared(tmp_path, old, new.assign(id=np.arange(5000)), target="churn"))


def test_with_a_key_old_rows_that_were_rewritten_are_judged_too(tmp_path):
    comparison = compared(tmp_path, OLD, OLD.assign(spent=OLD.spent * 100), target="churn", key=["id"])
    assert "'spent' changed its scale: its usual size is 2002 in the 4,500 earlier rows, and was 20.03" in said(
        comparison
    )


def test_data_that_shrinks_stops_unless_it_only_lost_copies(tmp_path):
    assert said(compared(tmp_path, OLD, OLD[:2000], target="churn")) == "it has shrunk from 4,500 rows to 2,000"
    comparison = compared(tmp_path, pd.concat([OLD, OLD]), OLD, target="churn")
    assert (comparison.findings, comparison.predates) == ({}, False)


def test_a_column_that_comes_back_to_life_is_no_accident(tmp_path):
    assert compared(tmp_path, OLD.assign(refund=0), customers(5000), target="churn").findings == {}


@KEYS
@pytest.mark.parametrize("lost", [0, None])
def test_rows_that_were_mended_are_not_taken_for_new_ones(tmp_path, key, lost):
    # Few distinct rows, and a column that only those who leave have a value in.
    rows = OLD.assign(spent=OLD.spent // 20, refund=(OLD.churn == "yes") * (OLD.id % 9 + 1))
    broken = rows.assign(refund=rows.refund.mask(rows.id >= 1000, lost))
    assert compared(tmp_path, broken, rows, target="churn", key=key).findings == {}


def test_a_key_that_is_renumbered_in_each_export_hides_no_new_row(tmp_path):
    new = (
        pd.concat([OLD, customers(500, 4500).assign(age=None)])
        .sample(frac=1, random_state=0)
        .assign(id=np.arange(5000))
    )
    assert "100% of the 500 new rows" in said(compared(tmp_path, OLD, new, target="churn", key=["id"]))


def test_an_older_copy_is_known_and_a_cleaning_is_none(tmp_path):
    assert compared(tmp_path, OLD, OLD[:4000], target="churn").predates
    assert compared(tmp_path, OLD, OLD[:4000].assign(age=OLD.age.where(OLD.id > 3, 30)), target="churn").predates
    assert compared(tmp_path, customers(4000, 1000), customers(4000, 500), target="churn").predates
    dirty = OLD.assign(age=OLD.age.where(OLD.id < 4000, -1))
    assert not compared(tmp_path, dirty, OLD[:4000], target="churn").predates


def test_two_samples_of_large_data_hold_the_same_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(sample, "MAX_ROWS", 1200)
    comparison = delivered(tmp_path, customers(500, 4500).assign(age=None))
    assert "column 'age' is empty in 100% of the" in said(comparison)


def test_free_text_that_is_garbled_or_all_the_same_is_named(tmp_path):
    words = ["late", "broken", "café", "great", "again", "parcel", "never", "thanks"]
    rows = customers(1200).assign(note=[" ".join(RANDOM.choice(words, 9)) for _ in range(1200)])
    data = {"target": "churn", "features": ["age", "note"], "types": {"note": "text"}}
    assert compared(tmp_path, rows[:1000], rows, **data).findings == {}
    garbled = rows.note.where(rows.id < 1000, rows.note.str.encode("utf-8").str.decode("latin-1"))
    assert "'note' is garbled in" in said(compared(tmp_path, rows[:1000], rows.assign(note=garbled), **data))


@pytest.mark.slow
@pytest.mark.real_files
def test_twenty_healthy_weeks_of_adult_stop_nothing(tmp_path):
    lines = shared_data("tables/adult-train.csv").read_text().splitlines(keepends=True)
    data = {"columns": [*"abcdefghijklmn", "income"], "target": "income"}
    for week in range(2, 22):
        assert (
            compared(tmp_path, "".join(lines[: 300 * week]), "".join(lines[: 300 * week + 300]), **data).findings == {}
        )
