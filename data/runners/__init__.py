"""Where a shuffled conversion runs. An engine is a file here with `run(Conversion, BatchSource) -> Shuffled`."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

from tpuline.data.conversion import Conversion
from tpuline.data.shuffle import BatchSource, Shuffled
from tpuline.job.errors import BadInput, TpulineError

MORE_ROOM = (
    "Point TMPDIR at a larger disk. A step on Vertex AI has 100 GB: there, set data.engine: beam, which converts a "
    "table or images on Dataflow."
)


@contextmanager
def explaining_full_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        raise TpulineError(f"The disk filled up while the data was converted. {MORE_ROOM}") from None


def run(conversion: Conversion, source: BatchSource) -> Shuffled:
    try:
        engine = import_module(f"{__name__}.{conversion.data.engine}")
    except ModuleNotFoundError as error:
        if error.name != "apache_beam":
            raise
        raise BadInput("data.engine: Apache Beam is not installed. Install tpuline[beam], or remove the key.") from None
    return engine.run(conversion, source)
