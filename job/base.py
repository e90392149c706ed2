"""Base classes: sections of the job file, and documents kept in the bucket."""

import hashlib
from datetime import UTC, datetime

from pydantic import BaseModel, ConfigDict, field_validator

from tpuline.job.errors import TpulineError


class Section(BaseModel):
    """A part of the job file. A field's docstring is its description in the JSON Schema."""

    model_config = ConfigDict(
        extra="forbid", use_attribute_docstrings=True, coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True
    )


class Part(BaseModel):
    """A part of a stored document."""

    model_config = ConfigDict(ser_json_inf_nan="strings", defer_build=True)


class Stored(Part):
    """A JSON document in the bucket. A subclass raises `format` when it changes its meaning."""

    format: int = 1

    @field_validator("format")
    @classmethod
    def _known_format(cls, found: int) -> int:
        if found > cls.model_fields["format"].default:
            raise TpulineError(f"A newer tpuline wrote this {cls.__name__} (format {found}). Upgrade tpuline.")
        return found


def digest(data: bytes | str) -> str:
    """The name of some content."""
    return hashlib.sha256(data.encode() if isinstance(data, str) else data).hexdigest()[:24]


def now() -> datetime:
    return datetime.now(UTC)
