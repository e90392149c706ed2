"""What a job asks of an engine: one training, or a search among many."""

from collections.abc import Callable

from tpuline.job.documents.node import Progress
from tpuline.job.schema import Job
from tpuline.trainer.training import train


def work_of(job: Job) -> Callable[..., Progress]:
    """It takes the arguments of `train`."""
    if not job.sweep:
        return train
    from tpuline.trainer.sweep.search import search  # Optuna takes half a second to load.

    return search
