"""Base classes: sections of the job file, and documents kept in the bucket."""

import hashlib
from datetime import UTC, datetime
from typing import Literal, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationInfo, field_validator, model_validator

from tpuline.job.errors import TpulineError


class Section(BaseModel):
    """A part of the job file. A field's docstring is its description in the JSON Schema."""

    model_config = ConfigDict(
        extra="forbid", use_attribute_docstrings=True, coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: object) -> object:
        """A key may be in any letter case, and an empty one takes its default."""
        if not isinstance(values, dict):
            return values
        # Of `Model` beside `model`, the first stays unknown, and is reported.
        spelt = {key: str(key).lower() for key in values if str(key).lower() in cls.model_fields.keys() - values.keys()}
        values = {spelt.get(key, key): value for key, value in values.items()}
        return {key: value for key, value in values.items() if value is not None or key not in cls.model_fields}

    @field_validator("*", mode="before")
    @classmethod
    def _as_meant(cls, value: object, info: ValidationInfo) -> object:
        annotation = cls.model_fields[str(info.field_name)].annotation
        kinds = (annotation, *get_args(annotation))
        # pydantic would read `early_stopping: true` as 1.
        if isinstance(value, bool) and bool not in kinds:
            raise ValueError("this is no switch: give it a value, or leave it out; quote a name such as 'true'")
        choices = [choice for kind in kinds if get_origin(kind) is Literal for choice in get_args(kind)]
        return value.lower() if isinstance(value, str) and value.lower() in choices else value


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
