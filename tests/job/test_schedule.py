from datetime import UTC, datetime
from itertools import islice

import pytest
from cronsim import CronSim
from hypothesis import assume, given
from hypothesis import strategies as st

from tpuline.job.base import STORED
from tpuline.job.documents.plan import Plan, fingerprint
from tpuline.job.errors import BadInput
from tpuline.job.reading import read_job
from tpuline.job.schedule import Schedule
from tpuline.job.schema import Job

START = datetime(2027, 3, 20, tzinfo=UTC)


@pytest.mark.parametrize(
    ("schedule", "fix"),
    [
        ("{cron: '0 3 * *'}", "needs 5 fields, and has 4"),
        ("{cron: '0 10 10 * * *'}", "needs 5 fields, and has 6"),
        ("{cron: '@daily'}", "'0 3 * * 1' is Monday"),
        ("{cron: '0 24 * * *'}", "bad hour"),
        ("{cron: '0 3 * * monday'}", "bad day-of-week"),
        ("{cron: '0 3 30 2 *'}", "bad day-of-month"),
        ("{cron: '0 3 L * *'}", "Name the days by number"),
        ("{cron: '0 3 * * 5L'}", "Name the days by number"),
        ("{cron: '0 3 * * 1#2'}", "Name the days by number"),
        ("{cron: '0 3 1-7 * */7'}", "Make one of them a plain *"),
        ("{cron: '0 3 */2 * mon'}", "Make one of them a plain *"),
        ("{cron: '0 3 * * 1', timezone: Europe/Amsterdm}", "Did you mean 'Europe/Amsterdam'?"),
        ("{cron: '0 3 * * 1', timezone: new york}", "Did you mean 'America/New_York'?"),
    ],
)
def test_a_bad_schedule_names_its_line_and_the_fix(tmp_path, schedule, fix):
    (tmp_path / "job.yaml").write_text(f"name: x\nscript: {{run: 'true'}}\nschedule: {schedule}\n")
    with pytest.raises(BadInput) as refused:
        read_job(tmp_path / "job.yaml")
    assert "job.yaml, line 3: schedule." in str(refused.value)
    assert fix in str(refused.value)


def test_run_times_keep_the_local_hour_when_the_clocks_change():
    schedule = Schedule(cron="0 3 * * mon", timezone="Europe/Amsterdam")
    times = [time.isoformat() for time in schedule.upcoming(2, START)]
    assert times == ["2027-03-22T03:00:00+01:00", "2027-03-29T03:00:00+02:00"]
    assert schedule.describe().endswith("03:00 (Europe/Amsterdam)")


def test_a_time_that_the_clocks_skip_is_left_out_and_named():
    schedule = Schedule(cron="30 2 * * sun", timezone="Europe/Amsterdam")
    assert [f"{time:%m-%d %H:%M}" for time in schedule.upcoming(2, START)] == ["03-21 02:30", "04-04 02:30"]
    assert "not at 2028-03-26 02:30, which the clocks skip" in schedule.describe(datetime(2027, 5, 1, tzinfo=UTC))
    assert "skip" not in Schedule(cron="30 * * * *", timezone="Europe/Amsterdam").describe(START)


def test_a_stored_line_that_is_now_refused_still_opens():
    stored = Schedule.model_validate_json('{"cron": "0 3 1-7 * */7"}')
    assert Schedule.model_validate(stored.as_set(), context=STORED) == stored


def test_a_pause_is_stored_only_where_it_is_set_and_trains_nothing_anew():
    def stored(**keys):
        job = Job(name="x", script={"run": "true"}, schedule={"cron": "0 3 * * *"} | keys)
        return Plan(job=job, tpuline="a").stored()

    assert [b"paused" in plan for plan in (stored(), stored(paused=False), stored(paused=True))] == [False, False, True]
    assert fingerprint(stored(paused=True), None) == fingerprint(stored(), None)
    assert Schedule(cron="0 3 * * *", paused=True).upcoming() == []


def test_each_backend_gets_the_line_in_its_own_form():
    schedule = Schedule(cron=" 10  10 * jul 5-7", timezone="Asia/Tokyo")
    assert schedule.for_vertex == "TZ=Asia/Tokyo 10 10 * jul 0,5,6"
    assert schedule.for_kfp == "0 10 10 * jul 0,5,6"


def field(low, high):
    number = st.integers(low, high)
    span = st.tuples(number, number).map(lambda ends: f"{min(ends)}-{max(ends)}")
    return st.sampled_from(["*", "*/2"]) | st.lists(number.map(str) | span, min_size=1, max_size=3).map(",".join)


@given(st.tuples(field(0, 59), field(0, 23), field(1, 28), field(1, 12), field(0, 7)).map(" ".join))
def test_the_six_field_line_fires_when_the_five_field_line_does(cron):
    days = cron.split()[2::2]
    assume("*" in days or "*/2" not in days)
    schedule = Schedule(cron=cron)
    assert len(schedule.for_kfp.split()) == 6
    assert list(islice(CronSim(schedule.for_kfp, START), 5)) == schedule.upcoming(5, START)
