"""Values from JSON, as an export takes them. Each means what it would in a file's cell."""

import base64
import binascii
import math
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic_core import to_json

from tpuline.data.categories import Unknown
from tpuline.data.images.pixels import BadImage, normalised
from tpuline.data.prediction.trained import ColumnReader
from tpuline.data.rows.batch import THOUSANDS_OR_NOT
from tpuline.data.rows.cells import FLOAT32_MAX
from tpuline.job.documents.card import Card
from tpuline.job.documents.manifest import Column, Manifest

Reader = Callable[[list[Any]], list[Any]]

PLAIN = (float, int)
YEAR_FIRST = re.compile(r"\d{4}[-/]\d\d[-/]\d\d")
NUMBER = re.compile(rf"-?(?!{THOUSANDS_OR_NOT}$)\d++\.?\d*+(e[-+]?\d+)?", re.ASCII)
"""One that every decimal mark reads alike."""


class BadValue(Exception):
    """Which of the values it is, and what is wrong with it."""


def reader_of(card: Card | None, name: str, dtype: str, unknown: Unknown | None = None) -> Reader:
    """For an input that is no column, such as noise, the tensor's type alone says what it takes."""
    column = next((each for each in card.manifest.columns if each.name == name), None) if card else None
    if dtype.startswith(("int", "uint", "bool")):
        return partial(_exact, np.dtype(dtype))
    if dtype != "string":
        return _Numbers(column if column and column.type != "category" else None)
    if not card or not column or card.manifest.kind == "text":
        return lambda values: [_string(index, value) for index, value in enumerate(values)]
    if column.type == "image":
        return partial(_images, card.manifest)
    return partial(_texts, ColumnReader(column, unknown))


def shown(value: object) -> str:
    text = to_json(value).decode()
    return text if len(text) <= 40 else f"{text[:37]}..."


class _Numbers:
    def __init__(self, column: Column | None) -> None:
        special = column.special.replace("vector", "") if column else ""
        self.reader = ColumnReader(column.model_copy(update={"length": 1, "special": special})) if column else None
        self.sentinels = self.reader.sentinels if self.reader else ()
        self.dated = bool(column and column.type == "time")
        self.is_flag = bool(column and column.is_flag)
        self.zoned = bool(column and column.spelling.zone)
        # Such numbers are not Unix seconds.
        self.as_spelt = special in ("serials", "digits")

    def __call__(self, values: list[Any]) -> list[Any]:
        numbers, texts = values.copy(), {}
        for index, value in enumerate(values):
            if type(value) in PLAIN and abs(value) <= FLOAT32_MAX and not self.as_spelt:
                if value in self.sentinels:
                    numbers[index] = math.nan
            elif isinstance(value, list | dict) or (type(value) is bool and not self.is_flag):
                raise self._refusal(index, value)
            elif value is None or value != value:
                numbers[index] = math.nan
            elif isinstance(value, str) and (number := self._at_once(value)) is not None:
                numbers[index] = number
            else:
                texts[index] = str(value)
        if texts:
            for index, number in zip(texts, self._read(texts, values), strict=True):
                numbers[index] = number // 1 if self.dated else number
        return numbers

    def _at_once(self, text: str) -> float | None:
        """The usual spellings, which need none of the milliseconds that a file's reader takes."""
        with suppress(ValueError):
            if self.dated and YEAR_FIRST.match(text):
                time = datetime.fromisoformat(text.replace("/", "-"))
                return (
                    time.replace(tzinfo=time.tzinfo or UTC).timestamp() // 1 if time.tzinfo or not self.zoned else None
                )
            if self.reader and not self.dated and NUMBER.fullmatch(text) and abs(number := float(text)) <= FLOAT32_MAX:
                return math.nan if number in self.sentinels else number
        return None

    def _read(self, texts: dict[int, str], values: list[Any]) -> list[float]:
        places = [*texts]
        if not self.reader:
            raise self._refusal(places[0], values[places[0]])
        read = self.reader(pa.array(texts.values(), pa.string()))
        for fault, rows in read.faults.items():
            if rows.any():
                raise self._refusal(index := places[rows.argmax()], values[index], fault)
        return read.values.tolist()

    def _refusal(self, index: int, value: object, fault: str = "") -> BadValue:
        form = 'a date such as "2024-01-31", Unix seconds' if self.dated else "a JSON number that fits 32 bits"
        fault = fault or f"is not {'a date' if self.dated else 'a number'}"
        return BadValue(index, f"{shown(value)} {fault}. Send {form}, or null.")


def _texts(reader: ColumnReader, values: list[Any]) -> list[Any]:
    def other(index: int, value: Any) -> str:
        if value is None or value != value:
            return ""
        text = str(value) if isinstance(value, int | float) else _string(index, value)
        return reader.text(text.decode(errors="replace") if isinstance(text, bytes) else text)

    known = reader.categories.exact
    return [(type(value) is str and known.get(value)) or other(index, value) for index, value in enumerate(values)]


def _string(index: int, value: Any) -> str | bytes:
    if value is None or isinstance(value, str):
        return value or ""
    if not isinstance(value, dict) or not isinstance(value.get("b64"), str) or len(value) > 1:
        raise BadValue(index, f"{shown(value)} is not text. Send a string, or null.")
    try:
        return base64.b64decode("".join(value["b64"].split()), b"-_", validate=True)
    except (binascii.Error, ValueError):
        raise BadValue(index, "its b64 is not Base64. Encode the bytes of the whole file.") from None


def _images(manifest: Manifest, values: list[Any]) -> list[Any]:
    assert manifest.image_shape
    images = []
    for index, value in enumerate(values):
        if not isinstance(value, dict) or not isinstance(content := _string(index, value), bytes):
            raise BadValue(index, f"""{shown(value)} is not an image. Send it in Base64, as {{"b64": "..."}}.""")
        try:
            images.append(normalised(content, manifest.image_shape, manifest.image_levels).content)
        except BadImage as reason:
            raise BadValue(index, f"{reason}. Send another image.") from None
    return images


def _exact(dtype: np.dtype, values: list[Any]) -> list[Any]:
    boolean = dtype.kind == "b"
    least, most = (0, 1) if boolean else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    for index, value in enumerate(values):
        if type(value) is not (bool if boolean else int) or not least <= value <= most:
            wanted = "true or false" if boolean else f"a whole number from {least} to {most}"
            raise BadValue(index, f"{shown(value)} does not fit {dtype}. Send {wanted}.")
    return values
