"""Gathers what a run stored, and fills the page with it. Jinja escapes every value."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from tpuline.cloud.storage.bucket import Bucket
from tpuline.components.report import charts
from tpuline.components.report.trials import trial_charts
from tpuline.job import layout
from tpuline.job.base import now
from tpuline.job.documents.assessment import Assessment
from tpuline.job.documents.damage import Document, Unreadable
from tpuline.job.documents.figure import Band, Figure, Forecast
from tpuline.job.documents.manifest import Manifest
from tpuline.job.documents.node import Curves
from tpuline.job.documents.receipt import Rental
from tpuline.job.documents.record import Record
from tpuline.job.documents.trials import Trials


def render_report(bucket: Bucket, record: Record) -> str:
    source = record.same_as or record.run
    record = record.model_copy(deep=True)

    def find(key: str, kind: type[Document]) -> Document | None:
        try:
            return bucket.find(key, kind)
        except Unreadable as error:
            record.warnings.append(str(error))
            return None

    curves = find(layout.curves(source), Curves) or Curves()
    figure = find(layout.figure(source), Figure) or Figure()
    trials = find(layout.trials(source), Trials) or Trials()
    assessment = find(layout.assessment(source), Assessment) or Assessment()
    manifest = find(layout.manifest(record.dataset), Manifest) if record.dataset else None
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters.update(number=charts.number, day=_day)
    return environment.get_template("page.html").render(
        record=record,
        frame=charts,
        manifest=manifest and manifest.without_unused_values(),
        assessment=assessment,
        calibration=_calibration(assessment),
        losses=charts.chart({"training": curves.train, "validation": curves.validation}),
        best_step=curves.best_step,
        trials=trials,
        trial_charts=trial_charts(trials),
        figure=figure,
        forecast_chart=_forecast,
        step_errors=figure.horizon and charts.chart(_by_step(figure.horizon.errors)),
        bands=[(band, _band(band)) for band in figure.horizon.bands] if figure.horizon else [],
        drift={each.column: each for each in record.drift if manifest and each.column in manifest.used},
        timeline=_timeline(record.receipt.nodes),
    )


def _day(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d}"


def _minute(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%m-%d %H:%M}"


def _forecast(forecast: Forecast) -> charts.Chart | None:
    if not forecast.ordered:
        return charts.chart(
            {
                "truth": sorted(zip(forecast.truth, forecast.truth, strict=True)),
                "predicted": list(zip(forecast.truth, forecast.predicted, strict=True)),
            }
        )
    xs = forecast.times or range(len(forecast.truth))
    lines = {"truth": forecast.truth, "forecast": forecast.predicted}
    label = charts.number if not forecast.times else _day if xs[-1] - xs[0] > 10 * 86_400 else _minute
    return charts.chart({name: list(zip(xs, ys, strict=True)) for name, ys in lines.items()}, label)


def _by_step(lines: dict[str, list[float]]) -> dict[str, Sequence[charts.Point]]:
    return {name: list(enumerate(values, 1)) for name, values in lines.items()}


def _band(band: Band) -> charts.Chart | None:
    truth = list(enumerate(band.past + band.truth, 1 - len(band.past)))
    outline = [*enumerate(band.low, 1), *reversed([*enumerate(band.high, 1)])]
    return charts.chart({"truth": truth} | _by_step({"forecast": band.prediction}) | {"band": outline})


def _calibration(assessment: Assessment) -> dict[str, charts.Chart | None]:
    curves = defaultdict[str, list[charts.Point]](list)
    for each in assessment.calibration:
        curves[f"{each.target}: {each.of or 'the predicted class'}"].append((each.probability, each.observed))
    return {title: charts.chart({"observed": points, "ideal": [(0, 0), (1, 1)]}) for title, points in curves.items()}


def _timeline(rentals: list[Rental]) -> list[tuple[Rental, float, float]]:
    """Each node, with where its bar starts and how long it is, in percent of the whole."""
    if not rentals:
        return []
    start = rentals[0].requested
    ends = [rental.released or now() for rental in rentals]
    whole = max(ends) - start
    return [
        (rental, 100 * (rental.requested - start) / whole, 100 * (end - rental.requested) / whole)
        for rental, end in zip(rentals, ends, strict=True)
        if whole
    ]
