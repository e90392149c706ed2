"""One line a figure, with its target."""


def report(
    name: str, value: float, unit: str = "", *, at_least: float | None = None, at_most: float | None = None
) -> None:
    line = f"{name}: {value:,.0f}" if abs(value) >= 1000 else f"{name}: {value:.4g}"
    line = f"{line} {unit}".rstrip()
    if at_least is not None:
        line += f"  (target: at least {at_least:g}, {'met' if value >= at_least else 'MISSED'})"
    if at_most is not None:
        line += f"  (target: at most {at_most:g}, {'met' if value <= at_most else 'MISSED'})"
    print(line, flush=True)
