import numpy as np
import pytest

from tpuline.data.series import calendar


def seconds(times):
    return np.array(times, "datetime64[s]").astype(float)


def months(step=1, start="2019-01"):
    return np.datetime64(start) + step * np.arange(80)


def day(times):
    return times.astype("datetime64[D]")


HOURS = np.datetime64("2024-01-01T00") + np.arange(24 * 70)
CALENDARS = {
    "days": (np.datetime64("2024-01-01") + np.arange(80), 7),
    "working days": (np.busday_offset("2024-01-01", np.arange(80)), 5),
    "six days a week": (np.busday_offset("2024-01-01", np.arange(80), weekmask="1111110"), 6),
    "weeks": (np.datetime64("2024-01-07") + 7 * np.arange(80), 52),
    "every fourth week": (np.datetime64("2024-01-07") + 28 * np.arange(80), 13),
    "hours": (HOURS, 24),
    "quarters of an hour": (np.datetime64("2024-01-01T00:00") + 15 * np.arange(300), 96),
    "office hours": (HOURS[np.is_busday(day(HOURS)) & np.isin(np.arange(len(HOURS)) % 24, range(9, 17))], 40),
    "month starts": (months(), 12),
    "month ends": (day(months()) - 1, 12),
    "the 15th": (day(months()) + 14, 12),
    "last working days": (np.busday_offset(day(months()) - 1, 0, "backward"), 12),
    "quarter ends": (day(months(3)) - 1, 4),
    "years": (months(12, "1940-01"), 1),
}


@pytest.mark.parametrize("name", CALENDARS)
@pytest.mark.parametrize("lost", [0, 0.1])
def test_a_calendar_is_found_and_goes_on_as_the_series_does(name, lost):
    times, season = seconds(CALENDARS[name][0]), CALENDARS[name][1]
    past, ahead = times[:-12], times[-12:]
    for seed in range(5):
        kept = np.random.default_rng(seed).random(len(past)) >= lost
        kept[[0, -1]] = True
        found = calendar.calendar_of(past[kept], calendar.usual_calendar([past[kept]], dated=True))
        assert calendar.season_of(found) == season
        assert calendar.after(found, past[-1:], np.arange(1, 13)).tolist() == ahead.tolist()
        rows, spread = calendar.spread(found, past[kept], 100)
        assert (spread.tolist(), (rows >= 0).tolist()) == (past.tolist(), kept.tolist())


@pytest.mark.parametrize("name", ["month ends", "quarter ends", "weeks", "working days"])
@pytest.mark.parametrize("usual", ["month starts", "days"])
def test_a_series_keeps_its_own_calendar_among_others(name, usual):
    times = seconds(CALENDARS[name][0])
    found = calendar.calendar_of(times[:40], calendar.usual_calendar([seconds(CALENDARS[usual][0])], dated=True))
    assert calendar.after(found, times[39:40], np.arange(1, 9)).tolist() == times[40:48].tolist()


def test_plain_numbers_go_on_by_their_step():
    times = np.array([0.5, 1, 1.5, 2.5, 3])
    found = calendar.usual_calendar([times], dated=False)
    assert calendar.spelled(calendar.after(found, times[-1:], np.arange(1, 3)), dated=False) == [3.5, 4]


def test_a_stray_date_does_not_fill_the_memory():
    times = seconds(["1970-01-01T00", *HOURS[:50].astype(str)])
    rows, _ = calendar.spread(calendar.usual_calendar([times], dated=True), times, 10)
    assert rows.tolist() == [0, *[-1] * 10, *range(1, 51)]
