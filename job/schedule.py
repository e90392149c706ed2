"""The job file's `schedule` section."""

import re
from datetime import datetime
from itertools import islice
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo, available_timezones

from pydantic import Field, ValidationInfo, field_validator

from tpuline.job.base import Section, now
from tpuline.job.errors import suggest
from tpuline.job.layout import slug

if TYPE_CHECKING:
    from cronsim import CronSim

EXAMPLE = "Write minute, hour, day of the month, month and day of the week: '0 3 * * 1' is Monday at 03:00."


class Schedule(Section):
    cron: str = Field(max_length=1000)
    """Five fields: minute, hour, day of the month, month, day of the week."""
    timezone: str = "UTC"
    """An IANA name, such as Europe/Amsterdam."""

    @field_validator("cron")
    @classmethod
    def _portable(cls, cron: str, info: ValidationInfo) -> str:
        if info.mode == "json":  # A stored plan has passed already, and a TPU VM has no cron library.
            return cron
        fields = cron.split()
        if len(fields) != 5:
            raise ValueError(f"'{cron}' needs 5 fields, and has {len(fields)}. {EXAMPLE}")
        if next(_times(cron, now()), None) is None:
            raise ValueError(f"'{cron}' never comes. {EXAMPLE}")
        if re.search(r"#|(?<![a-z])l", cron.lower()):
            raise ValueError(f"'{cron}' uses L or #, which not every scheduler reads. Name the days by number.")
        return " ".join(fields)

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, timezone: str, info: ValidationInfo) -> str:
        if info.mode == "json" or timezone in (known := available_timezones()):
            return timezone
        cities = [name for name in known if name.casefold().endswith("/" + timezone.casefold().replace(" ", "_"))]
        hint = f"Did you mean '{min(cities)}'?" if cities else suggest(timezone, sorted(known))
        raise ValueError(f"there is no time zone '{timezone}'. {hint}")

    def upcoming(self, count: int = 3, after: datetime | None = None) -> list[datetime]:
        """The next run times, in the schedule's zone."""
        return list(islice(_times(self.cron, (after or now()).astimezone(ZoneInfo(self.timezone))), count))

    def describe(self) -> str:
        times = ", ".join(f"{time:%a %Y-%m-%d %H:%M}" for time in self.upcoming())
        return f"next at {times} ({self.timezone})"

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


def _times(cron: str, after: datetime) -> "CronSim":
    from cronsim import CronSim, CronSimError

    try:
        return CronSim(cron, after)
    except CronSimError as error:
        raise ValueError(f"'{cron}' has a {str(error).lower()}. {EXAMPLE}") from None
