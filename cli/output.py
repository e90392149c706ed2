"""Results go to standard output; progress and errors go to standard error."""

import json
from collections.abc import Iterable, Sequence

from rich.table import Table

from tpuline.client.console import PlainConsole
from tpuline.client.results import Result

out = PlainConsole(soft_wrap=True)


def print_json(result: Result) -> None:
    """It takes JSON's own types, as the client returns them and as `plain` makes them."""
    print(json.dumps(result, indent=2))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(*headers, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*("" if cell is None else str(cell) for cell in row))
    # A pipe has no width to fit, and its reader wants whole cells.
    (out if out.is_terminal else PlainConsole(width=1000)).print(table)
