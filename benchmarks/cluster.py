"""Training across hosts and under faults. The first two need root and Linux, for network namespaces.

python -m benchmarks.cluster partitions    bytes for each step, and the time to heal
python -m benchmarks.cluster delay         throughput with and without 20 ms on the client's round trips
python -m benchmarks.cluster chaos         Pong to 18 while processes are killed
"""

import asyncio
import sys
import tempfile
import time
from pathlib import Path

import uvloop

from tests.support.chaos import train_in_chaos
from tests.support.hosts import SpreadRun
from tests.support.processes import ROOT, Processes, rows, summary, wait_for

ROUND_TRIP_SECONDS = 0.020


def steps(run):
    return summary(run.folder)["steps"]


def partitions(processes, folder):
    run = SpreadRun(processes, folder, "pong", "--algo=ppo", "--threads=1")
    run.start_client()
    wait_for(lambda: steps(run) > 0)
    before = steps(run), run.hosts.bytes_carried("env")
    wait_for(lambda: steps(run) > before[0] + 20_000)
    print(f"{(run.hosts.bytes_carried('env') - before[1]) / (steps(run) - before[0]):.0f} bytes a step at the client")
    for seconds in (3, 12):
        for host in ("env", "policy", "trainer"):
            run.hosts.plug(host, False)
            time.sleep(seconds)
            run.hosts.plug(host, True)
            stalled_at, began = steps(run), time.monotonic()
            wait_for(lambda: steps(run) > stalled_at)  # noqa: B023
            print(f"{host} cut off for {seconds} s: learning again after {time.monotonic() - began:.1f} s")
            time.sleep(1)


async def relay(round_trip, *targets):
    """Forwards each target's port from loopback, late."""

    async def pipe(reader, writer):
        queue = asyncio.Queue()

        async def deliver():
            while item := await queue.get():
                await asyncio.sleep(item[0] - time.perf_counter())
                writer.write(item[1])
            writer.close()

        delivering = asyncio.create_task(deliver())
        while data := await reader.read(1 << 20):
            queue.put_nowait((time.perf_counter() + float(round_trip) / 2, data))
        queue.put_nowait(None)
        await delivering

    for host, port in (target.split(":") for target in targets):

        async def connect(reader, writer, host=host, port=port):
            far_reader, far_writer = await asyncio.open_connection(host, port)
            await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

        await asyncio.start_server(connect, "127.0.0.1", port)
    await asyncio.sleep(600)


def delay(_, folder):
    for index, round_trip in enumerate((0, ROUND_TRIP_SECONDS)):
        with Processes() as processes:
            (place := folder / str(index)).mkdir()
            run = SpreadRun(processes, place, "pong", "--algo=ppo", "--threads=1", "--batch-rollouts=64")
            run.hosts.start(
                "env", sys.executable, "-m", "benchmarks.cluster", "relay", round_trip, *run.addresses, cwd=ROOT
            )
            run.start_client("--processes=2", "--envs=96", addresses=["127.0.0.1:50050", "127.0.0.1:50051"])
            wait_for(lambda: steps(run) > 32_000, 200)  # noqa: B023
            first, *_, last = rows(run.folder / "metrics.jsonl")[3:]
            rate = (last["step"] - first["step"]) / (last["wall_seconds"] - first["wall_seconds"])
            print(f"{1000 * round_trip:.0f} ms: {rate:.0f} steps a second")


def chaos(processes, folder):
    kills, most_lost = train_in_chaos(
        processes, folder, ["pong", "--algo=ppo", "--target-score=18", "--envs=16"], [], 0, 40_000, 100
    )
    print("score {score} at step {steps:,}, after {wall_seconds:.0f} s of training".format(**summary(folder)))
    print(f"kills: {dict(kills)}; the most that one lost: {most_lost:.1f} s")


if __name__ == "__main__":
    if sys.argv[1] == "relay":
        uvloop.run(relay(*sys.argv[2:]))
    else:
        with tempfile.TemporaryDirectory() as scratch, Processes() as started:
            {"partitions": partitions, "delay": delay, "chaos": chaos}[sys.argv[1]](started, Path(scratch))
