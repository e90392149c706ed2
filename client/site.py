"""Where a client works: a stack's deployment, bucket and backends, or the local ones."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from tpuline.client.stack import read_deployment
from tpuline.cloud.storage.bucket import Bucket
from tpuline.cloud.storage.home import home
from tpuline.cloud.storage.opening import local_address, open_bucket
from tpuline.job import layout
from tpuline.job.documents.deployment import Deployment
from tpuline.job.documents.record import Record
from tpuline.job.errors import BadInput, TpulineError

if TYPE_CHECKING:
    from tpuline.pipelines.backend import Backend


class Site:
    """`stack` is a Pulumi stack's name, its gs:// bucket, or a file of its outputs. With none, all is local."""

    def __init__(self, stack: str | os.PathLike[str] | None = None) -> None:
        self.stack = None if stack is None else os.fspath(stack)
        if self.stack == "":
            raise BadInput("The stack's name is empty. Name a stack, or give none to work locally.")
        # A notebook may change its working folder.
        self.folder, self.home, self._local_address = Path.cwd(), home(), local_address()
        self._backends: dict[str, Backend] = {}

    @cached_property
    def bucket(self) -> Bucket:
        return open_bucket(self.deployment.bucket if self.stack else self._local_address)

    @cached_property
    def deployment(self) -> Deployment:
        if self.stack:
            return read_deployment(self.stack, self.folder)
        from tpuline.cloud.emulator.local import local_deployment

        return local_deployment(self.bucket)

    def refresh(self) -> None:
        """A notebook outlives a `pulumi up`, and the deletion of its local folder."""
        vars(self).pop("deployment", None)

    @property
    def variables(self) -> dict[str, str]:
        """They point this machine's installs at the stack's index. Its own win, since they may hold a password."""
        wanted = self.deployment.variables if self.stack else {}
        return {name: value for name, value in wanted.items() if name not in os.environ}

    @property
    def option(self) -> str:
        """What a command needs in order to work here."""
        return f" --stack {shlex.quote(self.stack)}" if self.stack else ""

    @contextmanager
    def serving_apis(self) -> Iterator[None]:
        """Meanwhile the deployment's APIs answer: for the local one, the emulator is served."""
        from tpuline.cloud.emulator.local import serve

        with nullcontext() if self.stack else serve(self.home):
            yield

    def backend(self, on: str) -> "Backend":
        """One of each kind, so that its sign-in is kept."""
        from tpuline.pipelines.backend import open_backend
        from tpuline.pipelines.local import LocalBackend

        if on not in self._backends:
            self._backends[on] = LocalBackend() if on == "local" else open_backend(on, self.deployment)
        return self._backends[on]

    def reread(self, record: Record) -> Record:
        return self.bucket.load(layout.record(record.run), Record)

    def is_live(self, record: Record) -> bool:
        """Whether the run is seen to be going. A record alone cannot tell: a killed pipeline leaves it open."""
        if record.ended:
            return False
        if record.submission is None:
            return record.status == "running"
        return self.backend(record.submission.on).running(record.submission.handle)

    def has_stopped(self, record: Record) -> bool:
        """Whether its pipeline has surely ended. Of one that another machine runs, only the record tells."""
        if record.submission is None:
            return record.is_over
        backend, handle = self.backend(record.submission.on), record.submission.handle
        return not backend.running(handle) and (record.is_over or backend.ending(handle) is not None)

    def as_it_stands(self, record: Record) -> Record:
        """The record, with what only its backend knows: that the pipeline died, and why."""
        if record.submission and record.unexplained:
            with suppress(TpulineError):  # A backend that is out of reach adds nothing.
                if (cause := self.backend(record.submission.on).ending(record.submission.handle)) is not None:
                    asked, record = record.submission, self.reread(record)  # It may have ended just now.
                    if record.submission == asked:
                        record.explain(cause)
        return record
