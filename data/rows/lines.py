"""Mends a block of delimited text before it is parsed: stray quotes, aligned columns and blank lines."""

import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

QUOTED = rb'"(?:[^"]++|"")*+"'
GAPS = {"any space": r"[^ \t\n]+", "two spaces": r"[^ \t\n]+(?: [^ \t\n]+)*"}
"""What may stand between aligned columns, and what a cell then looks like."""


def open_quote(text: str, separator: str) -> int | None:
    """Where a quoted cell begins that the text does not close. A quote inside a plain cell, as in 5", opens none."""
    last = text.rfind('"')
    if last < 0 or (last > 0 and text[last - 1] not in f'{separator}\n"'):
        return None
    closed = re.match(rf'(?:[^"]++|(?<=[^{re.escape(separator)}\n])"|"(?:[^"]++|"")*+")*+', text)
    return closed.end() if closed and closed.end() < len(text) else None


def has_loose_quote(block: bytes) -> bool:
    """Whether a cell between tabs opens with a quote, and is more than that quote, plain text and another."""
    loose = r'(^|[\t\n])"[^"\t\n]*([\t\n]|$|"[^\t\n])'
    return b'"' in block and bool(pc.match_substring_regex(pa.array([block]), loose).true_count)


def swallows_rows(cells: pa.ChunkedArray, breaks: np.ndarray, separator: str, width: int) -> bool:
    """Whether a cell holds, with its line breaks, just the separators that so many rows would have."""
    separators = pc.count_substring(cells, separator).to_numpy()
    return bool(((separators == breaks * (width - 1)) & (separators >= _beyond_chance(width))).any())


def quote_strays(block: bytes, separator: str, width: int) -> tuple[bytes, int | None]:
    """Quotes each cell that begins with a stray quote, which is then text. Also the lines before the first."""
    mark = re.escape(separator).encode()
    sound = re.compile(rb'(?:[^"]++|(?<=[^%b\n])"|"(?:[^"\n]++|"")*+"(?= *(?:[%b\n]|\Z)))*+' % (mark, mark))
    plain, quoted = re.compile(rb"[^%b\n]*" % mark), re.compile(QUOTED + rb'|".*', re.DOTALL)
    parts, copied, position, first = [], 0, 0, None
    while (start := _end(sound, block, position)) < len(block):
        position = _end(quoted, block, start)
        if _is_stray(block, start, position, separator.encode(), width):
            position = _end(plain, block, start)
            parts += [block[copied:start], b'"', block[start:position].replace(b'"', b'""'), b'"']
            copied, first = position, block.count(b"\n", 0, start) if first is None else first
    return b"".join([*parts, block[copied:]]), first


def _is_stray(block: bytes, start: int, end: int, separator: bytes, width: int) -> bool:
    """Text seldom holds a tab, and TSV is often written with no quoting. Other files must leave no doubt."""
    cell = block[start:end]
    closed = len(cell) > 1 and cell.endswith(b'"') and block[end : end + 1] in (separator, b"\n", b"")
    if separator == b"\t" and not closed:
        return True
    if b"\n" not in cell:
        return False
    spanned = block[block.rfind(b"\n", 0, start) + 1 : block.find(b"\n", end) % (len(block) + 1)]
    like_rows = [line.count(separator) == width - 1 > 0 for line in spanned.split(b"\n") if line]
    if separator == b"\t":
        return all(like_rows[:2])
    return all(like_rows) and cell.count(b'"') == 2 and cell.count(separator) >= _beyond_chance(width)


def _beyond_chance(width: int) -> int:
    """How many separators, evenly spread, no text has. One comma a line may be an address or a verse."""
    return 6 if width > 2 else 20


def _end(pattern: re.Pattern[bytes], block: bytes, start: int) -> int:
    match = pattern.match(block, start)
    return match.end() if match else start


def tabbed(block: bytes, gap: str) -> bytes:
    """Aligned columns with one tab between them. R writes a quote within a cell after a backslash."""
    cells = pa.array([block.replace("\N{NO-BREAK SPACE}".encode(), b" ")]).view(pa.string())
    cells = pc.replace_substring_regex(cells, r"(?m)^[-=+ \t]*[-=]{3}[-=+ \t]*$", "")
    cells = pc.replace_substring_regex(cells, rf'[ \t]*("(?:[^"\\\n]|\\.|"")*"|{GAPS[gap]})[ \t]*', "\\1\t")
    return cells.view(pa.binary())[0].as_py().replace(b"\t\n", b"\n").removesuffix(b"\t").replace(b'\\"', b'""')


def without_blank_lines(block: bytes, separator: str, line: int) -> tuple[bytes, Callable[[np.ndarray], np.ndarray]]:
    """Also a way from the index of a line that is left to its number in the file, where the block began at `line`."""
    parts, copied, kept, dropped = [], 0, [0], [line]
    if block.startswith(b"\n") or b"\n\n" in block or b" \n" in block:
        pattern = rb"(?<![^%b\n])%b|(?<![^\n])([ \n]*\n)" % (re.escape(separator).encode(), QUOTED)
        for match in re.finditer(pattern, block):
            if match.lastindex:
                parts.append(block[copied : match.start()])
                kept.append(kept[-1] + parts[-1].count(b"\n"))
                dropped.append(dropped[-1] + block.count(b"\n", *match.span()))
                copied = match.end()
    rest = b"".join([*parts, block[copied:]])
    return rest, lambda lines: lines + np.take(dropped, np.searchsorted(kept, lines, "right") - 1)


def has_leading_zero(block: bytes, separator: str) -> bool:
    """Whether a cell may begin as 02134 does, which the parser would take for 2134 with no word."""
    data = np.frombuffer(b"\n" + block, np.uint8)
    for start in range(0, len(data), 2**17):  # In parts that stay in the processor's cache.
        part = data[start : start + 2**17 + 2]
        opens = (part[:-2] == ord(separator)) | (part[:-2] <= ord('"'))
        if (opens & (part[1:-1] == ord("0")) & (part[2:] - ord("0") < 10)).any():
            return True
    return False
