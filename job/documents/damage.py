"""Reading a stored document that may be cut off or garbled: the error names the file, and the way out."""

from fnmatch import fnmatchcase
from typing import TypeVar

from pydantic import ValidationError

from tpuline.job.base import Stored
from tpuline.job.errors import TpulineError

Document = TypeVar("Document", bound=Stored)

WAYS_OUT = {
    "*/record.json": "delete it: the run is then forgotten, and its model version stays",
    "*/registry.json": "delete it: tpuline then rebuilds it from its copy and the stored versions",
    "*/manifest.json": "delete it: the next run then converts the data again",
    "*/plans/*": "delete it: the next run of the same job writes it again",
    "*/index/*": "delete the whole folder index: tpuline then rebuilds it from the runs' records",
    "*/site.json": "delete it and, for a stack, run `pulumi up --refresh`",
    "*/emulator/state.json": "delete it: it holds only the emulator's stand-in nodes",
    "*tpuline.json": "use another version, or train again with --force",
    "*": "delete it, and try again",
}


class Unreadable(TpulineError):
    """A stored document is damaged, or a newer release's."""


class Damaged(Unreadable):
    """No release can read it."""


def damaged(place: str, cause: str) -> Damaged:
    way_out = next(way_out for pattern, way_out in WAYS_OUT.items() if fnmatchcase(place, pattern))
    return Damaged(f"{place} is damaged ({cause}). Restore a copy of it, or {way_out}.")


def parse(data: bytes, kind: type[Document], place: str) -> Document:
    try:
        return kind.model_validate_json(data)
    except ValidationError as error:
        raise damaged(place, first_cause(error)) from None
    except TpulineError as error:
        raise Unreadable(f"{place}: {error}") from None


def first_cause(error: ValidationError) -> str:
    first = error.errors()[0]
    cause = ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, ")]))
    return "".join(filter(str.isprintable, cause[:200]))
