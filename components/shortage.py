"""How much memory a TPU wanted, read from the words in which it, or its compiler, says that it has too little."""

import re

UNITS = {"B": 1, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}
AMOUNT = r"(\d[\d.]*[BKMGT])"
IN_ALL = (rf"\({AMOUNT}\) exceeds available HBM", r"Allocation \(size=(\d+)\) would exceed memory.*space=hbm")
"""For the whole program, and for one tensor that is too large."""
OF_THE_REST = (
    rf"memory space hbm\. Used {AMOUNT} of {AMOUNT} hbm",
    rf"Attempting to (?:allocate|reserve) {AMOUNT}.*?There are {AMOUNT} free",
)
"""Each gives what was asked for, and what was left for it."""


def bytes_wanted(error: str, limit: int) -> int | None:
    """In all, of a device that has `limit`."""
    if found := _amounts(IN_ALL, error):
        return found[0]
    return limit + found[0] - found[1] if (found := _amounts(OF_THE_REST, error)) else None


def _amounts(patterns: tuple[str, ...], error: str) -> list[int]:
    found = next(filter(None, (re.search(pattern, error, re.DOTALL) for pattern in patterns)), None)
    amounts = found.groups() if found else ()
    return [int(each) if each.isdigit() else round(float(each[:-1]) * UNITS[each[-1]]) for each in amounts]
