"""Sets a dataset against an earlier one: finds the rows that are new, and judges them by themselves."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from tpuline.data.checks import rows
from tpuline.data.checks.drift import drift_of
from tpuline.data.checks.sample import IDENTITY, SERIES, TIME, Sample, key_of, named_key
from tpuline.data.checks.series import LEAST_STRETCH, changed_series
from tpuline.data.checks.shape import changed_classes, nature
from tpuline.job.data import KINDS
from tpuline.job.manifest import Manifest
from tpuline.job.record import Drift

WHOLE = " whole"
"""Stands for a column in what is found of the data as a whole."""
SHRUNK = 0.6
BROKEN_SERIES = 0.1
"""The share of a panel's series that must show a fault: one shop may well close."""
MISSED = 0.01
"""Data that holds nothing new, and lacks this share of the earlier rows, is an older copy."""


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
        if samples and all(map(len, samples)):
            fresh, lost_only_copies = (self._of_series if new.kind == "timeseries" else self._of_examples)(*samples)
        was, now, unit = sum(old.examples.values()), sum(new.examples.values()), KINDS[new.kind].unit
        # A text in tokens is counted in passages, of any length.
        if now <= SHRUNK * was and not lost_only_copies and (new.kind != "text" or old.tokens == new.tokens):
            self.findings[WHOLE] = f"it has shrunk from {was:,} {unit} to {now:,}"
        # A row with no target is skipped, so a target that has gone empty leaves no row to judge.
        more, usual = new.skipped - old.skipped, old.skipped / (old.skipped + was)
        if more >= rows.FEW and more / (more + max(fresh, now - was)) >= usual + rows.SURGE:
            example = f" ({new.without_unused_values().skipped_notes[-1]})" if new.skipped_notes else ""
            self.findings.setdefault(WHOLE, f"{new.skipped:,} {unit} are skipped, and {old.skipped:,} were{example}")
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
        old, new = old.thinned(new.stride), new.thinned(old.stride)
        if not (shared := self._shared(old, new)) or not len(old) or not len(new):
            return 0, False
        contents = old.hashes(shared), new.hashes(shared)
        gone, fresh = _unmatched(*contents), _unmatched(*contents[::-1])
        lacked, changed = ~np.isin(*contents), fresh.any()
        # A row that keeps its key or its features was edited, as when its label comes late.
        if key_of(self.new) and key_of(self.old) == key_of(self.new):
            names = old[IDENTITY][gone], new[IDENTITY][fresh]
        elif features := [name for name in shared if name not in self.new.targets]:
            names = old.hashes(features)[gone], new.hashes(features)[fresh]
        else:
            names = contents[0][gone], contents[1][fresh]
        gone[gone], fresh[fresh] = _unmatched(*names), _unmatched(*names[::-1])
        self._judge(old, new.only(fresh), "new")
        self._judge(old.only(~gone), new.only(~fresh), "earlier")
        self._measure(old, new.only(fresh) if fresh.sum() >= rows.FEW else new)
        if not changed and lacked.mean() >= MISSED:
            removal = Comparison(self.new, self.old, self.limit)
            removal._judge(new, old.only(lacked), "removed")
            self.predates = not removal.findings
        return int(fresh.sum()) * new.stride, not lacked.any() and len(set(contents[1].tolist())) > 0.9 * len(new)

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
        before, after = _series(old), _series(new)
        was_at, now_at, names = old[TIME], new[TIME], [name for name in after if name in before]
        pasts = [before[name] for name in names]
        fresh, held, kept = np.zeros(len(new), bool), np.zeros(len(old), bool), np.zeros(len(new), bool)
        for past, present in zip(pasts, map(after.get, names), strict=True):
            fresh[present] = now_at[present] > was_at[past][-1]
            held[past], kept[present] = np.isin(was_at[past], now_at[present]), np.isin(now_at[present], was_at[past])
        for column in self._shared(old, new) if fresh.any() else ():
            was, now = old[column], new[column]
            if not new.traits(column) and not rows.is_id(column, was):
                pairs = [(was[before[name]], now[after[name]][fresh[after[name]]]) for name in names]
                self._note(column, self._in_enough([pair for pair in pairs if len(pair[1])]))
            self._note(column, rows.emptied(was, now[fresh]), f"{fresh.sum():,} new rows")
        self._judge(old.only(held), new.only(kept), "earlier")
        self._measure(old, new.only(fresh) if fresh.sum() >= rows.FEW else new)
        self.predates = bool(now_at.max() < was_at.max())
        return int(fresh.sum()), False

    def _in_enough(self, series: list[tuple[np.ndarray, np.ndarray]]) -> Iterator[str]:
        """One step of many series shows as much as many steps of one."""
        for least, needed in (LEAST_STRETCH, 1), (1, rows.FEW):
            found = [*filter(None, (next(changed_series(*each, self.limit, least), "") for each in series))]
            if len(found) >= max(needed, BROKEN_SERIES * len(series)):
                yield found[0] + f" ({len(found):,} of {len(series):,} series do the like)" * (len(series) > 1)
            if len(series) < rows.FEW:
                return


def _series(sample: Sample) -> dict[int, slice]:
    names = sample[SERIES]
    bounds = [0, *(np.flatnonzero(np.diff(names)) + 1).tolist(), len(names)]
    return {int(names[start]): slice(start, end) for start, end in pairwise(bounds)}


def _unmatched(hashes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Each of the others matches one row at most, so a third copy of what was there twice is unmatched."""
    order, others = hashes.argsort(kind="stable"), np.sort(others)
    ranked = hashes[order]
    copy = np.arange(len(ranked)) - np.searchsorted(ranked, ranked)
    unmatched = np.empty(len(hashes), bool)
    unmatched[order] = copy >= np.searchsorted(others, ranked, "right") - np.searchsorted(others, ranked)
    return unmatched
