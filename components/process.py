"""A step that has its process to itself: a cancel stops it, and its output goes to the run's log."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tpuline.components.run import Run
from tpuline.job import layout
from tpuline.job.errors import TpulineError
from tpuline.trainer.node.log import Log

SHIP_SECONDS = 2
WATCH_SECONDS = 1


@contextmanager
def cancellable(run: Run) -> Iterator[None]:
    """SIGTERM stops the step, and so does a cancel in the record: KFP's launcher passes no signal on."""
    done = threading.Event()

    def watch() -> None:
        while not done.wait(WATCH_SECONDS):
            with suppress(TpulineError, OSError):
                if run.record().failure:
                    signal.pthread_kill(main, signal.SIGTERM)
                    return

    main = threading.get_ident()
    signal.signal(signal.SIGTERM, lambda *_: run.interrupt())
    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        run.interrupted = True  # All that is left is to write the outcome.
        done.set()


@contextmanager
def logged(run: Run, name: str) -> Iterator[None]:
    """Send this process's output to the run's log. By descriptor, since TensorFlow writes from C++."""
    log, done = Log(run.bucket, layout.logs(run.id), name), threading.Event()
    streams = {stream: os.dup(stream.fileno()) for stream in (sys.stdout, sys.stderr)}

    def ship() -> None:
        while not done.wait(SHIP_SECONDS):
            sys.stdout.flush()
            log.ship()

    for stream in streams:
        stream.flush()
        os.dup2(log.pipe, stream.fileno())
    threading.Thread(target=ship, daemon=True).start()
    try:
        yield
    finally:
        done.set()
        for stream, original in streams.items():
            stream.flush()
            os.dup2(original, stream.fileno())
            os.close(original)
        log.drain()
        log.close()
