"""The bucket and the site that a command works on: a stack's, or the local ones."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from tpuline.cloud.bucket import Bucket, home, local_bucket, open_bucket
from tpuline.job.site import Site


def find_bucket(stack: str | None) -> Bucket:
    if stack is None:
        return local_bucket()
    return open_bucket(find_site(stack).bucket)


def find_site(stack: str | None) -> Site:
    """None is the local site; the empty name is the stack that Pulumi has selected."""
    if stack is None:
        from tpuline.cloud.emulator.local import local_site

        return local_site(find_bucket(None))
    from tpuline.cli.stack import read_site

    return read_site(stack or None)


@contextmanager
def open_site(stack: str | None) -> Iterator[Site]:
    """A site whose APIs answer: for the local one, the emulator is served meanwhile."""
    from tpuline.cloud.emulator.local import serve

    with serve(home()) if stack is None else nullcontext():
        yield find_site(stack)
