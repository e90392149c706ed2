"""What conversion settled about how a column is written. A model is given every later value by the same rules."""

from operator import not_

from pydantic import Field

from tpuline.job.base import Part

UNIX_UNITS = ("s", "ms", "us", "ns")
UNIX_UNIT_STARTS = (1e11, 1e14, 1e17)
"""A Unix time of such a size is in the next unit: it is then in 1973, and would else be in 5138."""
SERIAL_OF_1970 = 25_569
"""A spreadsheet counts days from the end of 1899."""
SERIALS = 10_000, 73_050
"""From 1927 to 2099."""


class Spelling(Part):
    """A field is empty where the data showed nothing."""

    decimal: str = Field(default="", exclude_if=not_)
    currency: str = Field(default="", exclude_if=not_)
    date_order: str = Field(default="", exclude_if=not_)
    first_year: int = Field(default=0, exclude_if=not_)
    """Of the hundred in which two-digit years lie."""
    zone: str = Field(default="", exclude_if=not_)
    """That of a time which names none: Europe/Berlin, or +05:30."""
    unit: str = Field(default="", exclude_if=not_)
    """That of Unix times which lie so near 1970 that their size does not show it."""
    as_text: bool = Field(default=False, exclude_if=not_)
    """Its cells are codes, though they may look like numbers."""
    missing: list[str] | None = Field(default=None, exclude_if=lambda markers: markers is None)
    """The markers, where they are not the usual ones."""
    values: dict[str, str] = Field(default={}, exclude_if=not_)
    """Other spellings of a category's values, each with the one that is stored."""
    levels: tuple[float, float] | None = Field(default=None, exclude_if=not_)
    """Of images of floats or signed numbers: those that became black and white."""

    def __bool__(self) -> bool:
        return bool(self.model_dump())
