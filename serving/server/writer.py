"""A pretrained language model behind the routes. Answers are written side by side, a token of each in turn."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from tpuline.data.categories import Unknown
from tpuline.data.prediction.values import reader_of
from tpuline.data.pretrained.template import Rejected
from tpuline.job.errors import BadInput
from tpuline.models.pretrained.decoder import Decoder
from tpuline.serving.server.batching import MAX_WAIT_SECONDS
from tpuline.serving.server.protocol import (
    DEFAULT_SIGNATURE,
    MAX_TOKENS,
    Examples,
    Input,
    Outputs,
    Signature,
    Tensor,
    validated,
)

AT_ONCE = 4
"""Each has a key-value cache of its own."""
MAX_CHARACTERS = 2**20
UNFINISHED = "\ufffd"
"""What the first bytes of a character decode to."""


class Parameters(BaseModel):
    """With the defaults of `tpuline predict`."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)
    length: int = Field(300, ge=1, le=MAX_TOKENS)
    temperature: float = Field(0.8, ge=0, le=100)
    seed: int = Field(0, ge=0)


@dataclass
class Progress:
    text: str
    """All that is certain so far."""
    tokens: int
    ending: str | None = None
    """Set on the last: `stop`, or `length`."""


class Writer:
    takes_images = False
    unknown = Unknown()
    """It has no categories, so this stays empty."""

    def __init__(self, folder: Path) -> None:
        self.decoder = Decoder(folder)
        self.chats = self.decoder.card.manifest.kind == "chat"
        prompt = Input("prompt", "prompt", text := Tensor("string"), reader_of(None, "prompt", "string"))
        self.signatures = {DEFAULT_SIGNATURE: Signature(DEFAULT_SIGNATURE, [prompt], {"text": text})}
        self._thread, self._turns = ThreadPoolExecutor(1), asyncio.Semaphore(AT_ONCE)
        self.decoder.write("", 1, 0, 0)  # It reads the weights, and shows that they run.

    async def predict(self, examples: Examples, parameters: object) -> Outputs:
        given, texts = validated(Parameters, parameters or {}, "parameters"), []
        for index, value in enumerate(examples.values[0]):
            text = value if isinstance(value, str) else value.decode(errors="replace")
            prompt = await self.prompt([{"role": "user", "content": text}] if self.chats else text, f"prompt[{index}]")
            async for progress in self.write(prompt, given.length, given.temperature, given.seed):
                if progress.ending:
                    texts.append(progress.text)
        return {"text": texts}

    async def prompt(self, asked: str | list[dict[str, Any]], field: str) -> list[int]:
        most = min(MAX_TOKENS, self.decoder.snapshot.positions - 1)
        too_long = BadInput(f"{field}: it is longer than the {most:,} tokens that the model takes. Shorten it.")
        if len(str(asked)) > MAX_CHARACTERS:
            raise too_long
        try:
            tokens = await asyncio.to_thread(self.decoder.tokenizer.prompt, asked)
        except Rejected as reason:
            raise BadInput(f"{field}: the model's chat template refuses it ({reason}).") from None
        if len(tokens) > most:
            raise too_long
        return tokens

    async def write(
        self, prompt: list[int], length: int, temperature: float, seed: int, top_p: float = 1, stops: Sequence[str] = ()
    ) -> AsyncGenerator[Progress, None]:
        """Raises TimeoutError if it gets no turn."""
        await asyncio.wait_for(self._turns.acquire(), MAX_WAIT_SECONDS)
        try:
            coming, tokens, text = self.decoder.generate(prompt, length, temperature, seed, top_p), list[int](), ""
            loop = asyncio.get_running_loop()
            while (token := await loop.run_in_executor(self._thread, next, coming, None)) is not None:
                tokens.append(token)
                text = self.decoder.tokenizer.inner.decode(tokens)
                if ends := [at for stop in stops if (at := text.find(stop)) >= 0]:
                    yield Progress(text[: min(ends)], len(tokens), "stop")
                    return
                whole = text.rstrip(UNFINISHED)
                # Its last characters may be the first of a stop.
                yield Progress(whole[: max(0, len(whole) - max(map(len, stops), default=1) + 1)], len(tokens))
            full = len(tokens) == min(length, self.decoder.snapshot.positions - len(prompt))
            yield Progress(text, len(tokens), "length" if full else "stop")
        finally:
            self._turns.release()
