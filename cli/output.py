"""Results go to standard output; progress and errors go to standard error."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pydantic_core import to_jsonable_python
from rich.console import Console
from rich.table import Table

# Markup is off, so that brackets in users' text stay text.
out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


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
    (out if out.is_terminal else Console(markup=False, highlight=False, emoji=False, width=1000)).print(table)
