"""Adds up a forecast's errors batch by batch, beside those of the two forecasts that take no training."""

from typing import Any

import numpy as np

from tpuline.data.series.calendar import spelled
from tpuline.data.series.windows import FUTURE, SEASON, SERIES, TIME, USUAL_ERROR, Arrays
from tpuline.job.documents.figure import MAX_POINTS, Band, Figure, Horizon
from tpuline.job.documents.manifest import Manifest
from tpuline.models.tasks.scores import Measure, Scores

METRICS = ("rmse", "mae", "mase")
BASELINES = ("the last known value", "the last season")
SHOWN_BANDS = 4


def window_terms(windows: Arrays, outputs: Arrays) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """By metric, window and target: the sum over the steps, and how many count."""
    truth, usual = windows[FUTURE], windows[USUAL_ERROR]
    known, scalable = ~np.isnan(truth), ~np.isnan(usual)
    errors, steps = np.where(known, abs(outputs["prediction"] - truth), 0), known.sum(axis=1)
    terms = {
        "rmse": (np.square(errors).sum(axis=1), steps),
        "mae": (errors.sum(axis=1), steps),
        "mase": (np.where(scalable, errors.sum(axis=1) / usual, 0), steps * scalable),
    }
    if "levels" in outputs and outputs["levels"].shape[1] > 1:
        low, high = outputs["quantiles"][..., 0], outputs["quantiles"][..., -1]
        terms["coverage"] = ((low <= truth) & (truth <= high)).sum(axis=1), steps
    return terms


class Errors:
    """Its arrays' axes are the forecasts (the model's, then BASELINES'), the windows, the steps and the targets."""

    def __init__(self, manifest: Manifest) -> None:
        assert manifest.panel
        self.manifest, self.panel = manifest, manifest.panel
        self.losses: list[np.ndarray] = []
        """The model's: by metric, window and target, the sum over the steps."""
        self.sums = np.zeros((len(METRICS), 1 + len(BASELINES), len(manifest.targets)))
        self.counts = np.zeros((len(METRICS), len(manifest.targets)))
        self.step_sums = np.zeros((1 + len(BASELINES), self.panel.horizon))
        self.step_counts = np.zeros(self.panel.horizon)
        self.covered = np.zeros(len(manifest.targets))
        self.levels: list[float] = []
        self.newest: dict[bytes, Arrays] = {}
        """Of the first few series, the last window."""

    def add(self, windows: Arrays, outputs: Arrays) -> None:
        truth, guesses = windows[FUTURE], self._baselines(windows)
        terms = [window_terms(windows, each) for each in (outputs, *({"prediction": guess} for guess in guesses))]
        sums = np.array([[each[metric][0] for each in terms] for metric in METRICS])
        self.losses.append(sums[:, 0].copy())
        self.sums += sums.sum(axis=2)
        self.counts += [terms[0][metric][1].sum(axis=0) for metric in METRICS]
        errors = np.where(np.isnan(truth), 0, abs(np.stack([outputs["prediction"], *guesses]) - truth))
        self.step_sums += errors.sum(axis=(1, 3))
        self.step_counts += (~np.isnan(truth)).sum(axis=(0, 2))
        shown = {name: windows[name] for name in (FUTURE, SEASON, TIME)} | {"prediction": outputs["prediction"]}
        if "coverage" in terms[0]:
            self.levels = outputs["levels"][0].tolist()
            shown |= {"low": outputs["quantiles"][..., 0], "high": outputs["quantiles"][..., -1]}
            self.covered += terms[0]["coverage"][0].sum(axis=0)
        for name, row in dict(zip(windows[SERIES], range(len(truth)), strict=True)).items():
            if name in self.newest or len(self.newest) < SHOWN_BANDS:
                self.newest[name] = {part: values[row] for part, values in shown.items()}

    def scores(self) -> Scores:
        names, losses = self.manifest.targets, np.concatenate(self.losses, axis=1)
        measures = self._measures(losses, slice(None))
        for place, name in enumerate(names if len(names) > 1 else []):
            own = self._measures(losses, slice(place, place + 1))
            measures |= {f"{name}.{metric}": measure for metric, measure in own.items()}
        best = self.sums[:, 1:].sum(axis=-1).argmin(axis=1)[self.counts.any(axis=1)]
        baseline = BASELINES[best[0]] if (best == best[0]).all() else f"the better of {' and '.join(BASELINES)}"
        by_step = self.step_sums / np.where(self.step_counts, self.step_counts, np.nan)
        shown = Horizon(
            errors={"model": by_step[0].tolist(), BASELINES[best[0]]: by_step[1 + best[0]].tolist()},
            quantiles=self.levels,
            bands=[self._band(series, place) for series in self.newest for place in range(len(names))][:SHOWN_BANDS],
        )
        return Scores.of(measures, baseline, Figure(horizon=shown))

    def _baselines(self, windows: Arrays) -> list[np.ndarray]:
        past, season = windows[SEASON], self.panel.season
        newest = np.take_along_axis(past[:, ::-1], np.isfinite(past[:, ::-1]).argmax(axis=1)[:, None], axis=1)
        means = [self.manifest.column(name).mean or 0 for name in self.manifest.targets]
        last = np.where(np.isnan(newest), means, newest)
        repeated = past[:, np.arange(self.panel.horizon) % season - season]
        return [np.broadcast_to(last, repeated.shape), np.where(np.isnan(repeated), last, repeated)]

    def _measures(self, losses: np.ndarray, targets: slice) -> dict[str, Measure]:
        measures = {}
        for place, metric in enumerate(METRICS):
            if count := self.counts[place, targets].sum():
                model, *others = (self.sums[place, :, targets].sum(axis=-1) / count) ** (0.5 if metric == "rmse" else 1)
                own = losses[place, :, targets].sum(axis=-1)
                measures[metric] = Measure(float(model), float(min(others)), own * (len(own) / count))
        if self.levels and measures:
            measures["coverage"] = Measure(float(self.covered[targets].sum() / self.counts[0, targets].sum()))
        return measures

    def _band(self, series: bytes, target: int) -> Band:
        window, time = self.newest[series], self.manifest.time
        values: dict[str, Any] = {part: each[:, target].tolist() for part, each in window.items() if part != TIME}
        (origin,) = spelled(window[TIME][None], bool(time and self.manifest.column(time).type == "time"))
        return Band(
            series=series.decode().replace("\0", ", "),
            target=self.manifest.targets[target],
            origin=str(origin),
            past=values.pop(SEASON)[-MAX_POINTS:],
            truth=values.pop(FUTURE),
            **values,
        )
