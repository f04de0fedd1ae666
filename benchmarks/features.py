"""Every feature at a small size, the usual one and ten times that, on a game that nothing was tuned to."""

import asyncio
import base64
import contextlib
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
import cv2
import uvloop

from benchmarks.serving import TritonCaller
from benchmarks.tables import table
from benchmarks.training import pace
from playfield import AsyncPolicyClient, PolicyClient, load
from playfield_cli.process import keep_freed_memory
from playfield_trainer.config.resolve import new_config
from tests.support.balancers import Fleet, write_certificates
from tests.support.policies import observations
from tests.support.processes import PLAYFIELD, Processes, free_address, rows, run
from tests.support.screens import bare_emulator, hold

GAME = "seaquest"
SIZES = ["Small", "Usual", "Ten times"]
_STOPWATCH = [sys.executable, Path(__file__).with_name("stopwatch.py")]


def algorithms():
    def row(algo, *flags):
        config = new_config({"algo": algo})
        usual, warm_up = config.learn.batch_rollouts, 4000 if algo == "dqn" else 1000
        options = [
            GAME,
            f"--algo={algo}",
            f"--envs={config.envs}",
            *flags,
        ]
        paces = [
            pace(*options, f"--batch-rollouts={count}", seconds=3, warm_up=warm_up)
            for count in (usual // 2, usual, 10 * usual)
        ]
        return " ".join([algo, *flags]), *(f"{one.rate:,.0f} ({one.megabytes:,.0f})" for one in paces)

    rows = [row("ppo"), row("ppo", "--rnd"), *map(row, ("a2c", "a3c", "pg", "dqn")), row("dqn", "--rnd")]
    return table(["Steps a second (MB)", "Half the batch", *SIZES[1:]], rows)


def _timed(*arguments):
    seconds, kilobytes = map(float, subprocess.check_output([*_STOPWATCH, PLAYFIELD, *map(str, arguments)]).split())
    return f"{seconds:.1f} ({kilobytes / 1024:.0f})"


def _until_ready(path):
    with Processes() as processes:
        began = time.perf_counter()
        server = processes.serve(path)
        assert server.address
        return f"{time.perf_counter() - began:.2f} ({server.megabytes:.0f})"


def _copies(source, folder, count):
    for index in range(count):
        shutil.copytree(source, folder / str(count) / str(index), copy_function=os.link)
    return folder / str(count)


def _first_step(folder, envs):
    """An update of one step from each emulator, so a little after the first step."""
    run(
        "train",
        GAME,
        "--algo=ppo",
        f"--batch-rollouts={envs}",
        "--rollout-steps=1",
        f"--steps={envs}",
        "--run-dir",
        folder,
    )
    return f"{rows(folder / 'metrics.jsonl')[0]['wall_seconds']:.1f}"


def commands():
    with tempfile.TemporaryDirectory() as name:
        folder, trained = Path(name), Path(name, "run")
        run("train", GAME, "--steps=24k", "--run-dir", trained)
        several = [_copies(trained, folder, count) for count in (1, 12, 120)]

        def video(suffix):
            options = ["eval", trained, "--games=1", "--video", folder / f"game.{suffix}"]
            return [_timed(*options, f"--max-frames={frames}") for frames in (40, 160, 1600)]

        lines = [
            ("`--help`", "", _timed("--help"), ""),
            (
                "`train` to its first step: 8, 32, 320 emulators",
                *(_first_step(folder / f"{n}e", n) for n in (8, 32, 320)),
            ),
            ("`serve` to ready: 1, 12, 120 policies", *map(_until_ready, several)),
            (
                "`eval`: 2, 20, 200 games of 400 frames",
                *(_timed("eval", trained, f"--games={n}", "--max-frames=400") for n in (2, 20, 200)),
            ),
            ("`eval` with a GIF: 40, 160, 1,600 frames", *video("gif")),
            ("the same with an MP4", *video("mp4")),
            ("`export`", "", _timed("export", trained, "--out", folder / "out.onnx"), ""),
            ("`report`: 1, 12, 120 runs", *(_timed("report", runs, "--out", folder / "out.html") for runs in several)),
            (
                "`train` resuming, for one more update",
                "",
                _timed("train", GAME, "--steps=25k", "--run-dir", trained),
                "",
            ),
        ]
    return table(["Seconds (MB of the largest process)", *SIZES], lines)


async def _median_ms(call, argument):
    times, ends = [], time.perf_counter() + 0.7
    while len(times) < 8 or time.perf_counter() < ends:
        began = time.perf_counter()
        if asyncio.iscoroutine(result := call(argument)):
            await result
        times.append(time.perf_counter() - began)
    return f"{1000 * statistics.median(times):.2f}"


class JsonCaller(contextlib.AbstractAsyncContextManager):
    def __init__(self, address):
        self._session = aiohttp.ClientSession(f"http://{address}", raise_for_status=True)

    async def act(self, batch):
        images = {"count": len(batch), "data": base64.b64encode(batch).decode()}
        async with self._session.post("/v1/act", json={"observations": images}) as reply:
            assert len((await reply.json())["actions"]) == len(batch)

    async def __aexit__(self, *exception):
        await self._session.close()


async def _calls(policy, folder, processes):
    batches = [observations(320, GAME)[:count] for count in (1, 32, 320)]
    ale = bare_emulator(GAME)
    screen = [hold(ale, 0)[1][0] for _ in range(40)][-1]
    screens = [cv2.resize(screen, size, interpolation=cv2.INTER_NEAREST) for size in ((84, 84), (160, 210), (640, 525))]
    write_certificates(folder)
    plain = processes.serve(policy, "--web", web := free_address()).address
    secure = processes.serve(policy, "--tls-cert", folder / "cert.pem", "--tls-key", folder / "key.pem").address
    fleet = Fleet(processes, "nginx", policy)
    callers = {
        "ActStream": AsyncPolicyClient(plain),
        "Act": AsyncPolicyClient(plain, streams=False),
        "ActStream over TLS": AsyncPolicyClient(secure, tls_ca=folder / "ca.pem"),
        "ActStream through nginx, with TLS": AsyncPolicyClient(fleet.address, **fleet.options),
        "Open Inference Protocol": TritonCaller(plain, policy.stem, most_rows=320),
        "JSON over HTTP, not compressed": JsonCaller(web),
    }
    async with contextlib.AsyncExitStack() as stack:
        for caller in callers.values():
            await stack.enter_async_context(caller)
        callers["ActStream, the blocking client"] = stack.enter_context(PolicyClient(plain))
        callers["`playfield.load`, with no server"] = load(policy)
        lines = [
            (name, *[await _median_ms(caller.act, batch) for batch in batches]) for name, caller in callers.items()
        ]
        play = [await _median_ms(callers["ActStream"].play().step, screen) for screen in screens]
    return [*lines, ("Play: a screen of 84 x 84, 160 x 210, 640 x 525", *play)]


def interfaces():
    keep_freed_memory(32)
    with tempfile.TemporaryDirectory() as name, Processes() as processes:
        folder = Path(name)
        run("train", GAME, "--steps=1024", "--run-dir", folder)
        lines = uvloop.run(_calls(folder / "policy.onnx", folder, processes))
    return table(["Milliseconds a call", "1 observation", "32", "320"], lines)
