"""Base classes: sections of the job file, and documents kept in the bucket."""

import hashlib
from datetime import UTC, datetime
from operator import ne
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator
from pydantic_core import PydanticKnownError

from tpuline.job.errors import TpulineError

STORED = "stored"
"""The context in which to validate values that came from a stored document. JSON is always taken to be one."""


def _stored_only(value: object, info: ValidationInfo) -> object:
    """A key that a person wrote is a mistake. In a stored document, it is a newer release's."""
    if info.mode != "json" and info.context != STORED:
        raise PydanticKnownError("extra_forbidden")
    return value


class Section(BaseModel):
    """A part of the job file. A field's docstring is its description in the JSON Schema."""

    model_config = ConfigDict(
        extra="allow",
        json_schema_extra={"additionalProperties": False},
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        defer_build=True,
    )
    __pydantic_extra__: dict[str, Annotated[Any, AfterValidator(_stored_only)]] = Field(init=False)

    def as_set(self, *always: str) -> dict[str, Any]:
        """The keys that differ from their defaults, as JSON. A key that a later release adds then changes nothing."""
        return self.model_dump(mode="json", include=set(always)) | self.model_dump(mode="json", exclude_defaults=True)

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
            raise ValueError(
                "this key is not true or false: give it a value, or leave it out; quote a name such as 'true'"
            )
        choices = [choice for kind in kinds if get_origin(kind) is Literal for choice in get_args(kind)]
        return value.lower() if isinstance(value, str) and value.lower() in choices else value


class Part(BaseModel):
    """A part of a stored document. It keeps unknown fields, so that an old schedule erases no newer facts."""

    model_config = ConfigDict(extra="allow", ser_json_inf_nan="strings", defer_build=True)

    @model_validator(mode="after")
    def _no_garbled_key(self) -> Self:
        """Such a key would pass for a newer release's, and its field would take its default with no word."""
        for key in self.model_extra or ():
            for absent in type(self).model_fields.keys() - self.model_fields_set:
                if len(key) == len(absent) and sum(map(ne, key, absent)) == 1:
                    raise ValueError(f"{key!r} stands for '{absent}'")
        return self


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
