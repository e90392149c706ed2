"""Requests share batches, and never each other's answers or faults."""

import asyncio
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tpuline.job.errors import BadInput
from tpuline.serving.server import batching
from tpuline.serving.server.protocol import Examples


def examples(*values, signature="one"):
    return Examples(signature, len(values), [list(values)], [()])


def ask(requests, size):
    """All at once. Gives the answers or errors, and the batches."""
    batches = []

    def negate(batch):
        batches.append(batch.values[0])
        if None in batch.values[0]:
            raise BadInput("no number")
        return {batch.signature: [-value for value in batch.values[0]]}

    async def together():
        return await asyncio.gather(*map(batching.Batcher(negate, size), requests), return_exceptions=True)

    return asyncio.run(together()), batches


def test_requests_that_arrive_together_share_a_call():
    assert ask([examples(1), examples(2, 3), examples(4)], 3)[1] == [[1, 2, 3], [4]]


@settings(max_examples=50)
@given(st.lists(st.tuples(st.lists(st.integers(), min_size=1, max_size=9), st.sampled_from("ab"))), st.integers(1, 6))
def test_each_request_gets_its_own_answers_in_order(requests, size):
    answers, batches = ask([examples(*values, signature=name) for values, name in requests], size)
    assert answers == [{name: [-value for value in values]} for values, name in requests]
    assert all(len(batch) <= size for batch in batches)


def test_only_the_request_at_fault_fails():
    (first, bad, last), _ = ask([examples(1), examples(None), examples(2)], 8)
    assert (first, type(bad), last) == ({"one": [-1]}, BadInput, {"one": [-2]})


def test_a_request_that_waits_too_long_is_given_up_and_never_computed(monkeypatch):
    monkeypatch.setattr(batching, "MAX_WAIT_SECONDS", 0.01)
    free, seen = threading.Event(), []

    def stuck(batch):
        free.wait()
        seen.append(batch.values[0])
        return {"y": batch.values[0]}

    async def scenario():
        batcher = batching.Batcher(stuck, 1)
        for value in 1, 2:
            with pytest.raises(TimeoutError):
                await batcher(examples(value))
        free.set()
        monkeypatch.undo()
        return await batcher(examples(3))

    assert asyncio.run(scenario()) == {"y": [3]}
    assert seen == [[1], [3]]
