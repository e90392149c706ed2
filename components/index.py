"""Finds a job's runs without reading every record. The records stay the truth: the index is rebuilt from them."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from tpuline.cloud.log import log
from tpuline.cloud.storage.bucket import Bucket, in_parallel
from tpuline.components.run import read_records
from tpuline.components.spending import run_costs
from tpuline.job import layout
from tpuline.job.base import Stored
from tpuline.job.documents.damage import Unreadable
from tpuline.job.documents.deployment import Deployment
from tpuline.job.documents.record import Record
from tpuline.job.errors import TpulineError

KEPT_MONTHS = 2


class Listed(Stored):
    newest: str | None = None
    started: datetime | None = None
    """That of the newest run."""

    def meet(self, record: Record) -> None:
        if self.started is None or record.started > self.started:
            self.newest, self.started = record.run, record.started


class AllRuns(Listed):
    whole: bool = False
    """Whether the index also has the runs that the bucket held before it."""


class JobRuns(Listed):
    open: dict[str, float] = {}
    """The runs that may go on, or bill. Each has the time of its entry, so that a resume is always a change."""
    usd: dict[str, dict[str, float]] = {}
    """What the others cost, by month and run."""

    def close(self, record: Record) -> None:
        self.open.pop(record.run, None)
        for month, cost in run_costs(record, time.time()).items():
            self.usd.setdefault(month, {})[record.run] = cost.usd
        self.usd = dict(sorted(self.usd.items())[-KEPT_MONTHS:])


def is_kept_up(bucket: Bucket) -> bool:
    """While a schedule of the first release may start runs, the index is neither read nor written."""
    deployment = bucket.find(layout.DEPLOYMENT, Deployment)
    return deployment is None or deployment.indexed


def note_run(bucket: Bucket, record: Record, is_new: bool = True) -> None:
    """Call it once a run's record is stored or reopened, and before its work begins."""

    def add(job: JobRuns) -> None:
        others, unreadable = bucket.find_all(map(layout.record, job.open), Record)
        job.open = {run: when for run, when in job.open.items() if unreadable or layout.record(run) in others}
        for other in filter(_is_closed, others.values()):
            job.close(other)
        job.open[record.run] = time.time()
        if is_new:
            job.meet(record)

    def meet(runs: AllRuns) -> None:
        if runs.newest is None:
            own = f"{layout.run(record.run)}/"
            runs.whole = all(entry.key.startswith(own) for entry in bucket.entries(layout.RUNS))
        runs.meet(record)

    if is_kept_up(bucket):
        bucket.update(layout.job_runs(record.name), JobRuns, add, create=True)
        if is_new:
            bucket.update(layout.ALL_RUNS, AllRuns, meet, create=True)


@dataclass
class RunIndex:
    """One look at the index. Where that cannot answer, every record is read, and the index is mended."""

    bucket: Bucket
    unreadable: Callable[[Unreadable], object] = log.warning

    def newest(self, name: str | None = None) -> Record | None:
        """Of one job, or of all."""
        listed = self.bucket.find(layout.job_runs(name), JobRuns) if name is not None else self._all_runs
        if listed and listed.newest and self._is_kept_up and (found := self._read([listed.newest])):
            return found[0]
        return next((record for record in self.every_record if name in (None, record.name)), None)

    def noted_open(self, name: str) -> list[Record]:
        """Those of the job's open runs that the index knows, the newest first."""
        return self._read(self._job(name).open) if self._is_kept_up else []

    def open(self, name: str) -> list[Record]:
        """All the job's runs that may go on, or bill, the newest first."""
        records = self._read(self._job(name).open) if self._is_whole else self.every_record
        return [record for record in records if record.name == name and not _is_closed(record)]

    def account(self, name: str, month: str) -> tuple[list[Record], dict[str, float]]:
        """Records of the job, with all its open runs among them; and what its other runs cost in a month."""
        if not self._is_whole:
            return [record for record in self.every_record if record.name == name], {}
        job = self._job(name)
        return self._read(job.open), {run: usd for run, usd in job.usd.get(month, {}).items() if run not in job.open}

    @cached_property
    def every_record(self) -> list[Record]:
        records, by_job = read_records(self.bucket, self.unreadable), defaultdict(list)
        for record in records:
            by_job[record.name].append(record)

        def make_whole(runs: AllRuns) -> None:
            runs.whole = True
            runs.meet(records[0])

        if records and self._is_kept_up:
            with suppress(TpulineError, OSError):  # Someone who may only read has the answer all the same.
                in_parallel(self._mend, by_job.values())
                self.bucket.update(layout.ALL_RUNS, AllRuns, make_whole, create=True)
        return records

    def _mend(self, records: list[Record]) -> None:
        def mend(job: JobRuns) -> None:
            job.meet(records[0])
            for record in records:
                if not _is_closed(record):
                    job.open.setdefault(record.run, time.time())
                elif record.run not in job.open:  # One that is there may have been resumed since it was read.
                    job.close(record)

        self.bucket.update(layout.job_runs(records[0].name), JobRuns, mend, create=True)

    def _job(self, name: str) -> JobRuns:
        return self.bucket.find(layout.job_runs(name), JobRuns) or JobRuns()

    def _read(self, runs: Iterable[str]) -> list[Record]:
        return read_records(self.bucket, self.unreadable, runs)

    @cached_property
    def _all_runs(self) -> AllRuns:
        return self.bucket.find(layout.ALL_RUNS, AllRuns) or AllRuns()

    @cached_property
    def _is_kept_up(self) -> bool:
        return is_kept_up(self.bucket)

    @property
    def _is_whole(self) -> bool:
        return self._is_kept_up and self._all_runs.whole


def _is_closed(record: Record) -> bool:
    nodes = record.receipt.nodes
    return record.is_over and all(each.released and not each.is_idle(time.time()) for each in nodes)
