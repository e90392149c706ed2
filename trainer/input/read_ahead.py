"""Makes an iterator's next items in other threads, while the current one is used."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any


def read_ahead(
    items: Iterator[Any], finish: Callable[[Any], Any] | None = None, depth: int = 1
) -> Generator[Any, None, None]:
    """Keeps `depth` items under way. One thread reads them in order, and `finish` runs for all of them at once."""
    with ThreadPoolExecutor(1) as reading, ThreadPoolExecutor(depth) as finishing:

        def begin() -> Future[Any]:
            read = reading.submit(next, items, None)
            if not finish:
                return read
            return finishing.submit(lambda: None if read.result() is None else finish(read.result()))

        ahead = deque(begin() for _ in range(depth))
        while (item := ahead.popleft().result()) is not None:
            ahead.append(begin())
            yield item
