"""The geometry of the report's charts. The template draws it as SVG."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

WIDTH, HEIGHT = 860, 280
LEFT, RIGHT, TOP, BOTTOM = 56, 40, 12, 28
MAX_POINTS = 1000

Point = tuple[float, float]
Label = Callable[[float], str]


@dataclass(frozen=True)
class Chart:
    lines: dict[str, list[Point]]
    """By name, in pixels."""
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def chart(lines: Mapping[str, Sequence[Point]], x_label: Label = number, y_label: Label = number) -> Chart | None:
    drawn = {
        name: [(x, y) for x, y in points[:: len(points) // MAX_POINTS + 1] if math.isfinite(x + y)]
        for name, points in lines.items()
    }
    every = [point for points in drawn.values() for point in points]
    if not every:
        return None
    to_x, x_ticks = _axis([x for x, _ in every], LEFT, WIDTH - RIGHT)
    to_y, y_ticks = _axis([y for _, y in every], HEIGHT - BOTTOM, TOP)
    return Chart(
        {name: [(to_x(x), to_y(y)) for x, y in points] for name, points in drawn.items() if points},
        [(to_x(tick), x_label(tick)) for tick in x_ticks],
        [(to_y(tick), y_label(tick)) for tick in y_ticks],
    )


def _axis(values: list[float], start: float, end: float) -> tuple[Callable[[float], float], list[float]]:
    """A map from values to pixels, and round values to label."""
    low, high = min(values), max(values)
    if low == high:
        low, high = low - (abs(low) or 1) / 2, high + (abs(high) or 1) / 2
    power = 10 ** math.floor(math.log10((high - low) / 6))
    gap = next(power * factor for factor in (1, 2, 5, 10) if (high - low) / (power * factor) <= 7)
    ticks = [index * gap for index in range(math.ceil(low / gap), math.floor(high / gap) + 1)]
    return lambda value: round(start + (value - low) / (high - low) * (end - start), 1), ticks
