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
from pydantic_core import to_json

from tpuline.data.inputs import RawValues, read_numbers
from tpuline.data.pixels import BadImage, Shape, normalised
from tpuline.data.rows.cells import FLOAT32_MAX, MISSING
from tpuline.data.rows.inference import Ambiguous
from tpuline.job.card import Card
from tpuline.job.manifest import Column

Reader = Callable[[list[Any]], list[Any]]

PLAIN = (float, int)
YEAR_FIRST = re.compile(r"\d{4}[-/]\d\d[-/]\d\d")
NUMBER = re.compile(r"-?\d++\.?\d*+(e[-+]?\d+)?", re.ASCII)


class BadValue(Exception):
    """Which of the values it is, and what is wrong with it."""


def reader_of(card: Card | None, name: str, dtype: str) -> Reader:
    """For an input that is no column, such as noise, the tensor's type alone says what it takes."""
    column = next((each for each in card.manifest.columns if each.name == name), None) if card else None
    if dtype.startswith(("int", "uint", "bool")):
        return partial(_exact, np.dtype(dtype))
    if dtype != "string":
        return _Numbers(column if column and column.type != "category" else None, card)
    if not card or not column or card.manifest.kind == "text":
        return lambda values: [_string(index, value) for index, value in enumerate(values)]
    if column.type == "image" and card.manifest.image_shape:
        return partial(_images, card.manifest.image_shape)
    return _Categories(column, card)


def shown(value: object) -> str:
    text = to_json(value).decode()
    return text if len(text) <= 40 else f"{text[:37]}..."


class _Numbers:
    def __init__(self, column: Column | None, card: Card | None) -> None:
        self.column, self.data = column, card.data if card else None
        markers = self.data.missing or () if column and self.data else ()
        self.sentinels = {float(marker) for marker in markers if NUMBER.fullmatch(marker)}
        self.dated = bool(column and column.type == "time")
        self.pointed = bool(column) and not self.dated and not (self.data and self.data.decimal == ",")
        # Small numbers then count a spreadsheet's days, not seconds.
        self.least = 10**5 if column and column.special == "serials" else -FLOAT32_MAX

    def __call__(self, values: list[Any]) -> list[Any]:
        numbers, texts = values.copy(), {}
        for index, value in enumerate(values):
            if type(value) in PLAIN and self.least <= value <= FLOAT32_MAX and value not in self.sentinels:
                continue
            if isinstance(value, bool | list | dict):
                raise self._refusal(index, value)
            if value is None or value != value or value in self.sentinels:
                numbers[index] = math.nan
            elif isinstance(value, str) and (number := self._at_once(value)) is not None:
                numbers[index] = number
            else:
                texts[index] = str(value)
        if texts:
            for index, number, unreadable in zip(texts, *self._read(texts), strict=True):
                if unreadable:
                    raise self._refusal(index, values[index])
                numbers[index] = number
        return numbers

    def _at_once(self, text: str) -> float | None:
        """The usual spellings, which need none of the milliseconds that a file's reader takes."""
        with suppress(ValueError):
            if self.dated and YEAR_FIRST.match(text):
                time = datetime.fromisoformat(text.replace("/", "-"))
                return time.replace(tzinfo=time.tzinfo or UTC).timestamp() // 1
            if self.pointed and NUMBER.fullmatch(text) and abs(number := float(text)) <= FLOAT32_MAX:
                return math.nan if number in self.sentinels else number
        return None

    def _read(self, texts: dict[int, str]) -> tuple[np.ndarray, np.ndarray]:
        first, text = next(iter(texts.items()))
        if not self.column:
            raise self._refusal(first, text)
        try:
            return read_numbers(list(texts.values()), self.column, self.data)
        except Ambiguous:
            raise BadValue(first, f"{shown(text)} can be read in more than one way. {self._advice}") from None

    def _refusal(self, index: int, value: object) -> BadValue:
        return BadValue(index, f"{shown(value)} is not {'a date' if self.dated else 'a number'}. {self._advice}")

    @property
    def _advice(self) -> str:
        form = 'a date such as "2024-01-31", Unix seconds' if self.dated else "a JSON number that fits 32 bits"
        return f"Send {form}, or null."


class _Categories:
    def __init__(self, column: Column, card: Card) -> None:
        self.raw = RawValues(column)
        self.known = self.raw.known
        markers = card.data.missing if card.data and card.data.missing is not None else MISSING
        self.missing = {marker.strip().lower() for marker in markers}

    def __call__(self, values: list[Any]) -> list[Any]:
        return [
            (type(value) is str and self.known.get(value)) or self._other(index, value)
            for index, value in enumerate(values)
        ]

    def _other(self, index: int, value: Any) -> str:
        if value is None or value != value:
            return ""
        if isinstance(value, float) and value.is_integer() and str(value) not in self.known:
            value = int(value)
        text = str(value) if isinstance(value, int | float) else _string(index, value)
        text = (text.decode(errors="replace") if isinstance(text, bytes) else text).strip()
        if text in self.known:
            return self.known[text]
        if text.lower() in ("true", "false"):
            return next((each for each in (text.lower(), text.title(), text.upper()) if each in self.known), text)
        return "" if text.lower() in self.missing else self.raw.spelt(text)


def _string(index: int, value: Any) -> str | bytes:
    if value is None or isinstance(value, str):
        return value or ""
    if not isinstance(value, dict) or not isinstance(value.get("b64"), str) or len(value) > 1:
        raise BadValue(index, f"{shown(value)} is not text. Send a string, or null.")
    try:
        return base64.b64decode("".join(value["b64"].split()), b"-_", validate=True)
    except (binascii.Error, ValueError):
        raise BadValue(index, "its b64 is not Base64. Encode the bytes of the whole file.") from None


def _images(shape: Shape, values: list[Any]) -> list[Any]:
    images = []
    for index, value in enumerate(values):
        if not isinstance(value, dict) or not isinstance(content := _string(index, value), bytes):
            raise BadValue(index, f"""{shown(value)} is no image. Send the file in Base64, as {{"b64": "..."}}.""")
        try:
            images.append(normalised(content, shape)[0])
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
