"""The acting loop. Emulators are split into groups, so that one group runs while another waits for its actions."""

import asyncio
import contextlib
import logging
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from playfield.client.asynchronous import AsyncPolicyClient
from playfield.cores import usable_cores
from playfield.data.rollout import RolloutBuilder, Step
from playfield.errors import NotFound, Unavailable
from playfield.rpc.channels import Connection
from playfield.rpc.retry import Outage
from playfield.rpc.security import ClientSecurity
from playfield.rpc.trainer_link import RunFinished, TrainerLink
from playfield.spec import GameSpec
from playfield.tasks import all_of
from playfield.v1.trainer_pb2 import JoinResponse, StageSeconds
from playfield_env_client.emulators import Emulators
from playfield_env_client.settings import EnvSettings

log = logging.getLogger(__name__)

_LARGEST_GROUP = 128


def group_sizes(envs: int, batch_rollouts: int) -> list[int]:
    """At least two groups where possible, of a size that whole batches are made of."""
    most = min(max(envs // 2, 1), _LARGEST_GROUP)
    size = max(size for size in range(1, most + 1) if batch_rollouts % size == 0)
    return [size] * (envs // size) + [1] * (envs % size)


class _Crew:
    """The emulators of one joining."""

    def __init__(
        self, joined: JoinResponse, settings: EnvSettings, trainer: TrainerLink, policy: AsyncPolicyClient
    ) -> None:
        self._joined, self._trainer, self._policy = joined, trainer, policy
        self._game = GameSpec.from_proto(joined.game)
        self._sizes = group_sizes(settings.envs or joined.envs, joined.batch_rollouts)
        self._threads = -(-(settings.threads or usable_cores()) // len(self._sizes))
        self._outage = Outage()
        # Groups ask for permits strictly in turn. Which group fills which batch then does not depend on timing.
        self._turns = [asyncio.Event() for _ in self._sizes]
        self._turns[0].set()

    async def play(self) -> None:
        log.info("playing %d emulators of %s", sum(self._sizes), self._game)
        await all_of(self._play_group(group) for group in range(len(self._sizes)))

    async def _play_group(self, group: int) -> None:
        loop, size = asyncio.get_running_loop(), self._sizes[group]
        first_seed = self._joined.first_seed + sum(self._sizes[:group])
        rng = np.random.default_rng(first_seed)
        seconds: defaultdict[str, float] = defaultdict(float)

        @contextlib.contextmanager
        def stage(name: str) -> Iterator[None]:
            began = time.perf_counter()
            yield
            seconds[name] += time.perf_counter() - began

        # One thread for the group's life: some envs must be stepped on the thread that made them.
        with contextlib.ExitStack() as stack:
            thread = stack.enter_context(ThreadPoolExecutor(1, "emulators"))
            emulators = await loop.run_in_executor(thread, Emulators, self._game, size, self._threads)
            stack.callback(thread.submit, emulators.close)
            await loop.run_in_executor(thread, emulators.reset, first_seed)
            builders = [RolloutBuilder(observation) for observation in emulators.observations]
            while True:
                with stage("learner"):
                    await self._turns[group].wait()
                    self._turns[group].clear()
                    version = await self._trainer.permit(group, size)
                    self._turns[(group + 1) % len(self._turns)].set()
                for seeds in rng.integers(2**63, size=(self._joined.rollout_steps, size)):
                    with stage("policy_server"):
                        while True:
                            try:
                                chosen = await self._policy.act(
                                    emulators.observations, seeds=seeds, min_version=version
                                )
                                break
                            except Unavailable as error:
                                await self._outage.wait(error)
                                # Meanwhile the run may have ended, or another may have taken its place.
                                version = await self._trainer.permit(group, size)
                        self._outage.end()
                    with stage("emulators"):
                        outcome = await loop.run_in_executor(thread, emulators.step, chosen.actions)
                    columns = (
                        column.tolist() for column in (chosen.actions, chosen.log_probs, chosen.values, *outcome[:4])
                    )
                    for builder, frame, observation, *step in zip(
                        builders, outcome.frames, emulators.observations, *columns, strict=True
                    ):
                        builder.add(Step(chosen.version.update, *step), frame, observation)
                await self._trainer.submit(group, [builder.finish() for builder in builders], StageSeconds(**seconds))
                seconds.clear()


async def run_env_client(trainer: str, policy: str, settings: EnvSettings, security: ClientSecurity) -> None:
    """Returns when the run is finished."""
    connection = Connection(trainer, "trainer", security)
    try:
        async with AsyncPolicyClient.secured(policy, security, timeout=5.0, merge=False) as client:
            link = TrainerLink(connection)
            while True:
                try:
                    await _Crew(await link.join(), settings, link, client).play()
                except NotFound:
                    log.info("the trainer has restarted; joining again")
    except RunFinished:
        log.info("the run is finished")
    finally:
        await connection.close()
