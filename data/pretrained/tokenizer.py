"""Texts and conversations as a model's own tokens."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from os.path import commonprefix
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any

import numpy as np

from tpuline.job.errors import BadInput
from tpuline.job.pretrained import CONFIG, TEMPLATE, TOKENIZER

if TYPE_CHECKING:
    from tpuline.data.pretrained.template import Template

PLAIN = (
    "{% for message in messages %}{{ message['role'] + ': ' + message['content'] }}"
    "{{ eos_token if message['role'] == 'assistant' else '\\n' }}{% endfor %}"
    "{{ 'assistant:' if add_generation_prompt else '' }}"
)
"""The chat template of a model that has none."""


@dataclass
class Example:
    text: str
    """A passage, or a conversation as JSON."""
    ids: np.ndarray
    scored: np.ndarray
    """Which tokens count for the loss. The first never does, since nothing precedes it."""

    def cut(self, window: int) -> "Example":
        return Example(self.text, self.ids[:window], self.scored[:window])


class Tokenizer:
    def __init__(self, folder: Path) -> None:
        import tokenizers

        self.folder, self._turn = folder, Lock()
        if not (folder / TOKENIZER).exists():  # A check needs only the tokens' shape, so bytes stand in for them.
            alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
            self.inner = tokenizers.Tokenizer(tokenizers.models.BPE({byte: at for at, byte in enumerate(alphabet)}, []))
            self.inner.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
            return
        try:
            self.inner = tokenizers.Tokenizer.from_file(str(folder / TOKENIZER))
        except Exception as error:  # It raises nothing more exact.
            raise BadInput(f"model.pretrained: its {TOKENIZER} is damaged ({error}). Download it again.") from None
        self.inner.no_padding()
        self.inner.no_truncation()

    @cached_property
    def own_template(self) -> str | None:
        if (self.folder / TEMPLATE).exists():
            return (self.folder / TEMPLATE).read_text("utf-8", "replace")
        found = self._settings("tokenizer_config.json").get("chat_template")
        if isinstance(found, list):
            return next((each["template"] for each in found if each["name"] == "default"), None)
        return found

    @cached_property
    def template(self) -> "Template":
        from tpuline.data.pretrained.template import Template

        return Template(self.own_template or self.plain_template, self._named_tokens)

    @property
    def plain_template(self) -> str:
        """It opens as the model's texts do."""
        return "{{ bos_token }}" * bool(self.opening) + PLAIN

    @cached_property
    def opening(self) -> list[int]:
        """What the model expects before a text."""
        encoding = self.inner.encode("a")
        return encoding.ids[: encoding.special_tokens_mask.index(0)] if 0 in encoding.special_tokens_mask else []

    @cached_property
    def stops(self) -> set[int]:
        """The tokens that end an answer."""
        given = [self._settings(name).get("eos_token_id") for name in (CONFIG, "generation_config.json")]
        given.append(self.inner.token_to_id(self._named_tokens.get("eos_token", "")))
        return {each for one in given for each in (one if isinstance(one, list) else [one]) if isinstance(each, int)}

    @cached_property
    def special(self) -> dict[int, str]:
        return {at: token.content for at, token in self.inner.get_added_tokens_decoder().items() if token.special}

    def conversation(self, text: str) -> Example:
        """The loss counts each of the assistant's answers, and the token that ends it. Raises Rejected."""
        conversation = json.loads(text)
        messages, whole = conversation["messages"], self.template.render(conversation)
        encoding = self.inner.encode(whole, add_special_tokens=False)
        ids, (starts, ends) = np.array(encoding.ids, np.int32), np.array(encoding.offsets).reshape(-1, 2).T
        closing, scored = np.flatnonzero(np.isin(ids, [*self.stops, *self.special])), np.zeros(len(ids), bool)
        for turn, message in enumerate(messages):
            if message["role"] != "assistant":
                continue
            prompt = self.template.render(conversation | {"messages": messages[:turn]}, prompt=True) if turn else ""
            start, answer = len(commonprefix([prompt, whole])), message["content"].strip()  # noqa: RUF071
            found = max(start, whole.find(answer, start))
            # Some templates write a turn in another way once a later one follows it.
            start, end = start if prompt and whole.startswith(prompt) else found, found + len(answer)
            scored |= (ends > start) & (starts < end)
            if len(after := closing[starts[closing] >= end]) and (
                message.get("tool_calls") or not whole[end : starts[after[0]]].strip()
            ):
                scored[np.searchsorted(ends, start, "right") : after[0] + 1] = True
        scored[:1] = False
        return Example(text, ids, scored)

    def passage(self, text: str) -> Example:
        return self._passage(text, self.inner.encode(text, add_special_tokens=False).ids)

    def passages(self, blocks: Iterable[str], window: int) -> Iterator[Example]:
        """A long text in consecutive pieces that fill the window."""
        room, ids, pieces = max(1, window - len(self.opening)), list[int](), list[str]()
        for block in _between_words(blocks):
            encoding = self.inner.encode(block, add_special_tokens=False)
            bounds = [0, *(end for _, end in encoding.offsets[:-1]), len(block)]
            ids += encoding.ids
            pieces += [block[start:end] for start, end in pairwise(bounds)][: len(encoding)]
            whole = len(ids) - len(ids) % room
            for first in range(0, whole, room):
                yield self._passage("".join(pieces[first : first + room]), ids[first : first + room])
            ids, pieces = ids[whole:], pieces[whole:]
        if len(self.opening) + len(ids) > 1:
            yield self._passage("".join(pieces), ids)

    def prompt(self, prompt: str | Sequence[Mapping[str, Any]]) -> list[int]:
        """A text to go on from, or messages to answer."""
        if isinstance(prompt, str):
            return self.passage(prompt).ids.tolist() or sorted(self.stops)[:1] or [0]
        return self.inner.encode(self.template.render({"messages": prompt}, prompt=True), add_special_tokens=False).ids

    def lengths(self, texts: Sequence[str]) -> np.ndarray:
        """As an encoder takes them, with its marks at both ends."""
        self.inner.no_truncation()
        return np.array([len(encoding) for encoding in self.inner.encode_batch_fast(list(texts))])

    def padded(self, texts: Sequence[str], window: int) -> dict[str, np.ndarray]:
        """An encoder's inputs."""
        with self._turn:  # It cannot be changed while another thread encodes.
            self.inner.enable_truncation(window)
            encodings = self.inner.encode_batch_fast(list(texts))
        ids, mask = np.zeros((2, len(texts), window), np.int32)
        for row, encoding in enumerate(encodings):
            ids[row, : len(encoding)], mask[row, : len(encoding)] = encoding.ids, 1
        return {"input_ids": ids, "attention_mask": mask}

    def _passage(self, text: str, ids: list[int]) -> Example:
        whole = np.array([*self.opening, *ids], np.int32)
        return Example(text, whole, np.arange(len(whole)) > 0)

    @cached_property
    def _named_tokens(self) -> dict[str, str]:
        """bos_token, eos_token and the like. GPT-2 names them only by number."""
        numbered = {f"{end}_token": self._settings(CONFIG).get(f"{end}_token_id") for end in ("bos", "eos")}
        found = {name: self.inner.id_to_token(at) for name, at in numbered.items() if isinstance(at, int) and at >= 0}
        for name, token in self._settings("tokenizer_config.json").items():
            if name.endswith("_token") and token:
                found[name] = token.get("content") if isinstance(token, dict) else token
        return {name: token for name, token in found.items() if isinstance(token, str)}

    def _settings(self, name: str) -> dict[str, Any]:
        return json.loads((self.folder / name).read_bytes()) if (self.folder / name).exists() else {}


def joined(columns: Iterable[np.ndarray]) -> list[str]:
    """Several columns of text, as one text a row."""
    cells = ([cell.decode(errors="replace") if isinstance(cell, bytes) else cell for cell in each] for each in columns)
    return ["\n".join(row) for row in zip(*cells, strict=True)]


def _between_words(blocks: Iterable[str]) -> Iterator[str]:
    """The same text, cut only before a space, where no token can span the cut."""
    rest = ""
    for block in blocks:
        cut = max(block.rfind(" "), 0) or len(block)
        yield rest + block[:cut]
        rest = block[cut:]
    yield rest
