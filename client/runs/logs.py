"""Reads a run's log as it grows."""

import time
from collections.abc import Callable, Iterator
from datetime import timedelta

from tpuline.client.console import err, visible_log
from tpuline.client.site import Site
from tpuline.cloud.storage.bucket import TRANSFERS, Bucket, in_parallel
from tpuline.job import layout
from tpuline.job.base import now
from tpuline.job.documents.record import Record
from tpuline.trainer.node.log import TIME

FOLLOW_SECONDS = 1
LATE = timedelta(minutes=1)
"""A part is named by its host's clock, before it is sent, so it may arrive after a later one."""
AT_ONCE = 8 * TRANSFERS
MOST_LINES = 200
"""Of one look. More would only hold the display up."""
REST_FACTOR = 10


class LogReader:
    def __init__(self, bucket: Bucket, run: str) -> None:
        self.bucket, self.folder = bucket, layout.logs(run)
        self.seen: set[str] = set()
        self.since = self.newest = ""
        self.in_a_line = False

    def new_keys(self, thorough: bool = False) -> list[str]:
        """After the first look, only the log's end is listed. A thorough one also finds what came very late."""
        since, lately = "" if thorough else self.since, f"{now() - LATE:%Y%m%dT%H%M%S}"
        keys = [entry.key for entry in self.bucket.entries(self.folder, since=since) if entry.key not in self.seen]
        self.seen.update(keys)
        self.newest = max([self.newest, *(key.rpartition("/")[2] for key in keys)])
        self.since = min(lately, self.newest)  # This machine's clock may be ahead.
        return keys

    def read(self, keys: list[str]) -> Iterator[str]:
        for first in range(0, len(keys), AT_ONCE):
            for part in in_parallel(self.bucket.read, keys[first : first + AT_ONCE]):
                text = part.decode(errors="replace")
                # A node may have died in the middle of a line.
                yield "\n" + text if self.in_a_line and TIME.match(text) else text
                self.in_a_line = not text.endswith("\n")


def read_log(site: Site, record: Record, follow: bool, show: Callable[[str], object]) -> Record:
    """Hands each part to `show`. Returns the run as it then stands."""
    reader, going = LogReader(site.bucket, record.run), follow and not record.is_over
    while True:
        going = going and not site.has_stopped(record := site.reread(record))
        for part in reader.read(reader.new_keys(thorough=not going)):
            show(part)
        if not going:
            return site.as_it_stands(site.reread(record))
        time.sleep(FOLLOW_SECONDS)


class Echo:
    """The output of a run's nodes on the terminal, while the run is followed; or that of its steps too."""

    def __init__(self, bucket: Bucket, record: Record, with_steps: bool) -> None:
        self.reader, self.with_steps, self.due = LogReader(bucket, record.run), with_steps, 0.0
        self.reader.new_keys()  # What is there has been shown before, or is for `tpuline logs`.

    def show(self, record: Record, last: bool = False) -> None:
        started, nodes = time.monotonic(), {rental.node for rental in record.receipt.nodes}
        if not (nodes or self.with_steps) or (started < self.due and not last):
            return
        keys = self.reader.new_keys(thorough=last)
        parts = self.reader.read([key for key in keys if self.with_steps or any(f"-{node}-" in key for node in nodes)])
        lines = visible_log(TIME.sub("", "".join(parts))).splitlines()
        if len(lines) > MOST_LINES:
            lines[:-MOST_LINES] = [f"[{len(lines) - MOST_LINES:,} more lines are in `tpuline logs {record.run}`]"]
        if lines:
            err.print("\n".join(lines))
        self.due = started + REST_FACTOR * (time.monotonic() - started)
