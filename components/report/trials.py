"""The charts of a sweep: its losses in the order of the trials, and against each setting that is a number."""

import math
from itertools import accumulate

from tpuline.components.report import charts
from tpuline.job.documents.trials import Trials

WIDE = 20
"""An axis whose values span this factor is logarithmic."""


def trial_charts(trials: Trials) -> dict[str, charts.Chart]:
    """By title."""
    scored = [(trial, trial.shown) for trial in trials.trials if trial.shown is not None]
    if not scored:
        return {}
    ys, y_label = _axis([loss for _, loss in scored])
    numbers = [trial.number for trial, _ in scored]
    best = min if all(trial.loss == shown for trial, shown in scored) else max
    measure = trials.metric or "Validation loss"
    lines = {
        "best so far": [*zip(numbers, accumulate(ys, best), strict=True)],
        "trial": [*zip(numbers, ys, strict=True)],
    }
    drawn = {f"{measure} by trial": charts.chart(lines, lambda x: "" if x % 1 else f"{x:.0f}", y_label)}
    for key in scored[0][0].settings:
        values = [(trial.settings[key], y) for (trial, _), y in zip(scored, ys, strict=True)]
        if points := [(x, y) for x, y in values if isinstance(x, int | float) and not isinstance(x, bool)]:
            xs, x_label = _axis([x for x, _ in points])
            dots = [(x, y) for x, (_, y) in zip(xs, points, strict=True)]
            drawn[f"{measure} by {key}"] = charts.chart({"trial": dots}, x_label, y_label)
    return {title: chart for title, chart in drawn.items() if chart}


def _axis(values: list[float]) -> tuple[list[float], charts.Label]:
    if min(values) > 0 and max(values) >= WIDE * min(values):
        return [math.log10(value) for value in values], lambda power: f"{10**power:.2g}"
    return values, charts.number
