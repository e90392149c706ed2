"""Results go to standard output; progress and errors go to standard error."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from pydantic_core import to_jsonable_python
from rich.console import Console
from rich.table import Table
from rich.text import Text

CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]|\r(?!\n)")
COLOUR = re.compile(r"\x1b\[[\d;]*m")


def visible(text: str) -> str:
    """With each character that a terminal would obey spelt out, as \\x1b."""
    return CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text)


def visible_log(text: str) -> str:
    """Progress bars colour and redraw their line. Each drawing becomes a plain line."""
    return visible(re.sub(r"[\b\r]+\n?", "\n", COLOUR.sub("", text)))


class PlainConsole(Console):
    """Users' text stays text: neither its brackets nor its escape codes are obeyed."""

    def __init__(self, **options: Any) -> None:
        super().__init__(markup=False, highlight=False, emoji=False, **options)

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(visible(text), **options)

    @contextmanager
    def working(self, phrase: str) -> Iterator[Callable[[str], None]]:
        """A spinner, and a function that changes its phrase."""
        with self.status(self.render_str(phrase)) as status:
            yield lambda phrase: status.update(self.render_str(phrase))


out = PlainConsole(soft_wrap=True)
err = PlainConsole(soft_wrap=True, stderr=True)


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        err.print(note)


def plain(result: Mapping[str, object]) -> dict[str, Any]:
    """A result in JSON's own types."""
    return to_jsonable_python(result, inf_nan_mode="null")


def print_json(result: Mapping[str, object]) -> None:
    print(json.dumps(plain(result), indent=2))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(*headers, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*("" if cell is None else str(cell) for cell in row))
    # A pipe has no width to fit, and its reader wants whole cells.
    (out if out.is_terminal else PlainConsole(width=1000)).print(table)
