"""`playfield loadtest`."""

import asyncio
import gc
import itertools
import json
import time
from collections import Counter
from collections.abc import Awaitable, Mapping
from typing import Any

import numpy as np
import uvloop

from playfield.client.asynchronous import AsyncPolicyClient, Decisions
from playfield.data.images import Pixels
from playfield.data.state import NO_STATE, State, as_rows
from playfield.errors import PlayfieldError
from playfield.rpc.security import ClientSecurity
from playfield.settings import build
from playfield.signature import noise
from playfield.spec import GameSpec
from playfield.tasks import all_of
from playfield_cli.process import keep_freed_memory
from playfield_cli.settings import Load
from playfield_env_client.gym_envs import import_module
from playfield_env_client.random_play import random_observations
from playfield_lab.trust import import_if_trusted

_WARM_UP_SECONDS = 0.5
_MOST_IN_FLIGHT = 4096


def real_observations(game: GameSpec, count: int) -> tuple[Pixels, State]:
    """From random play, if it can be had: made-up frames compress unlike real ones."""
    if game.has_harness:
        made_up = noise(game, count)
        return as_rows(made_up.get("observations"), made_up.get("features"), None)
    import_if_trusted(game)
    return random_observations(game, count)


async def measure(
    client: AsyncPolicyClient, observations: Pixels, load: Load, state: State = NO_STATE
) -> dict[str, Any]:
    # Or our own collector's pauses would be charged to the server.
    gc.freeze()
    starts = itertools.cycle(range(len(observations) - load.batch + 1))
    latencies: list[float] = []
    failures: Counter[str] = Counter()
    replicas: Counter[str] = Counter()
    begins = time.perf_counter() + _WARM_UP_SECONDS
    ends = begins + load.seconds

    def act(start: int) -> Awaitable[Decisions]:
        rows = slice(start, start + load.batch)
        features, legal = state.rows(rows)
        return client.act(observations[rows], features=features, legal=legal)

    async def call(due: float) -> None:
        """Latency counts from when the call was due, so that a stalled sender cannot hide a stalled server.

        A call that fails is counted whatever the cause, and even while warming up.
        """
        try:
            replica = (await act(next(starts))).replica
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
    await act(0)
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
            observations, state = real_observations((await client.spec()).game, load.batch + 511)
            return await measure(client, observations, load, state)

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
