"""The two ways in which a command fails. Each message is shown as it is, with no traceback."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class TpulineError(Exception):
    """The work failed. The message says why, and what to do."""

    exit_status = 1


class BadInput(TpulineError):
    """The user's input cannot be used. The message names the file, the place and the fix."""

    exit_status = 2


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice or, where none is near, lists them."""
    by_folded = {choice.casefold(): choice for choice in choices}
    if nearest := get_close_matches(word.casefold(), by_folded, n=1):
        return f"Did you mean '{by_folded[nearest[0]]}'?"
    known = list(by_folded.values())
    return f"Choose from: {', '.join(known[:30])}{', ...' if len(known) > 30 else ''}."


def listed(items: Sequence[str], most: int = 8) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most:,} more" if len(items) > most else "")
