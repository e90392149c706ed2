import numpy as np
import pandas as pd
import pytest

from support import shared_data
from support.checks import compared, said

DAYS = np.arange(760)
NOISE = np.random.default_rng(0).normal(size=(30, len(DAYS)))
SEASON = 15 + 8 * np.sin(DAYS / 58) + 2 * NOISE[0]
PANEL = {"target": "heat", "series": "shop", "horizon": 2}


def weather(heat=SEASON):
    return pd.DataFrame({"day": pd.date_range("2024-01-01", periods=len(DAYS)), "heat": heat.round(2)})


def shops():
    return pd.concat(weather(9 * (shop + 1) * (9 + NOISE[shop]))[:100].assign(shop=f"s{shop}") for shop in range(30))


def delivered(tmp_path, rows, old=730, **data):
    return compared(tmp_path, rows[:old], rows, "timeseries", target="heat", **data)


@pytest.mark.parametrize("data", [{}, {"horizon": 3}], ids=["plain", "with a horizon"])
@pytest.mark.parametrize(
    ("change", "finding"),
    [
        (lambda heat: heat * 1.8 + 32, "column 'heat' moved"),
        (lambda heat: heat / 10, "column 'heat' changed its scale: its usual size is 1."),
        (lambda heat: heat * 0 + 17, "column 'heat' is 17 for 30 steps on end, and never was for more than "),
    ],
)
def test_a_month_in_another_unit_or_a_stuck_sensor_is_named(tmp_path, change, finding, data):
    rows = weather()
    rows.loc[730:, "heat"] = change(rows.heat[730:])
    assert finding in said(delivered(tmp_path, rows, **data))


def test_a_column_that_goes_empty_is_named(tmp_path):
    rows = weather().assign(wind=np.where(DAYS < 752, NOISE[1].round(2), np.nan))
    assert (
        said(delivered(tmp_path, rows, 752))
        == "column 'wind' is empty for 8 steps on end, and never was for more than 0"
    )


@pytest.mark.parametrize(
    "heat",
    [SEASON, 5 + DAYS + NOISE[0], 1.01**DAYS * (20 + NOISE[0]), np.maximum(NOISE[0] - 0.8, 0) * 9],
    ids=["a season", "a trend", "growth", "rain"],
)
@pytest.mark.parametrize("old", [60, 400, 753, 759])
def test_a_season_or_a_trend_goes_through(tmp_path, heat, old):
    assert delivered(tmp_path, weather(heat)[: old + 200], old).findings == {}


def test_a_rolling_window_goes_through_and_an_older_one_is_known(tmp_path):
    earlier, later = weather()[:400], weather()[30:430]
    onward, back = (compared(tmp_path, *pair, "timeseries") for pair in ((earlier, later), (later, earlier)))
    assert (onward.findings, onward.predates, back.predates) == ({}, False, True)


@pytest.mark.parametrize("change", [lambda heat: heat * 1000, lambda heat: heat / 1000, lambda heat: heat * 1.8 + 32])
def test_one_new_step_is_enough_for_a_glaring_change(tmp_path, change):
    rows = weather(20 + NOISE[0])[:121]
    rows.loc[120, "heat"] = change(rows.heat[120])
    assert "column 'heat'" in said(delivered(tmp_path, rows, 120))


def test_a_date_that_was_typed_a_year_late_hides_nothing_and_its_repair_is_no_older(tmp_path):
    sound = weather()[:430]
    typo = sound.assign(day=sound.day.where(sound.index != 399, sound.day + pd.Timedelta(days=365)))
    mended = compared(tmp_path, typo[:400], sound, "timeseries")
    assert (mended.findings, mended.predates) == ({}, False)
    broken = typo.assign(heat=typo.heat.mask(typo.index >= 400, typo.heat * 100))
    assert "column 'heat'" in said(compared(tmp_path, typo[:400], broken, "timeseries"))


@pytest.mark.parametrize(
    ("change", "finding"),
    [
        (
            lambda rows: rows.assign(heat=rows.heat.where(rows.index < 90)),
            "300 rows are skipped, and 0 were ('heat' is",
        ),
        (lambda rows: rows.assign(shop=rows.shop.str.upper()), "only 0 of the 30 series are still there under their"),
        (lambda rows: rows[(rows.index < 90) | (rows.shop.str.len() == 2)], "only 10 of the 30 series that were up to"),
    ],
)
def test_shops_that_lose_their_values_their_names_or_their_new_rows_are_counted(tmp_path, change, finding):
    rows = shops()
    assert finding in said(compared(tmp_path, rows[rows.index < 90], change(rows), "timeseries", **PANEL))


def test_a_history_that_was_rescaled_is_named(tmp_path):
    rows = weather()
    assert "earlier rows" in said(compared(tmp_path, rows, rows.assign(heat=rows.heat * 1000), "timeseries"))


def test_one_of_many_shops_may_close_but_one_day_of_all_in_cents_is_named(tmp_path):
    rows, data = shops(), PANEL
    closed = rows.assign(heat=rows.heat.mask((rows.shop == "s3") & (rows.index >= 90), 0))
    assert compared(tmp_path, rows[rows.index < 90], closed, "timeseries", **data).findings == {}
    cents = rows.assign(heat=rows.heat.mask(rows.index == 99, rows.heat * 100))
    assert "(30 of 30 series do the same)" in said(
        compared(tmp_path, rows[rows.index < 99], cents, "timeseries", **data)
    )


@pytest.mark.slow
@pytest.mark.real_files
@pytest.mark.parametrize(("name", "week", "target"), [("ETTh1", 168, "OT"), ("daily-min-temperatures", 7, "Temp")])
def test_twenty_healthy_weeks_stop_nothing(tmp_path, name, week, target):
    lines = shared_data(f"timeseries/{name}.csv").read_text().splitlines(keepends=True)
    for end in range(1 + 12 * week, 1 + 32 * week, week):
        old, new = "".join(lines[:end]), "".join(lines[: end + week])
        assert compared(tmp_path, old, new, "timeseries", target=target).findings == {}
