"""The acting loop. Emulators are split into groups, so that one group runs while another waits for its actions."""

import asyncio
import contextlib
import functools
import logging
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from playfield.client.asynchronous import AsyncPolicyClient, Decisions
from playfield.cores import usable_cores
from playfield.data.rollout import RolloutBuilder, Step
from playfield.data.state import NO_STATE, action_numbers
from playfield.errors import NotFound, Unavailable
from playfield.rpc.channels import Connection
from playfield.rpc.retry import Outage
from playfield.rpc.security import ClientSecurity
from playfield.rpc.trainer_link import RunFinished, TrainerLink
from playfield.spec import GameSpec, Version
from playfield.tasks import all_of
from playfield.v1.trainer_pb2 import JoinResponse, StageSeconds
from playfield_env_client.emulator_thread import EmulatorThread
from playfield_env_client.emulators import Emulators, Outcome
from playfield_env_client.settings import EnvSettings

log = logging.getLogger(__name__)

_LARGEST_GROUP = 128


def group_sizes(envs: int, batch_rollouts: int, groups: int = 2) -> list[int]:
    """At least `groups` where possible, of a size that whole batches are made of."""
    most = min(max(envs // groups, 1), _LARGEST_GROUP)
    size = max(size for size in range(1, most + 1) if batch_rollouts % size == 0)
    return [size] * (envs // size) + [1] * (envs % size)


class _Stages:
    """Where a group's time goes."""

    def __init__(self) -> None:
        self._seconds: defaultdict[str, float] = defaultdict(float)

    @contextlib.contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self._seconds[stage] += time.perf_counter() - began

    def take(self) -> StageSeconds:
        message = StageSeconds(**self._seconds)
        self._seconds.clear()
        return message


def _steps(chosen: Decisions, outcome: Outcome, game: GameSpec) -> Iterator[Step]:
    """One for each emulator."""
    columns = {
        "action": action_numbers(chosen.actions, game).tolist(),
        "log_prob": chosen.log_probs.tolist(),
        "value": chosen.values.tolist(),
        "reward": outcome.rewards.tolist(),
        "life_lost": outcome.life_lost.tolist(),
        "terminated": outcome.terminated.tolist(),
        "truncated": outcome.truncated.tolist(),
    }
    for row in zip(*(columns[name] for name in Step._fields[1:]), strict=True):
        yield Step(chosen.version.update, *row)


def record(builders: list[RolloutBuilder], steps: Iterable[Step], outcome: Outcome, emulators: Emulators) -> None:
    for row, step in enumerate(steps):
        builders[row].add(
            step,
            outcome.frames[row],
            emulators.observations[row],
            outcome.infos.get(row),
            final_state=outcome.state.rows(row) if step.truncated else NO_STATE,
            state=emulators.state.rows(row),
        )


class _Crew:
    """The emulators of one joining."""

    def __init__(
        self, joined: JoinResponse, settings: EnvSettings, trainer: TrainerLink, policy: AsyncPolicyClient
    ) -> None:
        self._joined, self._trainer, self._policy = joined, trainer, policy
        self._game = GameSpec.from_proto(joined.game)
        self._sizes = group_sizes(settings.envs or joined.envs, joined.batch_rollouts, settings.groups)
        self._threads = -(-(settings.threads or usable_cores()) // len(self._sizes))
        self._outage = Outage()
        self._permits: dict[int, Version] = {}
        # Groups ask for permits strictly in turn. Which group fills which batch then does not depend on timing.
        self._turns = [asyncio.Event() for _ in self._sizes]
        self._turns[0].set()

    async def play(self) -> None:
        log.info("playing %d emulators of %s", sum(self._sizes), self._game)
        await all_of(self._play_group(group) for group in range(len(self._sizes)))

    async def _play_group(self, group: int) -> None:
        size, first_seed = self._sizes[group], self._joined.first_seed + sum(self._sizes[:group])
        rng, stages = np.random.default_rng(first_seed), _Stages()
        with EmulatorThread() as thread:
            emulators = await thread.run(lambda: Emulators(self._game, size, self._threads), starting=True)
            thread.at_exit(emulators.close)
            await thread.run(lambda: emulators.reset(first_seed), starting=True)
            builders = [RolloutBuilder(emulators.observations[row], emulators.state.rows(row)) for row in range(size)]
            while True:
                with stages.timing("learner"):
                    await self._take_turn(group)
                for seeds in rng.integers(2**63, size=(self._joined.rollout_steps, size)):
                    with stages.timing("policy_server"):
                        chosen = await self._act(group, emulators, seeds)
                    with stages.timing("emulators"):
                        outcome = await thread.run(functools.partial(emulators.step, chosen.actions))
                    record(builders, _steps(chosen, outcome, self._game), outcome, emulators)
                await self._trainer.submit(group, [builder.finish() for builder in builders], stages.take())

    async def _take_turn(self, group: int) -> None:
        await self._turns[group].wait()
        self._turns[group].clear()
        await self._renew_permit(group)
        self._turns[(group + 1) % len(self._turns)].set()

    async def _renew_permit(self, group: int) -> None:
        self._permits[group] = await self._trainer.permit(group, self._sizes[group])

    async def _act(self, group: int, emulators: Emulators, seeds: NDArray[np.int64]) -> Decisions:
        observations, (features, legal) = emulators.observations, emulators.state
        while True:
            try:
                chosen = await self._policy.act(
                    observations, features=features, legal=legal, seeds=seeds, min_version=self._permits[group]
                )
            except Unavailable as error:
                await self._outage.wait(error)
                # Meanwhile the run may have ended, or another may have taken its place.
                await self._renew_permit(group)
            else:
                self._outage.end()
                return chosen


async def run_env_client(trainer: str, policy: str, settings: EnvSettings, security: ClientSecurity) -> None:
    """Returns when the run is finished."""
    connection = Connection(trainer, "trainer", security)
    try:
        async with AsyncPolicyClient.secured(policy, security, timeout=5.0, merge=False) as client:
            link = TrainerLink(connection, client.finished_version)
            while True:
                try:
                    await _Crew(await link.join(), settings, link, client).play()
                except NotFound:
                    log.info("the trainer has restarted; joining again")
    except RunFinished:
        log.info("the run is finished")
    finally:
        await connection.close()
