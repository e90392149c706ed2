"""The bucket and the site that a command works on: a stack's, or the local ones."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tpuline.cloud.bucket import Bucket, open_bucket
from tpuline.job.site import Site


def home() -> Path:
    return Path(os.environ.get("TPULINE_HOME") or ".tpuline").absolute()


def find_bucket(stack: str | None) -> Bucket:
    if stack is None:
        return open_bucket(os.environ.get("TPULINE_BUCKET") or str(home()))
    from tpuline.cli.stack import read_site

    return open_bucket(read_site(stack).bucket)


@contextmanager
def open_site(stack: str | None, faults: Sequence[str] = (), replicas: int | None = None) -> Iterator[Site]:
    """A site whose APIs answer: for the local one, the emulator is served meanwhile."""
    if stack is not None:
        from tpuline.cli.stack import read_site

        yield read_site(stack)
        return
    from tpuline.cloud.emulator.local import local_site, serve

    with serve(home(), faults, replicas):
        yield local_site(find_bucket(None))
