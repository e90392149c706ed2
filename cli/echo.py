"""A script's output on the terminal, while its run is followed."""

import time

from tpuline.cli.output import err, visible_log
from tpuline.cloud.bucket import Bucket
from tpuline.job import layout
from tpuline.job.record import Record
from tpuline.trainer.node.log import TIME

MOST_LINES = 200
"""Of one look. More would only hold the display up."""
REST_FACTOR = 10


class Echo:
    def __init__(self, bucket: Bucket, record: Record) -> None:
        self.bucket, self.folder = bucket, layout.logs(record.run)
        # A resumed run has shown its earlier output.
        self.shown = {entry.key for entry in bucket.entries(self.folder)}
        self.due = 0.0

    def show(self, record: Record, last: bool = False) -> None:
        started, nodes = time.monotonic(), {rental.node for rental in record.receipt.nodes}
        if not nodes or (started < self.due and not last):
            return
        keys = [entry.key for entry in self.bucket.entries(self.folder) if entry.key not in self.shown]
        parts = [self.bucket.read(key) for key in keys if any(f"-{node}-" in key for node in nodes)]
        self.shown.update(keys)
        lines = visible_log(TIME.sub("", b"".join(parts).decode(errors="replace"))).splitlines()
        if len(lines) > MOST_LINES:
            lines[:-MOST_LINES] = [f"[{len(lines) - MOST_LINES:,} more lines are in `tpuline logs {record.run}`]"]
        if lines:
            err.print("\n".join(lines))
        self.due = started + REST_FACTOR * (time.monotonic() - started)
