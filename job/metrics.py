"""The metrics that a run reports, and by which a job may be judged."""

import re
from collections.abc import Iterable

HIGHER_IS_BETTER = {
    "accuracy": True,
    "rmse": False,
    "loss": False,
    "auc": True,
    "f1": True,
    "log_loss": False,
    "mae": False,
    "mase": False,
}


def kind_of(metric: str) -> str:
    """One target of several has its metrics as TARGET.METRIC."""
    return metric.rpartition(".")[2]


def direction_of(name: str) -> int:
    """For a script's figure, such as val_loss: 1 if higher is better, -1 if lower is, and 0 if nobody knows."""
    return {True: 1, False: -1, None: 0}[HIGHER_IS_BETTER.get(_words(name)[-1])]


def ranking_metric(names: Iterable[str]) -> str | None:
    """Of a script's figures: one of validation before one of no split, and then in the gate's order."""

    def place(name: str) -> tuple[bool, int, int]:
        *split, kind = _words(name)
        validation = any(word.startswith(("val", "eval", "dev")) for word in split)
        return not validation, bool(split), list(HIGHER_IS_BETTER).index(kind)

    return min(filter(direction_of, names), key=place, default=None)


def _words(name: str) -> list[str]:
    words = [name] if name in HIGHER_IS_BETTER else re.split(r"[\W_]", name.lower())
    return ["accuracy" if word == "acc" else word for word in words]
