"""The job file's `schedule` section."""

from tpuline.job.base import Section


class Schedule(Section):
    cron: str
    """Five fields: minute, hour, day of the month, month, day of the week."""
    timezone: str = "UTC"
    """An IANA name, such as Europe/Amsterdam."""
