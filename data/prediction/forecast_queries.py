"""People's files as the newest window of each series, with the times of the steps that follow it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from tpuline.data.categories import Unknown
from tpuline.data.prediction.inputs import MOMENT, files_of_rows, typed_rows
from tpuline.data.prediction.queries import Place, Queries
from tpuline.data.series import calendar
from tpuline.data.series.rows import series_keys
from tpuline.data.series.windows import Arrays, cut_windows, taken
from tpuline.job.documents.card import Card
from tpuline.job.errors import BadInput

OFTEN_BLANK = 0.1
"""A known column that training left blank in so many rows, such as a holiday's name, means something by a blank."""
NAMED = 5


def read_forecasts(
    card: Card, paths: Sequence[Path], size: int, keep: Sequence[str], unknown: Unknown
) -> Iterator[Queries]:
    """So many series at a time: a window for each, and a place for each step. All the files are one set of rows."""
    history = History(card, paths, keep, unknown)
    # Every series is looked at first, so that one message says all that is missing.
    forecasts = [history.forecast(rows) for rows in history.series()]
    history.require_known(forecasts)
    for first in range(0, len(forecasts), size):
        some = forecasts[first : first + size]
        yield [place for each in some for place in history.places(each)], history.windows(some)


@dataclass
class Forecast:
    names: list[str]
    rows: np.ndarray
    """For each step of the window and the horizon, its row, or -1."""
    times: np.ndarray
    """Of the horizon."""


class History:
    def __init__(self, card: Card, paths: Sequence[Path], keep: Sequence[str], unknown: Unknown) -> None:
        manifest, time = card.manifest, card.manifest.time
        assert manifest.panel
        self.manifest, self.panel, self.window = manifest, manifest.panel, manifest.window or 0
        needed = list(dict.fromkeys(filter(None, [*self.panel.series, time, *manifest.features])))
        if not paths:
            raise BadInput(f"Give a file with the columns {', '.join(needed)} after the model's name.")
        self.source, wanted = ", ".join(map(str, paths[:NAMED])), manifest.model_copy(update={"features": needed})
        parts = [part for file in files_of_rows(paths) for part in typed_rows(file, wanted, card.data, keep, unknown)]
        if not (rows := sum(len(cells[needed[0]]) for cells, _ in parts)):
            raise BadInput(f"{self.source} holds no rows. Give a header and at least one row.")
        self.raw = {name: np.concatenate([cells[name] for cells, _ in parts]) for name in parts[0][0]}
        self.kept = [row for _, kept in parts for row in kept]
        self.times = self.raw.pop(MOMENT, np.zeros(rows))
        self.dated = bool(time and manifest.column(time).type == "time")
        self.valued = ~np.all([np.isnan(self.raw[name]) for name in manifest.targets], axis=0)

    def series(self) -> list[np.ndarray]:
        """Each one's rows, in order of time."""
        for name in self.panel.series:
            if count := np.count_nonzero(self.raw[name] == ""):
                raise BadInput(f"{self.source}: '{name}' is missing in {count:,} rows. Name each row's series.")
        names = {name: pa.array(self.raw[name]) for name in self.panel.series}
        numbers = series_keys(names, self.panel.series, len(self.times)).dictionary_encode().indices.to_numpy()
        order = np.lexsort([self.times, numbers])
        return np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1)

    def forecast(self, rows: np.ndarray) -> Forecast:
        """Of the steps after the series' last value."""
        window, horizon = self.window, self.panel.horizon
        names = [self.raw[name][rows[0]] for name in self.panel.series]
        times = self.times[rows] if self.manifest.time else np.arange(1.0, len(rows) + 1)
        if len(twice := times[1:][np.diff(times) == 0]):
            (when,) = calendar.spelled(twice[:1], self.dated)
            several = "" if names else " If they are several series, train with data.series."
            raise BadInput(f"{self.source}: {_title(names)} has two rows for {when}. Keep one for each time.{several}")
        if not len(valued := np.flatnonzero(self.valued[rows])):
            raise BadInput(
                f"{self.source}: {_title(names)} has no value of '{self.manifest.target}' to forecast from. "
                "Give it at least one, or remove its rows."
            )
        own = calendar.calendar_of(times, self.panel.calendar)
        near = slice(max(0, valued[-1] - window), valued[-1] + horizon + 1)
        places, moments = calendar.spread(own, times[near], window + horizon)
        origin = int(np.flatnonzero(places == valued[-1] - near.start)[0]) + 1
        laid = np.pad(np.where(places < 0, -1, rows[near][places]), (window, horizon), constant_values=-1)
        moments = np.append(moments, calendar.after(own, moments[-1:], np.arange(1, horizon + 1)))
        return Forecast(names, laid[origin:][: window + horizon].copy(), moments[origin:][:horizon].copy())

    def windows(self, forecasts: list[Forecast]) -> Arrays:
        rows, length = np.concatenate([each.rows for each in forecasts]), self.window + self.panel.horizon
        steps = {name: taken(self.raw[name], rows) for name in self.manifest.features}
        origins = np.arange(self.window, len(rows), length)
        if self.manifest.time in steps:
            steps[self.manifest.time][origins] = [each.times[0] for each in forecasts]
        return cut_windows(self.manifest, steps, origins)

    def places(self, forecast: Forecast) -> Iterator[Place]:
        series = forecast.names if len(forecast.names) > 1 else next(iter(forecast.names), None)
        kept = self._kept(forecast.rows) if self.kept else [{}] * self.panel.horizon
        for step, (time, cells) in enumerate(zip(calendar.spelled(forecast.times, self.dated), kept, strict=True), 1):
            place = {"series": series, "step": step, "time": time}
            yield place | {f"input_{name}" if name in place else name: value for name, value in cells.items()}

    def _kept(self, rows: np.ndarray) -> list[Place]:
        """A step with no row of its own gets the cells that the whole window has in common."""
        past = [self.kept[row] for row in rows[: self.window] if row >= 0]
        common = {name: cell if all(row[name] == cell for row in past) else None for name, cell in past[0].items()}
        return [common if row < 0 else self.kept[row] for row in rows[self.window :]]

    def require_known(self, forecasts: list[Forecast]) -> None:
        unknown = [gap for forecast in forecasts for gap in self._unknown(forecast)]
        if unknown:
            more = [f"and {len(unknown) - NAMED:,} more"] * (len(unknown) > NAMED)
            listed = "".join(f"  {each}\n" for each in [*unknown[:NAMED], *more])
            raise BadInput(
                f"{self.source} lacks future values that the model needs (data.known):\n{listed}"
                f"End each series with {self.panel.horizon} rows that give {', '.join(self.panel.known)}, and leave "
                f"{', '.join(self.manifest.targets)} empty there."
            )

    def _unknown(self, forecast: Forecast) -> Iterator[str]:
        rows = forecast.rows[self.window :]
        for name in self.panel.known:
            lacking, values = rows < 0, self.raw[name][rows]
            if self.manifest.column(name).missing < OFTEN_BLANK * sum(self.manifest.examples.values()):
                lacking |= values == "" if values.dtype == object else np.isnan(values)
            if times := calendar.spelled(forecast.times[lacking], self.dated):
                when = f"{len(times)} steps from {times[0]} to {times[-1]}" if len(times) > 1 else times[0]
                yield f"'{name}' of {_title(forecast.names)}, for {when}"


def _title(names: list[str]) -> str:
    return f"series {', '.join(map(repr, names))}" if names else "the series"
