"""Playfield against Triton and Mosec, on one Nature CNN, with the load made on the same cores.

Servers take turns within each round. A peer runs in several configurations, and each cell shows its best.
"""

import asyncio
import contextlib
import os
import signal
import statistics
import sys
import sysconfig
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import grpc
import lz4.block
import numpy as np
import tritonclient.grpc.aio as triton
import uvloop

from benchmarks.environments import PEERS, peer_python
from benchmarks.tables import spread, table
from playfield import AsyncPolicyClient
from playfield.cores import usable_cores
from playfield.spec import PolicySpec, Version
from playfield_cli.loadtest import measure
from playfield_cli.process import keep_freed_memory
from playfield_cli.settings import Load
from playfield_policy_server.convert.quantize import quantize
from playfield_policy_server.inference.model import load_model
from playfield_trainer.config.resolve import new_config
from playfield_trainer.learning.learner import Learner
from tests.support.policies import game, observations
from tests.support.processes import Processes, free_address

SHAPES = [(1, 1), (1, 16), (16, 1), (16, 4), (128, 4)]
SECONDS, ROUNDS = 1.5, 3
BEST = "Playfield, int8 file"
ANSWERED = SimpleNamespace(replica="")


class TritonCaller(contextlib.AbstractAsyncContextManager):
    def __init__(self, address, model="pong", most_rows=64):
        """Triton's own server refuses a call above its batch limit."""
        self._client, self._model, self._most = triton.InferenceServerClient(address), model, most_rows

    async def act(self, batch, features=None, legal=None):
        for part in (batch[start : start + self._most] for start in range(0, len(batch), self._most)):
            tensor = triton.InferInput("observations", list(part.shape), "UINT8").set_data_from_numpy(part)
            assert len((await self._client.infer(self._model, [tensor])).as_numpy("actions")) == len(part)
        return ANSWERED

    async def __aexit__(self, *exception):
        await self._client.close()


class MosecCaller(contextlib.AbstractAsyncContextManager):
    """Bare HTTP on kept connections, which costs less than any client library would."""

    def __init__(self, address):
        self._address, self._idle = address.split(":"), []

    async def act(self, batch, features=None, legal=None):
        reader, writer = self._idle.pop() if self._idle else await asyncio.open_connection(*self._address)
        writer.write(
            b"POST /inference HTTP/1.1\r\nHost: mosec\r\nContent-Length: %d\r\n\r\n%b" % (batch.size, batch.data)
        )
        assert (await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 200")
        await reader.readexactly(8 * len(batch))
        self._idle.append((reader, writer))
        return ANSWERED

    async def __aexit__(self, *exception):
        for _, writer in self._idle:
            writer.close()


class BareCaller(contextlib.AbstractAsyncContextManager):
    """Compressed bytes on kept streams."""

    def __init__(self, address):
        self._channel, self._idle = grpc.aio.insecure_channel(address, [("grpc.enable_http_proxy", 0)]), []

    async def act(self, batch, features=None, legal=None):
        stream = self._idle.pop() if self._idle else self._channel.stream_stream("/Bare/Act")()
        await stream.write(lz4.block.compress(batch))
        assert len(await stream.read()) == 8 * len(batch)
        self._idle.append(stream)
        return ANSWERED

    async def __aexit__(self, *exception):
        await self._channel.close()
        # The streams just cancelled still report back, and need this loop for that.
        await asyncio.sleep(0.05)


async def drive(connect, seconds):
    frames = observations(640)
    for _ in range(120):
        with contextlib.suppress(Exception):
            async with connect() as caller:
                await caller.act(frames[:1])
                break
        await asyncio.sleep(0.25)
    async with connect() as caller:
        return [await measure(caller, frames, Load(callers, None, batch, seconds)) for batch, callers in SHAPES]


def bare_rate(policy, seconds):
    """onnxruntime alone, on a thread for each core, at its best batch size."""
    model, frames = load_model(policy.read_bytes()), observations(640)

    def rate(batch):
        began, done = time.perf_counter(), 0
        while time.perf_counter() - began < seconds:
            done += len(model.run(frames[done % 512 :][:batch])[1])
        return done / (time.perf_counter() - began)

    with ThreadPoolExecutor(usable_cores()) as pool:
        return max(sum(pool.map(rate, [batch] * usable_cores())) for batch in (8, 16))


def contenders(policy, int8):
    """Yields a row's name, how to start its server on an address, and how to call it."""
    python = peer_python("serving", "mosec==0.9.8 nvidia-pytriton==0.7.0 onnxruntime")
    env = {"LD_LIBRARY_PATH": sysconfig.get_config_var("LIBDIR"), "PATH": f"{python.parent}:{os.environ['PATH']}"}
    env["ORT_DISABLE_TELEMETRY"] = "1"

    def ours(path, *options):
        return lambda processes, address: processes.serve(path, *options, listen=address)

    def bare(processes, address):
        return processes.start([sys.executable, PEERS / "serve_bare.py", policy, address.split(":")[1]])

    def peer(script, *arguments):
        return lambda processes, address: processes.start(
            [python, PEERS / script, policy, *arguments, address.split(":")[1]], env=env
        )

    def client(**options):
        return lambda address: AsyncPolicyClient(address, retries=0, **options)

    def spread_out(address):
        """The kernel shares out connections, not calls."""
        return AsyncPolicyClient([address] * 4 * usable_cores(), retries=0, merge=False)

    yield BEST, ours(int8), client()
    yield "the same with the float32 file", ours(policy), client()
    yield "float32, calls not merged", ours(policy), client(merge=False)
    yield "the same with `--processes`", ours(policy, f"--processes={usable_cores()}"), spread_out
    yield "grpcio and onnxruntime alone, no batching", bare, BareCaller
    yield "Triton", peer("serve_triton.py", usable_cores()), TritonCaller
    for workers in sorted({1, usable_cores()}):
        for name, batch in [("Mosec, batching", 16), ("Mosec, no batching", 1)]:
            yield (
                name,
                peer("serve_mosec.py", workers, batch, "--address", "127.0.0.1", "--log-level", "error", "--port"),
                MosecCaller,
            )


def compare():
    keep_freed_memory(32)
    results, bare = defaultdict(lambda: defaultdict(list)), []
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "int8").mkdir()
        policy, int8 = Path(folder, "pong.onnx"), Path(folder, "int8", "pong.onnx")
        learner = Learner(game(), new_config({"preset": "reference", "device": "cpu"}))
        policy.write_bytes(learner.export(PolicySpec(game(), "ppo", 0, Version()), exploring=False))
        int8.write_bytes(quantize(policy.read_bytes(), observations(640)))
        for _ in range(ROUNDS):
            bare.append(bare_rate(policy, SECONDS))
            for index, (name, start, connect) in enumerate(contenders(policy, int8)):
                with Processes() as processes:
                    server = start(processes, address := free_address())
                    try:
                        cells = uvloop.run(drive(lambda: connect(address), SECONDS))  # noqa: B023
                        print(
                            name,
                            f"{server.megabytes:.0f} MB",
                            [round(cell["actions_per_second"]) for cell in cells],
                            file=sys.stderr,
                        )
                    finally:
                        # The peers need time to stop their own children.
                        server.signal(signal.SIGINT)
                        server.wait()
                for shape, cell in zip(SHAPES, cells, strict=True):
                    results[name, shape][index].append(cell)

    def rate(cells):
        return statistics.median(cell["actions_per_second"] for cell in cells)

    def p99(cells):
        return statistics.median(cell["p99_ms"] for cell in cells)

    best = {key: max(configurations.values(), key=rate) for key, configurations in results.items()}
    names = list(dict.fromkeys(name for name, _ in results))
    rows = [
        (name, *(f"{rate(best[name, shape]):,.0f} ({p99(best[name, shape]):.1f})" for shape in SHAPES))
        for name in names
    ]
    peers = [max(rate(best[name, shape]) for name in names if name.startswith(("Triton", "Mosec"))) for shape in SHAPES]
    for label, name in zip(("int8", "float32"), names, strict=False):
        ratios = (f"**{rate(best[name, shape]) / peer:.2f}**" for shape, peer in zip(SHAPES, peers, strict=True))
        rows.append((f"**{label} over the best peer**", *ratios))
    ranges = [np.ptp([cell["actions_per_second"] for cell in cells]) / rate(cells) for cells in best.values()]
    return (
        table(["Observations a call x callers", *(f"{batch} x {callers}" for batch, callers in SHAPES)], rows)
        + f"\n\nRounds span {statistics.median(ranges):.0%} of a cell at the median, and {max(ranges):.0%} at most. "
        + f"Bare onnxruntime runs the float32 file {spread(bare)} times a second on the same cores."
    )
