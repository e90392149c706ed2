"""Conversations in JSON Lines: a record for each, split by a hash of it, and shuffled."""

import json
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from tpuline.data import runners
from tpuline.data.conversion import Conversion
from tpuline.data.decoding import text_lines
from tpuline.data.own_splits import SPLIT_WORDS, apart
from tpuline.data.rows.batch import MAX_LINE
from tpuline.data.shuffle import BatchSource, Rows, Shuffled, Tally
from tpuline.data.sources import SourceFile
from tpuline.data.splits import split_by_hash
from tpuline.job.data import Data, Split, Splits
from tpuline.job.documents.manifest import SPLITS, Column, Manifest
from tpuline.job.errors import BadInput

COLUMN = "conversation"
BATCH = 2048
ROLES = ("system", "developer", "user", "assistant", "tool")
OTHER_NAMES = {"human": "user", "gpt": "assistant", "model": "assistant"}
FORMS = 'Write {"messages": [{"role": ..., "content": ...}]} or {"prompt": ..., "completion": ...} on each line.'

Lines = tuple[SourceFile, list[tuple[int, str]]]


def convert(conversion: Conversion) -> Manifest:
    data = conversion.data

    def attempt(cut: Splits) -> Shuffled:
        prepare = partial(_prepare, data.split.column, cut)
        return runners.run(conversion, BatchSource(apart(conversion.files), partial(_read, data), prepare, data.seed))

    shuffled = attempt(data.split.without(SPLITS) if data.split.column else data.cut)
    # A split that the column never names is cut from training.
    if data.split.column and any((cut := data.split.without(+shuffled.tally.examples)).shares.values()):
        shuffled = attempt(cut)
    tally = shuffled.tally
    tally.skipped.check(tally.examples.total() + tally.skipped.count, data.max_bad, "lines", FORMS)
    conversion.require_training(tally.examples, tally.skipped)
    return conversion.manifest(
        tally.skipped,
        task="next_token",
        columns=[Column(name=COLUMN, type="text")],
        features=[COLUMN],
        split_key=[COLUMN],
        shards=shuffled.write(),
        examples=tally.examples,
    )


def messages_of(line: object) -> list[dict[str, Any]]:
    """Raises ValueError, with the reason."""
    if not isinstance(line, dict):
        raise ValueError("it is not a JSON object")
    if "messages" in line:
        given = line["messages"]
    elif "prompt" in line:
        sides = {"user": line["prompt"], "assistant": line.get("completion", [])}
        turns = (side if isinstance(side, list) else [{"role": role, "content": side}] for role, side in sides.items())
        given = [message for side in turns for message in side]
    else:
        raise ValueError(f"it has neither 'messages' nor 'prompt', but {', '.join(map(repr, line))[:80] or 'no key'}")
    if not isinstance(given, list) or not given or not all(isinstance(message, dict) for message in given):
        raise ValueError("'messages' is not a list of objects")
    return [_message(message, number) for number, message in enumerate(given, 1)]


def _message(given: dict[str, Any], number: int) -> dict[str, Any]:
    role, content = str(given.get("role")).strip().lower(), given.get("content")
    if (role := OTHER_NAMES.get(role, role)) not in ROLES:
        raise ValueError(f"message {number} has the role {role[:40]!r}, which is none of {', '.join(ROLES)}")
    if isinstance(content, list) and all(isinstance(part, dict) and "text" in part for part in content):
        content = "".join(str(part["text"]) for part in content)
    if content is None and given.get("tool_calls"):
        content = ""
    if not isinstance(content, str):
        raise ValueError(f"message {number} has no text as its 'content'")
    return {"role": role, "content": content} | {key: given[key] for key in sorted(given.keys() - {"role", "content"})}


def _read(data: Data, file: SourceFile) -> Iterator[Lines]:
    with file.on_disk() as path:
        lines = enumerate(text_lines(path, file.name, data.encoding, MAX_LINE + 1), 1)
        while batch := list(islice(lines, BATCH)):
            for number, line in batch:
                if len(line) > MAX_LINE or (number == 1 and line.lstrip().startswith("[")):
                    raise BadInput(
                        f"{file.name}, line {number} opens a list, or has over {MAX_LINE:,} characters. {FORMS}"
                    )
            yield file, batch


def _prepare(fold: str | None, cut: Splits, lines: Lines) -> Rows:
    (file, batch), tally, texts, given = lines, Tally(), [], []
    for number, line in batch:
        if not line.strip():
            continue
        try:
            text, split = conversation_of(line, fold)
        except (ValueError, RecursionError) as error:
            reason = f"it is not valid JSON ({error.msg})" if isinstance(error, json.JSONDecodeError) else error
            tally.skipped.add(1, [f"{file.name}, line {number}: {reason}"])
            continue
        texts.append(text)
        given.append(SPLITS.index(split or file.split))
    column = {COLUMN: pa.array(texts, pa.string()).dictionary_encode()}
    return Rows(column, split_by_hash(column, cut, np.array(given, np.uint8)), tally)


def conversation_of(line: str, column: str | None) -> tuple[str, Split | None]:
    """In one spelling, so that equal ones share a split."""
    messages = messages_of(found := json.loads(line))
    answers = (message for message in messages if message["role"] == "assistant")
    if not any(answer["content"].strip() or answer.get("tool_calls") for answer in answers):
        raise ValueError("the assistant says nothing in it")
    named = str(found.get(column)).strip().lower()
    split = next((split for split, words in SPLIT_WORDS.items() if named in words), None)
    if column and not split:
        raise ValueError(f"{named[:40]!r} in '{column}' (data.split.column) is not train, validation or test")
    tools = {"tools": found["tools"]} if found.get("tools") else {}
    # Half an emoji, from a text that was cut, is no character.
    return json.dumps({"messages": messages, **tools}, ensure_ascii=False).encode(errors="replace").decode(), split
