"""Sets a dataset against an earlier one: finds the rows that are new, and judges them by themselves."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from tpuline.data.checks import rows
from tpuline.data.checks.drift import drift_of
from tpuline.data.checks.matching import Continued, match_rows, match_series
from tpuline.data.checks.sample import IDENTITY, Sample, key_of, named_key
from tpuline.data.checks.series import LEAST_STRETCH, changed_series
from tpuline.data.checks.shape import SHRUNK, changed_classes, nature, shrinkage, unlabelled, went_back
from tpuline.job.data import KINDS
from tpuline.job.documents.manifest import Manifest
from tpuline.job.documents.record import Drift

WHOLE = " whole"
"""Stands for a column in what is found of the data as a whole."""
BROKEN_SERIES = 0.1
"""The share of a panel's series that must show a fault: one shop may well close."""
FEW_SERIES = 5
MISSED, CORRECTED = 0.01, 0.1
"""An older copy lacks the first share of the earlier rows, and has at most the second share of so many new ones."""


@dataclass
class Comparison:
    old: Manifest
    new: Manifest
    limit: float
    findings: dict[str, str] = field(default_factory=dict)
    """By column, the first."""
    drift: list[Drift] = field(default_factory=list)
    predates: bool = False
    """The new data is an earlier state of the old."""

    def judge(self, samples: tuple[Sample, Sample] | None) -> None:
        """With no samples, only the classes and the size."""
        old, new = self.old, self.new
        for name in self._classes:
            self._note(name, changed_classes(old.column(name), new.column(name)))
        fresh, lost_only_copies = 0, False
        if samples:
            alike = samples[0].thinned(samples[1].stride), samples[1].thinned(samples[0].stride)
            if all(map(len, alike)) and self._shared(*alike):
                fresh, lost_only_copies = (self._of_series if new.kind == "timeseries" else self._of_examples)(*alike)
        shrunk = [] if lost_only_copies else shrinkage(old, new)
        if finding := next(chain(shrunk, unlabelled(old, new, fresh)), None):
            self.findings[WHOLE] = finding
        self.predates |= went_back(old, new)
        self.drift.sort(key=lambda drift: -drift.distance)

    @property
    def _classes(self) -> list[str]:
        shared = [name for name in self.new.targets if name in self.old.targets]
        return [name for name in shared if self.old.column(name).type == self.new.column(name).type == "category"]

    def _shared(self, old: Sample, new: Sample) -> list[str]:
        kinds = [{column.name: nature(column) for column in each.columns} for each in (self.old, self.new)]
        alike = (name for name in new.columns if name in old.columns and kinds[0].get(name) == kinds[1].get(name))
        return [name for name in alike if old.traits(name).keys() == new.traits(name).keys()]

    def _note(self, name: str, found: Iterator[str], which: str = "") -> None:
        if name not in self.findings and (finding := next(found, None)):
            title = {"text": "the text", "chat": f"the text of {name}"}.get(self.new.kind, f"column '{name}'")
            self.findings[name] = f"{title} {finding.replace('{rows}', which)}"

    def _of_examples(self, old: Sample, new: Sample) -> tuple[int, bool]:
        """Returns how many rows are new, and whether the data has only lost copies."""
        shared, keyed = self._shared(old, new), key_of(self.new) and key_of(self.old) == key_of(self.new)
        match = match_rows(old, new, shared, [name for name in shared if name not in self.new.targets], bool(keyed))
        self._judge(old, fresh := new.only(match.fresh), "new")
        self._judge(old.only(~match.gone), new.only(~match.fresh), "earlier")
        self._measure(old, fresh if len(fresh) >= rows.FEW else new)
        contents = new.hashes(shared)
        lacked = match.gone & ~np.isin(old.hashes(shared), contents)
        if lacked.mean() >= MISSED and len(fresh) <= CORRECTED * lacked.sum():
            # Taking broken rows out is a repair.
            removal = Comparison(self.new, self.old, self.limit)
            removal._judge(new, old.only(lacked), "removed")
            self.predates = not removal.findings
        return len(fresh) * new.stride, not lacked.any() and len(np.unique(contents)) > 0.9 * len(new)

    def _judge(self, old: Sample, new: Sample, which: str) -> None:
        unit = "lines" if self.new.kind == "text" else KINDS[self.new.kind].unit
        for name in self._judged(old, new) if len(old) and len(new) else ():
            was, now = old[name], new[name]
            if traits := new.traits(name):
                found = rows.changed_content(was, now, old.traits(name), traits, self.limit)
            elif name in self._classes:
                found = rows.changed_balance(was[~rows.absent(was)], now[~rows.absent(now)])
            else:
                found = rows.changed_feature(name, was, now, self.limit)
            self._note(name, found, f"{len(new) * new.stride:,} {which} {unit}")

    def _judged(self, old: Sample, new: Sample) -> list[str]:
        return [name for name in self._shared(old, new) if name not in named_key(self.new)]

    def _measure(self, old: Sample, new: Sample) -> None:
        plain = (name for name in self._judged(old, new) if not new.traits(name) and not rows.is_id(name, old[name]))
        self.drift = [drift_of(name, old[name], new[name]) for name in plain]

    def _of_series(self, old: Sample, new: Sample) -> tuple[int, bool]:
        match, series = match_series(old, new)
        fresh = np.concatenate([np.arange(0), *(each.fresh for each in series)])
        for column in self._shared(old, new) if len(fresh) else ():
            was, now = old[column], new[column]
            if not new.traits(column) and not rows.is_id(column, was):
                self._note(column, self._in_enough([(was[x.history], now[x.fresh]) for x in series if len(x.fresh)]))
            self._note(column, rows.emptied(was, now[fresh]), f"{len(fresh) * new.stride:,} new rows")
        self._judge(old.only(~match.gone), new.only(~match.fresh), "earlier")
        self._measure(old, Sample(new.rows.take(fresh)) if len(fresh) >= rows.FEW else new)
        if finding := next(_lost_series(len(np.unique(old[IDENTITY])), series, new.stride), None):
            self.findings[WHOLE] = finding
        self.predates = bool(series) and max(each.ends[1] for each in series) < max(each.ends[0] for each in series)
        return len(fresh) * new.stride, False

    def _in_enough(self, series: list[tuple[np.ndarray, np.ndarray]]) -> Iterator[str]:
        """One odd step of many series shows as much as many steps of one."""
        for together, needed in (False, 1), (True, rows.FEW):
            if len(series) >= needed:
                found = [*filter(None, (next(changed_series(*each, self.limit, together), "") for each in series))]
                if len(found) >= max(needed, BROKEN_SERIES * len(series)):
                    yield found[0] + f" ({len(found):,} of {len(series):,} series do the same)" * (len(series) > 1)


def _lost_series(count: int, series: list[Continued], stride: int) -> Iterator[str]:
    if len(series) <= SHRUNK * count and (count >= FEW_SERIES or not series):
        yield f"only {len(series) * stride:,} of the {count * stride:,} series are still there under their names"
    end = max((each.ends[0] for each in series), default=0)
    steps = [len(each.fresh) for each in series if each.ends[0] == end]
    if (
        len(steps) >= FEW_SERIES
        and max(steps) >= LEAST_STRETCH
        and (going := np.count_nonzero(steps)) <= SHRUNK * len(steps)
    ):
        yield f"only {going * stride:,} of the {len(steps) * stride:,} series that were up to date have new rows"
