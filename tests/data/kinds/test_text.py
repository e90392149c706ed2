import gzip

import pytest

from support import shared_data
from tpuline.job.documents.manifest import TEXT_RUN
from tpuline.job.errors import BadInput


@pytest.mark.real_files
def test_shakespeare_comes_back_whole_and_its_end_is_the_test_split(convert, monkeypatch):
    monkeypatch.setattr("tpuline.data.kinds.text.SHARD_CHARACTERS", 100 * TEXT_RUN)
    source = shared_data("text/tinyshakespeare.txt")
    converted, text = convert(source, "text"), source.read_text()
    assert "".join(converted.values("text")) == text
    assert "".join(converted.values("text", "test")) == text[-111_540:] == text[converted.manifest.test_start :]
    assert {len(run) for run in converted.values("text", "train")[:-1]} == {TEXT_RUN}
    (column,) = converted.manifest.columns
    assert (len(column.vocabulary), sum(column.counts)) == (65, converted.manifest.examples["train"])


@pytest.mark.real_files
def test_alice_loses_only_her_byte_order_mark_and_carriage_returns(convert):
    source = shared_data("text/alice-gutenberg-11-0.txt")
    text = "".join(convert(source, "text").values("text"))
    assert text == source.read_bytes()[3:].decode().replace("\r\n", "\n")
    assert "‘" in text


def test_a_folder_is_read_in_order_of_name_with_each_file_on_a_new_line(convert, written):
    written(gzip.compress("zweiß 😀\n".encode() * 5), "books/b.txt.gz")
    written(b"\0", "books/.DS_Store")
    converted = convert(written("one", "books/a.txt").parent, "text", window=4)
    assert "".join(converted.values("text")) == "one\n" + "zweiß 😀\n" * 5


def test_another_encoding_is_asked_for_and_then_read(convert, written):
    file = written("café ".encode("cp1252") * 50, "menu.txt")
    with pytest.raises(BadInput, match=r"menu.txt is not UTF-8 text.*data.encoding"):
        convert(file, "text")
    assert "é" in convert(file, "text", encoding="cp1252").manifest.column("text").vocabulary


def test_a_text_shorter_than_its_window_is_refused(convert, written):
    with pytest.raises(BadInput, match=r"needs at least 65. Lower data.window"):
        convert(written("To be.", "short.txt"), "text")
