"""What tells an accident from a season or a trend: the newest steps do what the series' own history never did."""

from collections.abc import Iterator

import numpy as np

from tpuline.data.checks.rows import absent, shown

LEAST_STRETCH, STRETCH = 3, 7
UNHEARD_OF = 1.5
"""Times the largest that the history holds."""


def changed_series(old: np.ndarray, new: np.ndarray, limit: float, least: int = LEAST_STRETCH) -> Iterator[str]:
    """`new` follows `old`. A leap takes `least` steps to show."""
    yield from _stuck(old, new)
    if old.dtype != object:
        old, new = old[~absent(old)], new[~absent(new)]
        steps = min(len(new), max(STRETCH, len(new) // 4), len(old) // 8)
        if steps >= least and old.std():
            yield from _leaps(old, new, steps, limit)


def _stuck(old: np.ndarray, new: np.ndarray) -> Iterator[str]:
    values = np.concatenate([old, new])
    lacking = absent(values)
    starts = np.flatnonzero(np.append(True, (values[1:] != values[:-1]) & ~(lacking[1:] & lacking[:-1])))
    ends = np.append(starts[1:], len(values))
    for empty in True, False:
        alike = lacking[starts] == empty
        # A run that reaches into the new steps counts whole.
        past, present = alike & (ends <= len(old)), np.flatnonzero(alike & (ends > len(old)))
        longest = (ends - starts)[past].max(initial=0)
        usual = max(2 * longest, STRETCH - 1)
        for run in present[(ends - starts)[present] > usual]:
            if len(old) - starts[run] <= usual and (empty or 0 < 10 * longest <= len(old)):
                what = "empty" if empty else shown(values[starts[run]])
                yield f"is {what} for {ends[run] - starts[run]:,} steps on end, and never was for more than {longest:,}"


def _leaps(old: np.ndarray, new: np.ndarray, steps: int, limit: float) -> Iterator[str]:
    past = old[len(old) % steps :].reshape(-1, steps)
    stretches = np.concatenate([past, new[: len(new) // steps * steps].reshape(-1, steps), new[None, -steps:]])
    levels, sizes = np.median(stretches, axis=1), np.log(abs(stretches).mean(axis=1) + 1e-9 * old.std())
    motions = np.log(abs(np.diff(stretches, axis=1)).sum(axis=1) + 1e-9 * old.std())
    # A break may lie inside a stretch, so each is set against the two before it.
    for lag in 1, 2:
        leap, factor, motion = (each[lag:] - each[:-lag] for each in (levels, sizes, motions))
        seen = len(past) - lag
        largest, steepest = abs(leap[:seen]).max(), np.quantile(abs(factor[:seen]), 0.99)
        for at in range(seen, len(leap)):
            was, now = levels[at], levels[at + lag]
            scaled = steps < LEAST_STRETCH or motion[at] * np.sign(factor[at]) > np.log(limit) / 2
            if scaled and abs(factor[at]) > max(np.log(limit), UNHEARD_OF * steepest):
                before, after = np.exp(sizes[[at, at + lag]])
                yield f"changed its scale: its usual size is {after:.4g}, and was {before:.4g}"
            # A season stays near the mean, and a trend near where it was. Another unit is far from both.
            distance = min(abs(leap[at]), abs(now - old.mean())) / old.std()
            if distance > limit and abs(leap[at]) > UNHEARD_OF * largest:
                yield f"moved {distance:.1f} standard deviations: it lies near {now:.4g}, and lay near {was:.4g}"
