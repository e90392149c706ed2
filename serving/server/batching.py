"""Requests that arrive while the model is busy make up its next batch. A lone request waits for no others."""

import asyncio
from collections import deque
from collections.abc import Callable
from itertools import chain
from typing import NamedTuple

from tpuline.serving.server.protocol import Examples, Outputs

MAX_WAIT_SECONDS = 60


class Waiting(NamedTuple):
    examples: Examples
    answer: asyncio.Future[Outputs]


class Batcher:
    def __init__(self, call: Callable[[Examples], Outputs], size: int) -> None:
        """`call` blocks. It is given up to `size` examples, one batch at a time."""
        self.call, self.size = call, size
        self._queue: deque[Waiting] = deque()
        self._worker: asyncio.Task[None] | None = None

    async def __call__(self, examples: Examples) -> Outputs:
        """Raises TimeoutError. A large request goes in parts, so that others get their turns between them."""
        if examples.count <= self.size:
            return await self._ask(examples)
        parts = [await self._ask(_part(examples, first, self.size)) for first in range(0, examples.count, self.size)]
        return {name: list(chain.from_iterable(part[name] for part in parts)) for name in parts[0]}

    async def _ask(self, examples: Examples) -> Outputs:
        self._queue.append(Waiting(examples, answer := asyncio.get_running_loop().create_future()))
        self._worker = self._worker or asyncio.create_task(self._work())
        async with asyncio.timeout(MAX_WAIT_SECONDS):
            return await answer

    async def _work(self) -> None:
        while self._queue:
            if batch := self._next():
                await self._answer(batch)
        self._worker = None

    def _next(self) -> list[Waiting]:
        """Those at the head of the queue that fit one batch. One whose caller has left is dropped."""
        batch, room = list[Waiting](), self.size
        while self._queue:
            examples, answer = self._queue[0]
            like = batch[0].examples if batch else examples
            if examples.count > room or (examples.signature, examples.shapes) != (like.signature, like.shapes):
                break
            waiting = self._queue.popleft()
            if not answer.done():
                batch.append(waiting)
                room -= examples.count
        return batch

    async def _answer(self, batch: list[Waiting]) -> None:
        try:
            outputs = await asyncio.to_thread(self.call, _joined([waiting.examples for waiting in batch]))
        except Exception as error:
            if len(batch) > 1:  # Only the request at fault may fail.
                for waiting in batch:
                    await self._answer([waiting])
            elif not batch[0].answer.done():
                batch[0].answer.set_exception(error)
            return
        end = 0
        for examples, answer in batch:
            first, end = end, end + examples.count
            if not answer.done():
                answer.set_result({name: values[first:end] for name, values in outputs.items()})


def _joined(parts: list[Examples]) -> Examples:
    values = [list(chain.from_iterable(each)) for each in zip(*(part.values for part in parts), strict=True)]
    return Examples(parts[0].signature, sum(part.count for part in parts), values, parts[0].shapes)


def _part(examples: Examples, first: int, size: int) -> Examples:
    count, widths = min(size, examples.count - first), [len(each) // examples.count for each in examples.values]
    values = [
        each[first * width : (first + count) * width] for each, width in zip(examples.values, widths, strict=True)
    ]
    return Examples(examples.signature, count, values, examples.shapes)
