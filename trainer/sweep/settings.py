"""A sweep's keys as the model's function takes them, which only its signature can tell."""

from pathlib import Path

from pydantic_core import to_jsonable_python

from tpuline.job.errors import BadInput
from tpuline.job.schema import Job
from tpuline.job.space import extremes, value_at, varied
from tpuline.job.sweep import Range, Settings
from tpuline.models.build import options_of


def settings_of(job: Job, code: Path | None) -> Settings:
    """The job's values for the keys of its space, with the function's defaults. None where those are not known."""
    assert job.sweep
    keys = job.model_dump(mode="json")
    options = keys["model"]["options"] = to_jsonable_python(options_of(job, code), fallback=lambda _: None)
    keys["train"]["learning_rate"] = options.get("learning_rate", job.train.learning_rate)
    return {key: value_at(keys, key) for key in job.sweep.space}


def defaults_of(job: Job, code: Path | None) -> Settings:
    """The same, had the job set neither options nor a rate."""
    assert job.model
    model, train = job.model.model_copy(update={"options": {}}), job.train.model_copy(update={"learning_rate": None})
    return settings_of(job.model_copy(update={"model": model, "train": train}), code)


def whole_keys(job: Job, code: Path | None) -> set[str]:
    """Those whose range is one of whole numbers. A rate from 1 to 10, or a share from 0 to 1, is not."""
    assert job.sweep

    def holds_fractions(key: str, low: float) -> bool:
        return any(isinstance(settings_of(each, code)[key], float) for each in (job, varied(job, {key: low})))

    ends = {key: values.ends for key, values in job.sweep.space.items() if isinstance(values, Range)}
    return {key for key, (low, high) in ends.items() if isinstance(high, int) and not holds_fractions(key, low)}


def check_options(job: Job, code: Path | None) -> None:
    """Raises BadInput for an option that the function lacks, or for a value that it refuses."""
    for key, value in extremes(job):
        if key.startswith("model.options."):
            try:
                options_of(varied(job, {key: value}), code)
            except BadInput as error:
                raise BadInput(f"sweep.space: {error}") from None
