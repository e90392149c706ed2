"""A series is stored oldest first, however its time is written, or else is refused."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.datasets import csv_of, read_rows
from tpuline.data.rows.dates import first_year_of
from tpuline.job.errors import BadInput

LOADS = [n * 37 % 101 + 0.5 for n in range(60)]
# Summer time ends among them, in Berlin.
HOURS = [datetime(2022, 10, 29, tzinfo=UTC) + timedelta(hours=n) for n in range(60)]
MONTHS = [datetime(1966 + n // 12, n % 12 + 1, 1, tzinfo=UTC) for n in range(60)]


def local(form, zone="Europe/Berlin"):
    return lambda time: time.astimezone(ZoneInfo(zone)).strftime(form)


SPELLINGS = {
    "abbreviation": ("at", HOURS, local("%Y-%m-%d %H:%M:%S %Z")),
    "American": ("at", HOURS, local("%m/%d/%Y %I:%M %p %Z", "America/Los_Angeles")),
    "Irish": ("at", HOURS, local("%d %b %Y %H:%M %Z", "Europe/Dublin")),
    "place": ("at", HOURS, local("%Y-%m-%d %H:%M Asia/Kolkata", "Asia/Kolkata")),
    "Java": ("at", HOURS, local("%a %b %d %H:%M:%S %Z %Y")),
    "Go": ("at", HOURS, local("%Y-%m-%d %H:%M:%S %z %Z")),
    "JavaScript": ("at", HOURS, local("%a %b %d %Y %H:%M:%S GMT%z (Central European Time)")),
    "RFC 9557": ("at", HOURS, local("%Y-%m-%dT%H:%M:%S%z[Europe/Berlin]")),
    "seconds": ("created", HOURS, lambda time: time.timestamp()),
    "milliseconds": ("x7", HOURS, lambda time: int(time.timestamp()) * 10**3),
    "microseconds": ("ts", HOURS, lambda time: int(time.timestamp()) * 10**6),
    "nanoseconds": ("event_time", HOURS, lambda time: int(time.timestamp()) * 10**9),
    "hours in digits": ("stamp", HOURS, lambda time: f"{time:%Y%m%d%H}"),
    "days in digits": ("date", MONTHS, lambda time: f"{time:%Y%m%d}"),
    "months in digits": ("month", MONTHS, lambda time: f"{time:%Y%m}"),
    "SAS": ("date", MONTHS, lambda time: f"{time:%d%b%Y}".upper()),
    "POSIX": ("at", HOURS, local("%Y-%m-%d %H:%M Etc/GMT+5", "Etc/GMT+5")),
    "two-digit years": ("date", MONTHS, lambda time: f"{time:%d-%b-%y}"),
    "months with two-digit years": ("month", MONTHS, lambda time: f"{time:%b '%y}"),
}


@pytest.mark.parametrize("horizon", [None, 2])
@pytest.mark.parametrize("form", SPELLINGS)
def test_a_series_that_is_written_newest_first_is_stored_oldest_first(convert, written, form, horizon):
    name, times, spell = SPELLINGS[form]
    file = written(csv_of(**{name: [*map(spell, times[::-1])], "load": LOADS[::-1]}))
    converted, seconds = convert(file, "timeseries", target="load", horizon=horizon), [t.timestamp() for t in times]
    assert (converted.manifest.time, converted.manifest.column(name).min) == (name, seconds[0])
    assert read_rows(file, converted.manifest) == {name: seconds, "load": LOADS}
    if not horizon:
        assert (converted.values(name), converted.values("load")) == (seconds, LOADS)


def test_two_digit_years_in_a_column_of_their_own_run_across_1969(convert, written):
    file = written(csv_of(yy=[t.year % 100 for t in MONTHS], month=[t.month for t in MONTHS], load=LOADS))
    assert convert(file, "timeseries", time=["yy", "month"]).values("yy_month") == [t.timestamp() for t in MONTHS]


def test_one_stray_time_does_not_change_how_the_others_are_read(convert, written):
    seconds = [int(time.timestamp()) for time in HOURS]
    for cells in [*seconds, 0, seconds[0] * 1000], [*(f"{t:%F %R}" for t in HOURS), "2022-01-01 00:00+09:00"]:
        assert {*convert(written(csv_of(at=cells * 2)), types={"at": "time"}).values("at")} > {*seconds}


def test_two_digit_years_of_birth_lie_in_the_past(convert, written):
    days = [f"15-Mar-{year}" for year in range(35, 65)]
    born, due = convert(written(csv_of(born=days, due=days)), split={"validation": 0, "test": 0}).manifest.columns
    assert [datetime.fromtimestamp(each.max, UTC).year for each in (born, due)] == [1964, 2064]


def test_milliseconds_across_1970_keep_their_unit(convert, written):
    seconds = [t.timestamp() for t in MONTHS]
    file = written(csv_of(at=[int(each) * 1000 for each in seconds], load=LOADS))
    converted = convert(file, "timeseries", types={"at": "time"})
    assert converted.values("at") == read_rows(file, converted.manifest)["at"] == seconds


@given(st.integers(1900, 1945), st.integers(1, 90))
def test_a_run_of_two_digit_years_stays_one_run(start, length):
    first = first_year_of({year % 100 for year in range(start, start + length)}, past=True) or 1969
    years = [first + (year - first) % 100 for year in range(start, start + length)]
    assert years == [*range(years[0], years[0] + length)] and years[-1] < 2036


@pytest.mark.parametrize("name", ["year", "t", "Time (s)"])
def test_a_number_that_is_named_as_the_time_orders_the_rows(convert, written, name):
    converted = convert(written(csv_of(**{name: range(2019, 1959, -1), "load": LOADS[::-1]})), "timeseries")
    assert (converted.manifest.time, converted.manifest.target, converted.values("load")) == (name, "load", LOADS)


@pytest.mark.parametrize(
    ("columns", "fix"),
    [
        ({"year": [t.year for t in MONTHS], "month": [f"{t:%b}" for t in MONTHS]}, r"data.time to \[year, month\]"),
        ({"fiscal_year": range(1960, 2020)}, r"data.time to \[fiscal_year\]"),
        ({"cycle": range(60)}, r"data.time to \[cycle\]"),
        ({"week": [*range(31, 53), *range(1, 31), *range(53, 61)]}, r"data.time to \[week\]"),
        ({"when": [f"{t:%Y} Mois {t.month}" for t in MONTHS]}, "write them as 2024-01-31"),
        ({"clock": [f"{(23 + n // 30) % 24}:{n % 30:02}" for n in range(60)]}, "write them as 2024-01-31"),
    ],
    ids=["parts", "years", "a counter", "weeks that start again", "words", "clock"],
)
def test_rows_that_go_against_what_may_be_their_time_are_refused(convert, written, columns, fix):
    assert convert(written(csv_of(**columns, load=LOADS)), "timeseries", target="load").values("load") == LOADS
    backwards = written(csv_of(**{name: cells[::-1] for name, cells in columns.items()}, load=LOADS))
    with pytest.raises(BadInput, match=f"may be the series' time.*{fix}"):
        convert(backwards, "timeseries", target="load")
    assert convert(backwards, "timeseries", target="load", types={min(columns): "category"}).values("load") == LOADS


def test_a_measurement_is_not_taken_for_the_time(convert, written):
    columns = {"response_time": LOADS[::-1], "hour": [n % 24 for n in range(60)], "load": LOADS}
    columns |= {"bytes_on_disk": [10**9 + int(load**4) for load in LOADS], "T": [90 - n / 2 for n in range(60)]}
    columns |= {"wait_time_ns": [int(load * 5e6 + 2e8) for load in LOADS], "days_left": range(60, 0, -1)}
    columns["free"] = range(2 * 10**9, 2 * 10**9 - 60 * 10**6, -(10**6))
    converted = convert(written(csv_of(**columns)), "timeseries", target="load")
    assert (converted.manifest.time, converted.values("load")) == (None, LOADS)
