"""The job file's `sweep` section."""

import json
import re
from collections.abc import Iterator
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, JsonValue, field_validator

from tpuline.job.base import Section

MAX_TRIALS = 500
MAX_KEYS = 30
MAX_CHOICES = 100
MAX_END = 1e15
SCALES = ("log", "range")
SECTIONS = ("train", "train.augment", "model", "model.options", "script", "script.env")
VARIABLES = "script.env."
FORMS = "give a list such as [16, 32, 64], or {range: [0.0, 0.5]}, or {log: [0.0001, 0.1]}"
FIXED = {
    "train.engine": "all trials share one process, and so one engine",
    "train.start_from": "all trials share one start, with its scaling and vocabularies",
}

Settings = dict[str, JsonValue]
"""Values by their keys in the job file, such as `train.learning_rate`."""


def described(settings: Settings) -> str:
    return ", ".join(f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in settings.items())


class Range(Section):
    """Whole numbers if both ends are, unless the key holds fractions."""

    log: tuple[int | float, int | float] | None = None
    """From the first to the second, with each factor of ten as likely as any other."""
    range: tuple[int | float, int | float] | None = None
    """From the first to the second, evenly."""

    @property
    def ends(self) -> tuple[int | float, int | float]:
        return self.log or self.range or (0, 0)

    def multiples(self, unit: int) -> Self:
        """How many times the unit goes into the first and the last of its multiples in here."""
        low, high = self.ends
        return self.model_copy(update={"log" if self.log else "range": (int(-(-low // unit)), int(high // unit))})


def _values(values: object) -> object:
    """Said here in one sentence, since pydantic would report each side of the union."""
    if isinstance(values, list):
        if not 0 < len(values) <= MAX_CHOICES:
            raise ValueError(f"list 1 to {MAX_CHOICES} values, or give a range")
        return values
    given = [(scale, ends) for scale, ends in values.items() if ends is not None] if isinstance(values, dict) else []
    if len(given) != 1 or str(given[0][0]).lower() not in SCALES:
        raise ValueError(FORMS)
    scale, ends = given[0][0].lower(), given[0][1]
    if not isinstance(ends, list | tuple) or len(ends) != 2 or not all(map(_is_end, ends)):
        raise ValueError(f"'{scale}' takes two numbers, the least and the most, of up to {MAX_END:g}")
    if ends[0] >= ends[1]:
        raise ValueError(f"the range from {ends[0]} to {ends[1]} is empty: put the lower end first")
    if scale == "log" and ends[0] <= 0:
        raise ValueError(f"a log range cannot reach {ends[0]}: begin above zero, or use 'range'")
    return values


def _is_end(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) <= MAX_END


def _flattened(space: dict[Any, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, values in space.items():
        if isinstance(values, dict) and f"{prefix}{key}".lower() in SECTIONS:
            yield from _flattened(values, f"{prefix}{key}.")
        else:
            # In the name of an option or a variable, case counts.
            head, *name = re.split(r"(?i)(?<=\.options\.)|(?<=^script\.env\.)", f"{prefix}{key}", maxsplit=1)
            yield "".join([head.lower(), *name]), values


class Sweep(Section):
    trials: int = Field(default=12, ge=1, le=MAX_TRIALS)
    """How many combinations of settings to try. The first trial uses the job's own settings."""
    space: dict[str, Annotated[list[JsonValue] | Range, BeforeValidator(_values)]]
    """The values to try, by key: a list, `{range: [LOW, HIGH]}` or `{log: [LOW, HIGH]}`. The keys may be `model.lora`
    and those of `train`, `model.options` and `script.env`."""
    pruning: bool = True
    """Stop a model's trial early if it does worse than the earlier trials did at the same point."""
    minimize: str | None = None
    """For a script, rank the trials by this figure of its `metrics.json`, lowest first. By default, a figure whose name
    says which way is better."""
    maximize: str | None = None
    """For a script, rank the trials by this figure of its `metrics.json`, highest first."""

    @field_validator("space", mode="before")
    @classmethod
    def _dotted_keys(cls, space: object) -> object:
        """Keys may also be nested, as in the rest of the file and as `--set` writes them."""
        if not isinstance(space, dict):
            return space
        flat = {key: values for key, values in dict(_flattened(space)).items() if values is not None}
        if not 0 < len(flat) <= MAX_KEYS:
            raise ValueError(f"name 1 to {MAX_KEYS} keys, such as train.learning_rate: {{log: [0.0001, 0.1]}}")
        for key in flat:
            if key in FIXED:
                raise ValueError(f"{key} cannot vary, since {FIXED[key]}: remove it, and set it in 'train'")
            if not key.startswith(("train.", "model.options.", VARIABLES)) and key != "model.lora":
                raise ValueError(
                    f"'{key}' cannot vary: name keys as train.KEY, model.options.KEY or model.lora, or script.env.NAME"
                )
            if wider := next((other for other in flat if key.startswith(f"{other}.")), None):
                raise ValueError(f"'{key}' lies inside '{wider}': remove one of them")
        return flat
