"""The job file's `schedule` section."""

import re
from datetime import datetime, timedelta
from itertools import islice, takewhile
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo, available_timezones

from pydantic import Field, ValidationInfo, field_validator

from tpuline.job.base import STORED, Section, now
from tpuline.job.errors import suggest
from tpuline.job.layout import slug

if TYPE_CHECKING:
    from cronsim import CronSim

EXAMPLE = "Write minute, hour, day of the month, month and day of the week: '0 3 * * 1' is Monday at 03:00."


class Schedule(Section):
    cron: str = Field(max_length=1000)
    """When to run, as five fields: minute, hour, day of the month, month and day of the week."""
    timezone: str = "UTC"
    """The time zone of `cron`, as an IANA name such as `Europe/Amsterdam`."""
    paused: bool = False
    """Keep the schedule, but start no runs."""

    @field_validator("cron")
    @classmethod
    def _portable(cls, cron: str, info: ValidationInfo) -> str:
        if _is_stored(info):  # A stored plan has passed already, and a TPU VM has no cron library.
            return cron
        fields = cron.split()
        if len(fields) != 5:
            raise ValueError(f"'{cron}' needs 5 fields, and has {len(fields)}. {EXAMPLE}")
        if next(_times(cron, now()), None) is None:
            raise ValueError(f"'{cron}' never comes. {EXAMPLE}")
        if re.search(r"#|(?<![a-z])l", cron.lower()):
            raise ValueError(f"'{cron}' uses L or #, which not every scheduler reads. Name the days by number.")
        if "*" not in (days := fields[2::2]) and "*" in "".join(days):
            raise ValueError(
                f"'{cron}' limits both day fields, one with a star. Some schedulers then run when either matches, "
                "and others when both do. Make one of them a plain *."
            )
        return " ".join(fields)

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, timezone: str, info: ValidationInfo) -> str:
        if _is_stored(info) or timezone in (known := available_timezones()):
            return timezone
        cities = [name for name in known if name.casefold().endswith("/" + timezone.casefold().replace(" ", "_"))]
        hint = f"Did you mean '{min(cities)}'?" if cities else suggest(timezone, sorted(known))
        raise ValueError(f"there is no time zone '{timezone}'. {hint}")

    def upcoming(self, count: int = 3, after: datetime | None = None) -> list[datetime]:
        """The next run times, in the schedule's zone."""
        # Given seconds, cronsim does as Go's library does with a time that the clocks skip or repeat.
        return [] if self.paused else list(islice(_times(f"0 {self.cron}", self._local(after)), count))

    def describe(self, after: datetime | None = None) -> str:
        if self.paused:
            return "at no time, since schedule.paused is set"
        times = ", ".join(f"{time:%a %Y-%m-%d %H:%M}" for time in self.upcoming(after=after))
        text = f"next at {times} ({self.timezone})"
        if skipped := self._skipped(after):
            text += f", but not at {skipped:%Y-%m-%d %H:%M}, which the clocks skip. To run then, choose another hour"
        return text

    def _local(self, time: datetime | None) -> datetime:
        return (time or now()).astimezone(ZoneInfo(self.timezone))

    def _skipped(self, after: datetime | None) -> datetime | None:
        """The first time in a year that daylight saving removes. A line for all hours loses nothing by that."""
        if self.cron.split()[1].startswith("*"):
            return None
        start, zone = self._local(after).replace(tzinfo=None), ZoneInfo(self.timezone)
        for time in takewhile(lambda time: time - start <= timedelta(366), _times(self.cron, start)):
            if datetime.fromtimestamp(time.replace(tzinfo=zone).timestamp(), zone).replace(tzinfo=None) != time:
                return time
        return None

    @property
    def for_vertex(self) -> str:
        return f"TZ={self.timezone} {self._sunday_as_zero}"

    @property
    def for_kfp(self) -> str:
        """Kubeflow Pipelines reads a first field of seconds, and takes no time zone."""
        return f"0 {self._sunday_as_zero}"

    @property
    def _sunday_as_zero(self) -> str:
        """Go's cron library, which schedulers use, has no day 7."""
        *rest, days = self.cron.split()
        if not days.startswith("*"):
            numbers = {day % 7 for day in _times(self.cron, now()).weekdays if isinstance(day, int)}
            days = ",".join(map(str, sorted(numbers)))
        return " ".join([*rest, days])


def failure_mark(bucket_url: str, job: str) -> str:
    """Opens the line that a failed scheduled run prints, and that its alert looks for."""
    return f"tpuline run failed: {slug(job)} in {bucket_url}:"


def _is_stored(info: ValidationInfo) -> bool:
    return info.mode == "json" or info.context == STORED


def _times(cron: str, after: datetime) -> "CronSim":
    from cronsim import CronSim, CronSimError

    try:
        return CronSim(cron, after)
    except CronSimError as error:
        raise ValueError(f"'{cron}' has a {str(error).lower()}. {EXAMPLE}") from None
