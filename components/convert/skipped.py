"""Counts and names what a conversion leaves out, and stops it when that is too much."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice

from tpuline.job.errors import BadInput

MAX_NOTES = 50
MAX_BAD = 0.05
ALWAYS_LET_BY = 3


@dataclass
class Skipped:
    count: int = 0
    bad: int = 0
    """Those that are damaged. A row with no target is skipped, but is not bad."""
    bad_notes: list[str] = field(default_factory=list)
    other_notes: list[str] = field(default_factory=list)

    @property
    def notes(self) -> list[str]:
        return (self.bad_notes + self.other_notes)[:MAX_NOTES]

    def add(self, count: int, notes: Iterable[str], *, bad: bool = True) -> None:
        """`notes` is read only as far as there is room."""
        self.count += count
        self.bad += count * bad
        kept = self.bad_notes if bad else self.other_notes
        kept.extend(islice(notes, MAX_NOTES - len(kept)))

    def merge(self, other: "Skipped") -> None:
        self.add(other.bad, other.bad_notes)
        self.add(other.count - other.bad, other.other_notes, bad=False)

    def check(self, total: int, max_bad: float | None, what: str, advice: str = "") -> None:
        allowed = max(MAX_BAD * total, ALWAYS_LET_BY) if max_bad is None else max_bad * total
        if self.bad > allowed:
            limit = MAX_BAD if max_bad is None else max_bad
            raise BadInput(
                f"{self.bad:,} of {total:,} {what} are bad, which is over the limit of {limit * 100:g}%. The first:\n"
                + "".join(f"  {note}\n" for note in self.bad_notes[:5])
                + f"Mend them, or raise data.max_bad to skip them. {advice}".rstrip()
            )
