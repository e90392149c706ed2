"""What tells an accident from a season or a trend: the newest steps do what the series' own history never did."""

from collections.abc import Iterator

import numpy as np

from tpuline.data.checks.rows import SURE_FACTOR, absent, shown

LEAST_STRETCH, STRETCH = 3, 7
UNHEARD_OF, SHORT_HISTORY = 1.5, 10
"""A leap must pass the history's largest by the first, plus the second over the number of its stretches."""
COMMON = 0.2
"""A value with this share, such as a day without rain, comes in long spells."""


def changed_series(old: np.ndarray, new: np.ndarray, limit: float, together: bool = False) -> Iterator[str]:
    """`new` follows `old`. `together`: many series must show the same, so a lone step or a zero counts in full."""
    yield from _stuck(old, new)
    if old.dtype != object:
        intermittent = np.mean(old == 0) > COMMON
        # Zeros are an outage or a dry spell, and say nothing of the unit.
        old, new = (each[~absent(each) & ((each != 0) | together)] for each in (old, new))
        steps = min(len(new), max(STRETCH, len(new) // 4), len(old) // 8)
        if steps and old.std() and (together or steps >= LEAST_STRETCH or not intermittent):
            yield from _leaps(old, new, steps, limit, wary=intermittent or (steps < LEAST_STRETCH and not together))


def _stuck(old: np.ndarray, new: np.ndarray) -> Iterator[str]:
    """A short outage that is over cannot be mended, and would stop every later run."""
    values = np.concatenate([old, new])
    lacking = absent(values)
    starts = np.flatnonzero(np.append(True, (values[1:] != values[:-1]) & ~(lacking[1:] & lacking[:-1])))
    ends = np.append(starts[1:], len(values))
    for run in np.flatnonzero(ends - np.maximum(starts, len(old)) >= min(len(new) / 2, STRETCH)):
        start, end, empty = starts[run], ends[run], lacking[starts[run]]
        longest = (ends - starts)[(lacking[starts] == empty) & (ends <= len(old))].max(initial=0)
        whole = end - max(start, len(old)) == len(new) > longest
        usual = max(STRETCH - 1, longest * (4 if np.mean(old == values[start]) > COMMON else 1 if whole else 2))
        lasting = 2 * (end - max(start, len(old))) > len(new) or (end == len(values) and end - start > 2 * usual)
        # One that was unusual already has been accepted, and a price that seldom changes may stay as it is.
        if lasting and len(old) - start <= usual < end - start and (empty or 0 < 10 * longest <= len(old)):
            what = "empty" if empty else shown(values[start])
            yield f"is {what} for {end - start:,} steps on end, and never was for more than {longest:,}"


def _leaps(old: np.ndarray, new: np.ndarray, steps: int, limit: float, wary: bool) -> Iterator[str]:
    """`wary`: a stretch says little, so only a glaring change of scale counts."""
    past = old[len(old) % steps :].reshape(-1, steps)
    stretches = np.concatenate([past, new[: len(new) // steps * steps].reshape(-1, steps), new[None, -steps:]])
    levels, sizes = np.median(stretches, axis=1), np.log(abs(stretches).mean(axis=1) + 1e-9 * old.std())
    motions = np.log(abs(np.diff(stretches, axis=1)).sum(axis=1) + 1e-9 * old.std())
    margin = UNHEARD_OF + SHORT_HISTORY / len(past)
    beyond = np.log(2 * margin if wary else margin)
    least, most = sizes[: len(past)].min() - beyond, sizes[: len(past)].max() + beyond
    # A break may lie inside a stretch, so each is set against the two before it.
    for lag in 1, 2:
        leap, factor, motion = (each[lag:] - each[:-lag] for each in (levels, sizes, motions))
        seen = len(past) - lag
        largest, steepest = abs(leap[:seen]).max(), np.quantile(abs(factor[:seen]), 0.99)
        if len(leap) - seen > 2 * lag:  # A trend that gathers speed makes every leap a record.
            largest = max(largest, 2 * np.median(abs(leap[seen:])))
        for at in range(seen, len(leap)):
            was, now = levels[at], levels[at + lag]
            # A season stays near the mean, and a trend near where it was. Another unit is far from both.
            distance = min(abs(leap[at]), abs(now - old.mean())) / old.std()
            if distance > limit and abs(leap[at]) > (margin + 1) * largest:
                yield f"moved {distance:.1f} standard deviations: it lies near {now:.4g}, and lay near {was:.4g}"
            scaled = steps < LEAST_STRETCH or motion[at] * np.sign(factor[at]) > np.log(limit) / 2
            signs = abs(factor[at]) > np.log(SURE_FACTOR), not least < sizes[at + lag] < most
            sure = all(signs) if wary else any(signs)
            if scaled and sure and abs(factor[at]) > max(np.log(limit), steepest + np.log(margin)):
                before, after = np.exp(sizes[[at, at + lag]])
                yield f"changed its scale: its usual size is {after:.4g}, and was {before:.4g}"
