import gzip
import json

import pytest

from support.datasets import ALL_TRAINING
from support.pretrained import chats
from tpuline.job.errors import BadInput

TURNS = [{"role": "user", "content": "héllo"}, {"role": "assistant", "content": "hi"}]


@pytest.mark.parametrize(
    "line",
    [
        {"messages": TURNS, "id": 7},
        {"prompt": "héllo", "completion": "hi"},
        {"prompt": TURNS[:1], "completion": TURNS[1:]},
        {"messages": [{"role": " Human ", "content": [{"type": "text", "text": "héllo"}]}, TURNS[1] | {"role": "gpt"}]},
    ],
)
def test_each_way_to_write_a_conversation_gives_the_same_record(convert, written, line):
    content = gzip.compress(f"\ufeff{json.dumps(line)}\r\n\r\n".encode())
    (record,) = convert(written(content, "chats.jsonl.gz"), "chat", split=ALL_TRAINING).values("conversation")
    assert json.loads(record) == {"messages": TURNS}


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ('{"messages": [', "it is not valid JSON"),
        ('{"text": "hi"}', "neither 'messages' nor 'prompt', but 'text'"),
        ('{"prompt": "hi"}', "the assistant says nothing"),
        ('{"messages": [{"role": "robot", "content": "hi"}]}', "the role 'robot'"),
        ('{"prompt": "hi", "completion": 4}', "message 2 has no text"),
        ('{"messages": ' + "[" * 100_000, "recursion"),
    ],
    ids=range(6),
)
def test_a_bad_line_is_skipped_by_its_number_and_many_stop_the_conversion(convert, written, line, reason):
    (note,) = convert(written(f"{chats(20)}{line}\n", "chats.jsonl"), "chat").manifest.skipped_notes
    assert note.startswith("chats.jsonl, line 21: ")
    assert reason in note
    with pytest.raises(BadInput, match="4 of 24 lines are bad"):
        convert(written(chats(20) + f"{line}\n" * 4, "chats.jsonl"), "chat")


def test_a_whole_json_document_is_refused_with_the_form_to_use(convert, written):
    with pytest.raises(BadInput, match="on each line"):
        convert(written(json.dumps([{"messages": TURNS}], indent=1), "chats.json"), "chat")


def test_a_key_names_the_splits_and_one_that_is_never_named_is_cut_from_training(convert, written):
    lines = [json.loads(line) | {"fold": "train" if at else "Test"} for at, line in enumerate(chats(100).splitlines())]
    dataset = convert(written("\n".join(map(json.dumps, lines)), "chats.jsonl"), "chat", split={"column": "fold"})
    assert [json.loads(text)["messages"] for text in dataset.values("conversation", "test")] == [lines[0]["messages"]]
    assert dataset.manifest.examples["validation"] > 0
