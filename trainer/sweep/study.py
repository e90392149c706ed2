"""Optuna's word on what to try next, and on which trial to stop.

No study is kept. Each is made afresh from the trials so far, so a resumed sweep is told what an unbroken one would be.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState, create_trial
from pydantic import JsonValue

from tpuline.job.documents.trials import Trial
from tpuline.job.sweep import Range, Settings

RANDOM_TRIALS = (4, 10)
"""A third of the trials are drawn at random, within these bounds, before the sampler learns from them."""
REDRAWS = 2000
"""If so many give only settings that were tried, none is left."""
JUDGING_TRIALS = 2
"""So many must have finished before any is stopped."""
SPARED_PERCENT = 20
KEPT_PERCENTILE = 25
"""Not the median: poor early trials, which nothing could stop, would hold that up for the whole of a short sweep."""
DIGITS = 3

optuna.logging.set_verbosity(optuna.logging.ERROR)

Curve = Sequence[tuple[int, float]]


@dataclass(frozen=True)
class Dimension:
    """One key's values, as Optuna sees them."""

    values: list[JsonValue] | Range
    unit: int | None = None
    """A range of whole numbers is searched in its multiples."""

    @property
    def distribution(self) -> BaseDistribution:
        if isinstance(self.values, list):
            return CategoricalDistribution(range(len(self.values)))
        if self.unit:
            low, high = self.values.multiples(self.unit).ends
            return IntDistribution(int(low), int(high), log=bool(self.values.log))
        return FloatDistribution(*self.values.ends, log=bool(self.values.log))

    def setting(self, drawn: float) -> JsonValue:
        """A fraction is rounded, so that what was tried is short enough to type."""
        if isinstance(self.values, list):
            return self.values[int(drawn)]
        if self.unit:
            return int(drawn) * self.unit
        low, high = self.values.ends
        scale = min(abs(drawn) or high - low, high - low)
        return float(min(max(round(drawn, DIGITS - 1 - math.floor(math.log10(scale))), low), high))

    def drawn(self, setting: JsonValue) -> float | None:
        """None for a setting that lies outside, as the job's own may."""
        if isinstance(self.values, list):
            return self.values.index(setting) if setting in self.values else None
        low, high = self.values.ends
        if not isinstance(setting, int | float) or not low <= setting <= high or (self.unit and setting % self.unit):
            return None
        return int(setting // self.unit) if self.unit else setting


def propose(
    space: Mapping[str, Dimension], trials: Sequence[Trial], planned: int, seed: int, defaults: Settings | None = None
) -> Settings | None:
    """Settings that have not been tried, if any are left. After the job's own come the model's defaults."""
    seed = int(np.random.SeedSequence([seed, len(trials)]).generate_state(1)[0])
    random_trials = int(np.clip(planned // 3, *RANDOM_TRIALS))
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(n_startup_trials=random_trials, seed=seed))
    distributions = {key: dimension.distribution for key, dimension in space.items()}
    for trial in trials:
        drawn = {key: dimension.drawn(trial.settings[key]) for key, dimension in space.items()}
        if None not in drawn.values():
            study.add_trial(_told(trial, drawn, distributions))
    if defaults and len(trials) == 1:
        known = {key: value for key, each in space.items() if (value := each.drawn(defaults[key])) is not None}
        if any(defaults[key] != trials[0].settings[key] for key in known):
            study.enqueue_trial(known)
    params, random = study.ask(distributions).params, optuna.samplers.RandomSampler(seed)
    tried, asked = [trial.settings for trial in trials], study.trials[-1]
    for _ in range(REDRAWS):
        if (settings := {key: dimension.setting(params[key]) for key, dimension in space.items()}) not in tried:
            return settings
        params = {key: random.sample_independent(study, asked, key, each) for key, each in distributions.items()}
    return None


def pruner(trials: Sequence[Trial]) -> Callable[[Curve], bool]:
    """Says whether a trial with this curve so far should stop: it is behind the best quarter of the finished ones."""
    study = optuna.create_study(pruner=optuna.pruners.PercentilePruner(KEPT_PERCENTILE, JUDGING_TRIALS, SPARED_PERCENT))
    study.add_trials(_told(trial, {}, {}) for trial in trials if trial.status == "finished")

    def prunes(curve: Curve) -> bool:
        running = create_trial(state=TrialState.RUNNING, intermediate_values=dict(curve[-1:]))
        return study.pruner.prune(study, running)

    return prunes


def _told(
    trial: Trial, params: dict[str, float | None], distributions: dict[str, BaseDistribution]
) -> optuna.trial.FrozenTrial:
    """One that broke down counts as stopped with no loss, and so as the worst: Optuna would ignore a failure."""
    if trial.status != "finished":
        last = dict(trial.curve[-1:] if trial.status == "pruned" else [])
        return create_trial(
            state=TrialState.PRUNED, params=params, distributions=distributions, intermediate_values=last
        )
    # Trials validate at different points, so each loss stands until the next.
    known = {percent: loss for since, loss in trial.curve for percent in range(since, 101)}
    return create_trial(value=trial.loss, params=params, distributions=distributions, intermediate_values=known)
