"""`predict` for a script's own SavedModel, which has no columns: each line is an instance, as for the server."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from tpuline.data.rows.jsonlines import line_blocks
from tpuline.data.sources import local_files
from tpuline.job.errors import BadInput
from tpuline.serving.server import protocol
from tpuline.serving.server.export import SCRIPT_BATCH, Export

EXPECTED = "A script's model takes JSON Lines: one instance a line, as for `tpuline serve`, such as [5.1, 3.5]."


def answer_instances(export: Export, paths: Sequence[Path]) -> Iterator[dict[str, Any]]:
    empty = True
    for file in (file for path in paths for file in local_files(str(path))[1]):
        for block in line_blocks(file, str(file), "utf-8"):
            numbers, empty = list(block), False
            for first in range(0, len(numbers), SCRIPT_BATCH):
                yield from _answers(export, file, {row: block[row] for row in numbers[first : first + SCRIPT_BATCH]})
    if empty:
        raise BadInput(f"Give a file with at least one line. {EXPECTED}")


def _answers(export: Export, file: Path, lines: dict[int, str]) -> Iterator[dict[str, Any]]:
    instances = []
    for row, line in lines.items():
        try:
            instances.append(from_json(line))
        except ValueError:
            raise BadInput(f"{file}, line {row} is not valid JSON. {EXPECTED}") from None
    try:
        outputs = export.answer(protocol.read_request({"instances": instances}, export.signatures))
    except BadInput as error:
        place = re.match(r"instances\[(\d+)\]\.?:? ?", str(error))
        where = f"{file}, line {list(lines)[int(place[1])]}" if place else file
        raise BadInput(f"{where}: {str(error)[place.end() if place else 0 :]}") from None
    for row, prediction in zip(lines, protocol.response(outputs, by_row=True)["predictions"], strict=True):
        yield {"file": str(file), "row": row, "prediction": prediction}
