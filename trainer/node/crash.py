"""What to report of a process that ended with no last word of its own."""

import re
import signal

from tpuline.job.node import Progress

OUT_OF_MEMORY = re.compile(r"RESOURCE_EXHAUSTED|out of memory|bad_alloc|MemoryError", re.IGNORECASE)


def after_crash(progress: Progress, status: int, output: str, asked_to_stop: bool) -> Progress:
    if status == -signal.SIGTERM:
        if asked_to_stop:
            return progress.model_copy(update={"phase": "stopped"})
        return progress.failed("The trainer was terminated, as when a machine shuts down.", retry=True)
    for_memory = status == -signal.SIGKILL or bool(OUT_OF_MEMORY.search(output))
    # An abort while the TPU is being opened is the node's fault. Later, the same work would abort again.
    retry = status < 0 and not for_memory and progress.phase == "starting"
    return progress.failed(describe_end("The trainer", status, output), retry)


def describe_end(subject: str, status: int, output: str) -> str:
    if status >= 0:
        cause = f"exited with status {status}"
    elif status == -signal.SIGKILL:
        cause = "was killed (SIGKILL), most likely because the host ran out of memory"
    else:
        cause = f"died of signal {-status} ({signal.strsignal(-status)})"
    return f"{subject} {cause}." + (f" Its last output:\n{output}" if output else "")
