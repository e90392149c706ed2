"""What tells an accident from healthy change, for a column of rows in no order. Each rule gives both figures."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tpuline.data.columns import ID_NAME, KEY_NAME, words_of
from tpuline.data.statistics import SENTINEL

FEW = 20
"""Fewer rows show nothing, and change little."""
SURE = 28
"""A G-test's statistic, which chance passes once in ten million times."""
SURGE, NEARLY_ALL = 0.25, 0.95
WILD = 0.01
ODDS = 3
SURE_FACTOR = 8
"""No season changes both a column's level and its spread by so much."""
FEW_VALUES = 100
LEAST_MEASURE = 0.02
PERIOD_NAME = re.compile(
    r"(?i)\b(year|yr|quarter|season|month|week|wk|weekday|day|date|period|cohort|batch|holiday)"
    r"( (no|num|number|name|index|of .*))?$"
)
PLACEHOLDER = re.compile(
    rb"(?i)unk|undef|unspec|unset|unassign|default|missing|empty|blank|error|redact|masked|placeholder|dummy|object"
    rb"|^([^a-z0-9\x80-\xff]*|\W*(other|none|null|nil|na|nan|n/a|tbd|test|true|false|not .*|xx+|zz+)\W*)$"
)
AMOUNT_NAME = re.compile(r"(?i)\b(per|a|last|this|next|each|birth|born|built|age|tenure)\b")


def absent(values: np.ndarray) -> np.ndarray:
    return values == b"" if values.dtype == object else np.isnan(values)


def shown(value: Any) -> str:
    return repr(value.decode(errors="replace")[:40]) if isinstance(value, bytes) else f"{value:.6g}"


def is_id(name: str, values: np.ndarray) -> bool:
    """A body mass index is none, and neither is a number of children."""
    if KEY_NAME.search(words := words_of(name)):
        return True
    whole = values.dtype == object or bool((values[~absent(values)] % 1 == 0).all())
    return bool(ID_NAME.search(words)) and whole and 2 * len(set(values.tolist())) > len(values)


def emptied(old: np.ndarray, new: np.ndarray) -> Iterator[str]:
    if _surged(was := absent(old), now := absent(new)):
        yield f"is empty in {_shares(was, now)}"


def changed_feature(name: str, old: np.ndarray, new: np.ndarray, limit: float) -> Iterator[str]:
    """Also for a target that is a number."""
    yield from emptied(old, new)
    old, new = old[~absent(old)], new[~absent(new)]
    if min(len(old), len(new)) < FEW:
        return
    before, value = Counter(old.tolist()), _commonest(new)
    was, now = old == value, new == value
    filler = _is_filler(value) and was.mean() < 1 - NEARLY_ALL
    # A new id is no drift. But a few ids are categories, and no id is 0 throughout.
    excused = is_id(name, old) and not filler and (len(before) > FEW or (value not in before and old.dtype != object))
    if excused or _marks_a_period(name, before, new, value) or (_took_over(was, now) and _is_newcomer(value, before)):
        return
    if _took_over(was, now) or (filler and len(before) > FEW and _surged(was, now)):
        yield f"is {shown(value)} in {_shares(was, now)}"
    elif old.dtype == object:
        yield from _respelt(before, new)
    elif old.std() and not is_id(name, old) and not _counts_on(old, new):
        signed = old[old != 0], new[new != 0]
        yield from _rescaled(abs(signed[0]), abs(signed[1]), limit)
        usual = signed if np.mean(old == 0) > 0.5 else (old, new)
        yield from _moved(usual[0], usual[1], limit)
        for sign, word in (-1, "negative"), (1, "positive"):
            was, now = (np.sign(each) == sign for each in signed)
            if not was.any() and _took_over(was, now):
                yield f"is {word} in {_shares(was, now)}"


def changed_balance(old: np.ndarray, new: np.ndarray) -> Iterator[str]:
    """Of many classes, a small one may well triple."""
    counts = [Counter(each.tolist()) for each in (old, new)]
    was, now = ({name: each[name] / each.total() for name in counts[0] | counts[1]} for each in counts)

    def jumped(name: bytes) -> bool:
        odds = sorted([was[name] * (1 - now[name]), now[name] * (1 - was[name])])
        large = len(was) <= 2 or abs(was[name] - now[name]) >= 0.1 or now[name] <= (1 - NEARLY_ALL) * was[name]
        return odds[1] >= ODDS * odds[0] and large and _differ(counts[0][name], len(old), counts[1][name], len(new))

    if len(new) >= FEW and any(map(jumped, was)):
        moved = sorted(sorted(was, key=lambda name: -abs(was[name] - now[name]))[:6])
        shares = (f"{shown(name)} {_percent(now[name])} (before, {_percent(was[name])})" for name in moved)
        yield f"has a different balance in the {{rows}}: {', '.join(shares)}"


def changed_content(
    old: np.ndarray, new: np.ndarray, before: Mapping[str, np.ndarray], after: Mapping[str, np.ndarray], limit: float
) -> Iterator[str]:
    """For texts and images: their checksums, and their traits."""
    yield from emptied(old, new)
    kept = ~absent(old), ~absent(new)
    if min(each.sum() for each in kept) < FEW:
        return
    for trait in (each for each in after if after[each].dtype == bool):
        if _surged(was := before[trait][kept[0]], now := after[trait][kept[1]]):
            yield f"is {trait} in {_shares(was, now)}"
    for trait in (each for each in after if after[each].dtype != bool):
        (low, level, high), moved = (
            np.quantile(before[trait][kept[0]], [0.16, 0.5, 0.84]),
            np.median(after[trait][kept[1]]),
        )
        factor = (max(level, moved) + LEAST_MEASURE) / (min(level, moved) + LEAST_MEASURE)
        if factor > limit or abs(moved - level) > limit * max((high - low) / 2, LEAST_MEASURE, level / 10):
            yield f"has a {trait} of {moved:.3g} in the {{rows}}, and had {level:.3g}"
    was, now = (each == _commonest(each) for each in (old[kept[0]], new[kept[1]]))
    if now.mean() > 0.5 and _surged(was, now):
        yield f"is one and the same in {_shares(was, now)}"


def _commonest(values: np.ndarray) -> Any:
    return Counter(values.tolist()).most_common(1)[0][0]


def _is_filler(value: Any) -> bool:
    spelt = value.decode(errors="replace") if isinstance(value, bytes) else f"{value + 0.0:.10g}"
    return spelt == "0" or bool(SENTINEL.fullmatch(spelt))


def _is_newcomer(value: Any, before: Counter[Any]) -> bool:
    """A new category, such as a shop that brings all of a week's rows, and no stand-in for the old ones."""
    if not isinstance(value, bytes) or _is_filler(value) or PLACEHOLDER.search(value):
        return False
    return value.lower() not in map(bytes.lower, before)


def _shape(value: bytes) -> bytes:
    return re.sub(rb"\d+", b"0", value)


def _marks_a_period(name: str, before: Counter[Any], new: np.ndarray, value: Any) -> bool:
    """A column that has one value in each delivery, such as the month, that week's rate or the export's number."""
    if value not in before and _is_filler(value):
        return False
    if PERIOD_NAME.search(words := words_of(name)) and not AMOUNT_NAME.search(words) and _on_a_calendar(before, new):
        return True
    if value in before or (rows := np.sum(new == value)) < len(new) / 2 or len(before) * rows > 3 * before.total():
        return False
    if isinstance(value, bytes):
        return _shape(value) in map(_shape, before)
    low, high = min(before), max(before)
    return bool(2 * low - high <= value <= 2 * high - low)


def _on_a_calendar(before: Counter[Any], new: np.ndarray) -> bool:
    """Names; small whole numbers; or years, and dates that are written as numbers."""
    if new.dtype == object:
        return True
    values = np.append([*before], new)
    return bool((values % 1 == 0).all() and (abs(values).max() <= 366 or np.ptp(values) < 0.05 * values.min()))


def _counts_on(old: np.ndarray, new: np.ndarray) -> bool:
    """A counter or a clock: the new values begin where the old ones end."""
    return bool(abs(new.min() - old.max()) <= 0.02 * np.ptp(old) + (old % 1 == 0).all() and new.min() > np.median(old))


def _respelt(before: Counter[Any], new: np.ndarray) -> Iterator[str]:
    if len(before) <= min(FEW_VALUES, before.total() / 5):
        shapes = set(map(_shape, before))
        unseen = np.array([value for value in new.tolist() if _shape(value) not in shapes], object)
        if len(unseen) >= NEARLY_ALL * len(new):
            yield (
                f"holds values that it never had in {_percent(len(unseen) / len(new))} of the {{rows}}, such as "
                f"{shown(_commonest(unseen))} where it had {shown(before.most_common(1)[0][0])}"
            )


def _rescaled(old: np.ndarray, new: np.ndarray, limit: float) -> Iterator[str]:
    """Of magnitudes. Another unit changes the level and the spread alike, and a season seldom does."""
    if min(len(old), len(new)) < FEW:
        return
    (lowest, low, level, high, highest), (first, moved, last) = (
        np.quantile(old, [0.05, 0.1, 0.5, 0.9, 0.95]),
        np.quantile(new, [0.1, 0.5, 0.9]),
    )
    factor = math.log(moved / level)
    spread = math.log((last - first) / (high - low)) if last > first and high > low else factor
    unusual = not lowest <= moved <= highest or abs(factor) >= math.log(SURE_FACTOR)
    if abs(factor) >= math.log(limit) and abs(spread - factor) < 0.3 + abs(factor) / 4 and unusual:
        yield f"changed its scale: its usual size is {moved:.4g} in the {{rows}}, and was {level:.4g}"


def _moved(old: np.ndarray, new: np.ndarray, limit: float) -> Iterator[str]:
    if min(len(old), len(new)) < FEW or not old.std():
        return
    mean, std, (low, high) = old.mean(), old.std(), np.quantile(old, [0.001, 0.999])
    was, now = ((abs(each - mean) > limit * std) & ((each < low) | (each > high)) for each in (old, new))
    # A few values that dwarf the earlier range would still set the scale of all.
    wild = abs(new - mean) > (limit + 1) * np.ptp(old)
    surged = _surged(was, now)
    if surged or wild.sum() >= max(FEW / 4, WILD * len(new)):
        now = now if surged else wild
        far = np.median(new[now])
        yield (
            f"moved {abs(far - mean) / std:.1f} standard deviations: {_percent(now.mean())} of the {{rows}} lie near "
            f"{far:.4g}, and its mean was {mean:.4g}"
        )


def _surged(was: np.ndarray, now: np.ndarray) -> bool:
    return _took_over(was, now) or (_beyond_chance(was, now) and now.mean() - was.mean() >= SURGE)


def _took_over(was: np.ndarray, now: np.ndarray) -> bool:
    """Nearly all of the other rows are gone, however few they were."""
    return _beyond_chance(was, now) and 1 - now.mean() <= (1 - NEARLY_ALL) * (1 - was.mean())


def _beyond_chance(was: np.ndarray, now: np.ndarray) -> bool:
    return min(len(was), len(now)) >= FEW and _differ(int(was.sum()), len(was), int(now.sum()), len(now))


def _differ(count: int, total: int, other: int, of: int) -> bool:
    table = np.array([[count, total - count], [other, of - other]], float)
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    return bool(2 * (table[table > 0] * np.log(table[table > 0] / expected[table > 0])).sum() > SURE)


def _shares(was: np.ndarray, now: np.ndarray) -> str:
    return f"{_percent(now.mean())} of the {{rows}} (before, {_percent(was.mean())})"


def _percent(share: float) -> str:
    return f"{share:.1%}".replace(".0%", "%")
