"""Why training ended early, and whose fault that is."""

import re

from tpuline.cloud.storage.disk import lacked_room
from tpuline.job.documents.node import OUT_OF_MEMORY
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

    if error is None or _from_google_cloud(error) or lacked_room(error):
        return False  # A quota and a full disk are RESOURCE_EXHAUSTED too.
    exhausted = isinstance(error, errors.ResourceExhaustedError | MemoryError) or OUT_OF_MEMORY.search(str(error))
    return bool(exhausted) or is_out_of_memory(error.__cause__)


def diagnose(error: Exception) -> tuple[str, bool]:
    """What to tell the user, and whether another node may do better."""
    from tensorflow import errors

    message = str(error) if isinstance(error, TpulineError) else summary(error)
    if lacked_room(error):
        return f"No space left on device. {message}", False
    if isinstance(error, NodeFault):
        return message, True
    if is_out_of_memory(error):
        return f"Out of memory. {message}", False
    if isinstance(error, TpulineError):
        return message, False
    lost = (errors.UnavailableError, errors.AbortedError, errors.DeadlineExceededError, errors.InternalError, OSError)
    return message, isinstance(error, lost) or _from_google_cloud(error) or bool(LOST_IN_JAX.search(str(error)))


def _from_google_cloud(error: BaseException) -> bool:
    from google.api_core.exceptions import GoogleAPIError
    from google.auth.exceptions import GoogleAuthError
    from google.cloud.storage.exceptions import DataCorruption, InvalidResponse

    return isinstance(error, GoogleAPIError | GoogleAuthError | DataCorruption | InvalidResponse)
