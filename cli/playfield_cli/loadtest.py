"""`playfield loadtest`."""

import asyncio
import contextlib
import gc
import itertools
import json
import time
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import uvloop

from playfield.client.asynchronous import AsyncPolicyClient
from playfield.data.images import Pixels
from playfield.errors import PlayfieldError
from playfield.rpc.security import ClientSecurity
from playfield.settings import build
from playfield.spec import GameSpec
from playfield.tasks import all_of
from playfield_cli.process import keep_freed_memory
from playfield_cli.settings import Load
from playfield_env_client.emulators import Emulators
from playfield_env_client.gym_games import import_module

_WARM_UP_SECONDS = 0.5
_MOST_IN_FLIGHT = 4096


def real_observations(game: GameSpec, count: int) -> Pixels:
    """From random play. Made-up frames would compress unlike real ones."""
    rng = np.random.default_rng(0)
    with contextlib.closing(Emulators(game, 1)) as emulator:
        emulator.reset(0)
        seen = []
        for _ in range(512):
            emulator.step(rng.integers(len(game.actions), size=1))
            seen.append(emulator.observations[0])
    return np.resize(rng.permutation(seen), (count, *game.observation_shape))


async def measure(client: AsyncPolicyClient, observations: Pixels, load: Load) -> dict[str, Any]:
    # Or our own collector's pauses would be charged to the server.
    gc.freeze()
    starts = itertools.cycle(range(len(observations) - load.batch + 1))
    latencies: list[float] = []
    failures: Counter[str] = Counter()
    replicas: Counter[str] = Counter()
    begins = time.perf_counter() + _WARM_UP_SECONDS
    ends = begins + load.seconds

    async def call(due: float) -> None:
        """Latency counts from when the call was due, so that a stalled sender cannot hide a stalled server.

        A call that fails is counted whatever the cause, and even while warming up.
        """
        start = next(starts)
        try:
            replica = (await client.act(observations[start : start + load.batch])).replica
        except PlayfieldError as error:
            failures[str(error)] += 1
            return
        if due >= begins:
            latencies.append(time.perf_counter() - due)
            replicas[replica] += 1

    async def closed_loop() -> None:
        while (now := time.perf_counter()) < ends:
            await call(now)

    async def open_loop(rate: float) -> None:
        rng, due = np.random.default_rng(0), time.perf_counter()
        calls: set[asyncio.Task[None]] = set()
        while (due := due + rng.exponential(1 / rate)) < ends:
            await asyncio.sleep(due - time.perf_counter())
            if len(calls) < _MOST_IN_FLIGHT and time.perf_counter() < ends + 1:
                calls.add(task := asyncio.create_task(call(min(due, time.perf_counter()))))
                task.add_done_callback(calls.discard)
            else:
                failures["not sent: this load generator could not keep up"] += 1
        await asyncio.gather(*calls)

    # A call that can never succeed fails here, once.
    await client.act(observations[: load.batch])
    await (open_loop(load.rate) if load.rate else all_of(closed_loop() for _ in range(load.callers)))
    seconds = max(load.seconds, time.perf_counter() - begins)
    p50, p99 = np.percentile(latencies, [50, 99]) * 1000 if latencies else (None, None)
    return {
        "calls": len(latencies),
        "failed": failures.total(),
        "calls_per_second": len(latencies) / seconds,
        "actions_per_second": len(latencies) * load.batch / seconds,
        "p50_ms": p50,
        "p99_ms": p99,
        "replicas": dict(replicas),
        "failures": dict(failures),
    }


def loadtest(values: Mapping[str, Any]) -> None:
    keep_freed_memory(32)
    load = build(Load, values)
    import_module(values.get("import_"))

    async def run() -> dict[str, Any]:
        # Refusals are what a load test is looking for, and its callers stand for separate programs.
        options = {
            "policy": values.get("name", ""),
            "revision": values.get("revision", ""),
            "retries": 0,
            "merge": False,
        }
        security = build(ClientSecurity, values)
        async with AsyncPolicyClient.secured(values["policy"], security, streams=not load.unary, **options) as client:
            return await measure(client, real_observations((await client.spec()).game, load.batch + 511), load)

    report = uvloop.run(run())
    if values.get("json"):
        print(json.dumps(report))
        return
    print(
        "{actions_per_second:,.0f} actions/s in {calls_per_second:,.0f} calls/s; {failed:,} calls failed".format(
            **report
        )
    )
    if report["calls"]:
        print("latency: p50 {p50_ms:.2f} ms, p99 {p99_ms:.2f} ms".format(**report))
    for what, calls in {**report["replicas"], **report["failures"]}.items():
        print(f"{calls:>10,}  {what}")
