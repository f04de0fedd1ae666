import asyncio
import gc
import itertools
import types

import numpy as np
import pytest

from playfield.errors import NotFound, Unavailable
from playfield_cli.loadtest import measure


@pytest.mark.parametrize("rate", [0, 200])
def test_every_call_that_fails_is_counted(rate, monkeypatch):
    monkeypatch.setattr(gc, "freeze", lambda: None)
    turns = itertools.count()

    async def act(observations, **_):
        await asyncio.sleep(0.001)
        if 0 < (turn := next(turns)) <= 6:
            raise NotFound("gone") if turn % 2 else Unavailable("busy")
        return types.SimpleNamespace(replica="one")

    load = types.SimpleNamespace(rate=rate, callers=2, batch=1, seconds=0.1)
    report = asyncio.run(measure(types.SimpleNamespace(act=act), np.zeros(3), load))
    assert report["failed"] >= 6
    assert (report["failures"]["gone"], report["failures"]["busy"]) == (3, 3)
