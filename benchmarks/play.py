"""What a Play decision costs beside an ActStream call, and how many real-time sessions one core serves.

    python -m benchmarks.play [SESSIONS]

The server is pinned to one core and the callers to the others. Linux only.
"""

import asyncio
import gc
import os
import sys
import time

import numpy as np
import uvloop

from playfield import AsyncPolicyClient
from playfield_cli.process import keep_freed_memory
from tests.support.policies import observations
from tests.support.processes import PONG, Processes
from tests.support.screens import bare_emulator, hold

DECISIONS_A_SECOND, SECONDS = 15, 10


async def timed(call):
    began = time.perf_counter()
    await call
    return 1000 * (time.perf_counter() - began)


async def run(address, sessions):
    ale, frames, rng = bare_emulator("pong"), observations(512), np.random.default_rng(0)
    screens = [hold(ale, code)[1] for code in rng.choice([0, 3, 4], 512)]
    gc.freeze()
    async with AsyncPolicyClient(address) as client:
        acts, plays, session = [], [], client.play()
        for _ in range(6):
            acts += [await timed(client.act(frame[None])) for frame in frames]
            plays += [await timed(session.step(*pair)) for pair in screens]
        act, play = np.median(acts), np.median(plays)
        print(f"ActStream {act:.3f} ms, Play {play:.3f} ms: {play / act:.2f} times")

        async def real_time(start):
            session, latencies = client.play(), []
            for step in range(DECISIONS_A_SECOND * (SECONDS + 1)):
                await asyncio.sleep(start + step / DECISIONS_A_SECOND - time.perf_counter())
                latencies.append(await timed(session.step(*screens[step % len(screens)])))
            return latencies[DECISIONS_A_SECOND:]

        starts = time.perf_counter() + rng.random(sessions) / DECISIONS_A_SECOND
        p50, p99 = np.percentile(await asyncio.gather(*map(real_time, starts)), [50, 99])
        rate = sessions * DECISIONS_A_SECOND * (SECONDS + 1) / (time.perf_counter() - starts.min())
        print(f"{sessions} sessions, {rate:.0f} decisions a second: p50 {p50:.1f} ms, p99 {p99:.1f} ms")


def main(sessions=100):
    keep_freed_memory(32)
    first, *others = os.sched_getaffinity(0)
    with Processes() as processes:
        os.sched_setaffinity(0, [first])
        server = processes.serve(PONG)
        os.sched_setaffinity(0, others)
        uvloop.run(run(server.address, int(sessions)))


if __name__ == "__main__":
    main(*sys.argv[1:])
