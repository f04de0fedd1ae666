"""How many steps a second one core of the trainer receives, checks and queues, with learning left out.

    python -m benchmarks.intake

The trainer is pinned to one core. Clients on the others, each with its own connection, replay real Pong rollouts.
"""

import asyncio
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import uvloop

from playfield.data.rollout import RolloutBuilder
from playfield.rpc.channels import Connection
from playfield.rpc.listening import listen
from playfield.rpc.security import ClientSecurity, ServerSecurity
from playfield.rpc.trainer_link import TrainerLink
from playfield.v1.trainer_pb2_grpc import add_TrainerServiceServicer_to_server
from playfield_cli.process import keep_freed_memory
from playfield_env_client.emulators import Emulators
from playfield_trainer.config.resolve import new_config
from playfield_trainer.run.directory import RunDir
from playfield_trainer.service.servicer import TrainerService
from playfield_trainer.service.trainer import Trainer
from tests.support.policies import collect, game
from tests.support.processes import Processes

GROUP, STEPS, SECONDS = 8, 32, 4


async def replay(address, clients):
    emulators, rng = Emulators(game(), GROUP), np.random.default_rng(0)
    emulators.reset(0)
    builders = [RolloutBuilder(observation) for observation in emulators.observations]
    for _ in range(3):
        rollouts = collect(
            emulators, builders, STEPS, lambda *_: (rng.integers(6, size=GROUP), *np.full((2, GROUP), -1.8))
        )

    async def client():
        link = TrainerLink(Connection(address, "trainer", ClientSecurity()))
        await link.join()
        while True:
            await link.permit(0, GROUP)
            await link.submit(0, rollouts)

    await asyncio.wait_for(asyncio.gather(*(client() for _ in range(int(clients)))), 60)


async def receive(processes, folder, clients, cores):
    # DQN's intake drops nothing as stale, so the same rollouts can be replayed.
    config = new_config({"algo": "dqn", "batch_rollouts": GROUP * clients, "rollout_steps": STEPS})
    trainer = Trainer(game(), config, RunDir(folder), time.time())
    server, address, _ = listen("127.0.0.1:0", "trainer", ServerSecurity())
    add_TrainerServiceServicer_to_server(TrainerService(trainer), server)
    await server.start()
    processes.start(["taskset", "-c", cores, sys.executable, "-m", "benchmarks.intake", address, clients])
    trainer.intake.published(0)
    marks = []
    while len(marks) < 4 or marks[-1][0] - marks[2][0] < SECONDS:
        if await trainer.intake.take():
            trainer.intake.count_learned()
            trainer.intake.published(trainer.intake.update + 1)
            marks.append((time.perf_counter(), time.process_time(), trainer.roster.totals["learned"]))
    seconds, cpu_seconds, steps = np.subtract(marks[-1], marks[2])
    print(
        f"{len(trainer.roster.clients)} clients: {steps / seconds:,.0f} steps a second, "
        f"{1e6 * cpu_seconds / steps:.1f} us of CPU each"
    )
    await server.stop(0)


def main():
    keep_freed_memory(1024)
    first, *others = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [first])
    for clients in (20, 200):
        with tempfile.TemporaryDirectory() as folder, Processes() as processes:
            uvloop.run(receive(processes, Path(folder), clients, ",".join(map(str, others))))


if __name__ == "__main__":
    uvloop.run(replay(*sys.argv[1:])) if sys.argv[1:] else main()
