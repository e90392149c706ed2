"""Where a shuffled conversion runs. An engine is a file here with `run(Conversion, Work) -> Shuffled`."""

from importlib import import_module

from tpuline.components.convert.conversion import Conversion
from tpuline.components.convert.shuffle import Shuffled, Work
from tpuline.job.errors import BadInput


def run(conversion: Conversion, work: Work) -> Shuffled:
    try:
        engine = import_module(f"{__name__}.{conversion.data.engine}")
    except ModuleNotFoundError as error:
        if error.name != "apache_beam":
            raise
        raise BadInput("data.engine: Apache Beam is not installed. Install tpuline[beam], or remove the key.") from None
    return engine.run(conversion, work)
