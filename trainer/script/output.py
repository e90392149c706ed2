"""A script's output, passed on to the log and counted by line."""

import signal
import sys
import threading
from typing import IO

from tpuline.trainer.node.log import TAIL_BYTES, last_lines, read_masked
from tpuline.trainer.script.activity import signal_descendants


class Output(threading.Thread):
    def __init__(self, source: IO[bytes], lines: int, halt_at: int | None) -> None:
        super().__init__(daemon=True)
        self.source, self.lines, self.halt_at = source, lines, halt_at
        self.bytes, self.last, self.halted = 0, b"", False
        self.start()

    def run(self) -> None:
        for output in read_masked(self.source.fileno()):
            sys.stdout.buffer.write(output)
            sys.stdout.buffer.flush()
            self.bytes += len(output)
            self.last = (self.last + output)[-TAIL_BYTES:]
            lines = self.lines + output.count(b"\n")
            if self.halt_at is not None and self.lines < self.halt_at <= lines:
                signal_descendants(signal.SIGSTOP)
                self.lines, self.halted = self.halt_at, True
                return
            self.lines = lines

    def tail(self) -> str:
        return last_lines(self.last)
