import asyncio

import pytest

from playfield.client.merging import Merger
from playfield.errors import InvalidArgument, Unavailable


def scenario(play):
    """`play(merger, sent, cancelled)`. A call is a number, its reply is its double, and a negative one is refused."""
    sent, cancelled = [], []

    async def send(calls):
        sent.append(list(calls))
        try:
            await asyncio.sleep(0.02)
        except asyncio.CancelledError:
            cancelled.append(list(calls))
            raise
        if min(calls) < 0:
            raise InvalidArgument("negative") if min(calls) == -1 else Unavailable("overloaded")
        return [2 * call for call in calls]

    return asyncio.run(play(Merger(send))), sent, cancelled


def together(merger, calls):
    return asyncio.gather(*(merger.call(call, 1, call >= 100) for call in calls), return_exceptions=True)


def test_calls_of_one_kind_go_together_up_to_the_limit():
    calls = [*range(12), 100, 101]

    async def play(merger):
        return await together(merger, calls)

    replies, sent, _ = scenario(play)
    assert replies == [2 * call for call in calls]
    assert sent == [[0], list(range(1, 9)), [9, 10, 11], [100, 101]]


@pytest.mark.parametrize(("bad", "expected"), [(-1, [0, 2, InvalidArgument, 6]), (-2, [0, *[Unavailable] * 3])])
def test_a_refusal_stays_with_its_call_and_an_overload_is_not_multiplied(bad, expected):
    async def play(merger):
        return await together(merger, [0, 1, bad, 3])

    replies, _, _ = scenario(play)
    assert [type(reply) if isinstance(reply, Exception) else reply for reply in replies] == expected


@pytest.mark.parametrize(("leaving", "dropped"), [([1], []), ([1, 2], [[1, 2]])])
def test_a_message_is_cancelled_with_its_last_caller(leaving, dropped):
    async def play(merger):
        tasks = [asyncio.create_task(merger.call(call, 1, None)) for call in range(3)]
        for _ in range(3):
            await asyncio.sleep(0)
        for index in leaving:
            tasks[index].cancel()
        return [await task for index, task in enumerate(tasks) if index not in leaving]

    replies, _, cancelled = scenario(play)
    assert (replies, cancelled) == ([2 * call for call in range(3) if call not in leaving], dropped)
