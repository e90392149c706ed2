"""The bucket and the deployment that a command works on: a stack's, or the local ones."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from tpuline.cloud.bucket import Bucket, home, local_bucket, open_bucket
from tpuline.job.deployment import Deployment


def find_bucket(stack: str | None) -> Bucket:
    if stack is None:
        return local_bucket()
    return open_bucket(find_deployment(stack).bucket)


def find_deployment(stack: str | None) -> Deployment:
    """None is the local deployment; the empty name is the stack that Pulumi has selected."""
    if stack is None:
        from tpuline.cloud.emulator.local import local_deployment

        return local_deployment(find_bucket(None))
    from tpuline.cli.stack import read_deployment

    return read_deployment(stack or None)


@contextmanager
def open_deployment(stack: str | None) -> Iterator[Deployment]:
    """A deployment whose APIs answer: for the local one, the emulator is served meanwhile."""
    from tpuline.cloud.emulator.local import serve

    with serve(home()) if stack is None else nullcontext():
        yield find_deployment(stack)
