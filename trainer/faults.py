"""Why training ended early, and whose fault that is."""

import re

from tpuline.job.errors import TpulineError
from tpuline.models.usercode import summary
from tpuline.trainer.engine import NodeFault

LOST_IN_JAX = re.compile(r"\b(UNAVAILABLE|ABORTED|DEADLINE_EXCEEDED|INTERNAL):|Gloo")


class Diverged(TpulineError):
    def __init__(self, what: str, step: int) -> None:
        super().__init__(what, step)
        self.step, self.finding = step, f"{what} is not finite at step {step}"

    def __str__(self) -> str:
        return (
            f"{self.finding}, so nothing is published. Lower train.learning_rate, "
            "clip the gradients, or look in the loss for a logarithm of zero or a division by it."
        )


def is_out_of_memory(error: BaseException | None) -> bool:
    """Also where that is the cause of an error in the user's code."""
    from tensorflow import errors

    if isinstance(error, errors.ResourceExhaustedError | MemoryError) or "RESOURCE_EXHAUSTED" in str(error):
        return True
    return error is not None and is_out_of_memory(error.__cause__)


def diagnose(error: Exception) -> tuple[str, bool]:
    """What to tell the user, and whether another node may do better."""
    from tensorflow import errors

    if isinstance(error, TpulineError):
        return str(error), isinstance(error, NodeFault)
    if is_out_of_memory(error):
        advice = "Lower train.batch_size, set train.accumulate or train.precision, or rent a larger type."
        return f"Out of memory. {advice} {summary(error)}", False
    lost = (errors.UnavailableError, errors.AbortedError, errors.DeadlineExceededError, errors.InternalError, OSError)
    from_the_bucket = type(error).__module__.startswith("google.")
    return summary(error), isinstance(error, lost) or from_the_bucket or bool(LOST_IN_JAX.search(str(error)))
