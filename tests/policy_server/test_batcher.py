import asyncio
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from playfield.errors import PlayfieldError, Unavailable
from playfield_policy_server.inference.batcher import MAX_BATCH, Batcher
from playfield_policy_server.inference.sampling import choose, make_draws
from playfield_policy_server.metrics import Metrics


class Echo:
    """A model whose value is its observation, and NaN for 255. It records its batches."""

    name, revision = "echo", "1"
    spec = SimpleNamespace(game=SimpleNamespace(branches=()))

    def __init__(self):
        self.batches, self.gate = [], threading.Event()
        self.gate.set()

    def run(self, observations, features):
        self.gate.wait()
        self.batches.append(observations.tolist())
        return np.zeros((len(observations), 2), np.float32), np.where(observations == 255, np.nan, observations)


def call(batcher, model, rows):
    return asyncio.create_task(batcher.act(model, np.array(rows, np.uint8), make_draws(len(rows), False)))


@given(st.integers(1, 3), st.lists(st.tuples(st.integers(0, 1), st.integers(1, 70)), min_size=1, max_size=12))
def test_every_caller_gets_its_own_rows_from_its_own_model(threads, calls):
    async def check():
        batcher, models = Batcher(threads, 10_000, Metrics()), [Echo(), Echo()]
        sent = [
            (which, [100 * which + (index + row) % 100 for row in range(size)])
            for index, (which, size) in enumerate(calls)
        ]
        answers = await asyncio.gather(*(call(batcher, models[which], rows) for which, rows in sent))
        batcher.close()
        assert [answer.values.tolist() for answer in answers] == [rows for _, rows in sent]
        for which, model in enumerate(models):
            assert all(len(batch) <= MAX_BATCH and {row // 100 for row in batch} == {which} for batch in model.batches)

    asyncio.run(check())


def test_calls_are_batched_and_take_turns():
    async def check():
        batcher, model = Batcher(1, 10_000, Metrics()), Echo()
        await asyncio.gather(call(batcher, model, [0] * 160), *(call(batcher, model, [row]) for row in (1, 2, 3)))
        assert model.batches[1][:3] == [1, 2, 3]
        assert len(model.batches) == 11

    asyncio.run(check())


def test_overload_by_large_calls_leaves_room_for_small_and_cancelled_calls_never_run():
    async def check():
        batcher, model = Batcher(2, 100, Metrics()), Echo()
        model.gate.clear()
        running, abandoned = call(batcher, model, [1] * 4 * MAX_BATCH), None
        await asyncio.sleep(0.01)
        abandoned = call(batcher, model, [2] * 100)
        await asyncio.sleep(0.01)
        with pytest.raises(Unavailable, match="overloaded"):
            batcher.admit(50)
        batcher.admit(1)
        abandoned.cancel()
        await asyncio.sleep(0.01)
        batcher.admit(50)
        model.gate.set()
        await asyncio.gather(running, call(batcher, model, [3]))
        assert {row for batch in model.batches for row in batch} == {1, 3}

    asyncio.run(check())


def test_nan_fails_only_the_call_that_caused_it():
    async def check():
        batcher, model = Batcher(1, 100, Metrics()), Echo()
        bad, good = await asyncio.gather(call(batcher, model, [255]), call(batcher, model, [7]), return_exceptions=True)
        assert isinstance(bad, PlayfieldError)
        assert (good.values.tolist(), model.batches) == ([7], [[255, 7]])

    asyncio.run(check())


def test_consecutive_seeds_sample_the_softmax():
    expected = np.float32([0.5, 0.3, 0.2, 1e-30])
    actions, log_probs = choose(np.tile(np.log(expected) + 40, (20_000, 1)), make_draws(20_000, False, range(20_000)))
    np.testing.assert_allclose(np.bincount(actions, minlength=4) / 20_000, expected, atol=0.01)
    np.testing.assert_allclose(log_probs, np.log(expected[actions]), atol=1e-5)


@given(st.lists(st.integers(0, 2**64 - 1), min_size=1, max_size=9))
def test_a_draw_depends_on_its_own_seed_alone(seeds):
    draws = make_draws(len(seeds), False, seeds)
    assert draws.tolist() == [make_draws(1, False, [seed])[0] for seed in seeds]
    assert ((draws >= 0) & (draws < 1)).all()
