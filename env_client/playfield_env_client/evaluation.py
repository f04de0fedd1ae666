"""Plays whole games through a policy server."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from playfield.client.asynchronous import AsyncPolicyClient
from playfield.cores import usable_cores
from playfield.data.images import Pixels
from playfield.data.state import State, stack_states
from playfield.errors import PlayfieldError
from playfield.spec import GameSpec, Version
from playfield.tasks import all_of
from playfield_env_client.emulator_thread import EmulatorThread
from playfield_env_client.emulators import Emulators
from playfield_env_client.env_failures import NoSecondInstance
from playfield_env_client.gym_actions import Choice
from playfield_env_client.settings import EvalSettings

_LANES_A_CORE = 8

Watch = Callable[[Pixels, State], None]


class PolicyChanged(PlayfieldError):
    def __init__(self) -> None:
        super().__init__(
            "the server's policy changed during the evaluation, so the scores would be of no one policy; "
            "evaluate a run directory or a file, or a server whose revisions stay"
        )


@dataclass
class Game:
    """A seed and the actions are enough to play it again."""

    seed: int
    actions: list[Choice] = field(default_factory=list)
    score: float = 0.0
    capped: bool = False
    """Cut off by our frame cap, and not by a limit of the game's own."""


def evaluation_game(game: GameSpec, settings: EvalSettings) -> GameSpec:
    return dataclasses.replace(
        game,
        sticky=game.sticky if settings.sticky is None else settings.sticky,
        max_frames=settings.max_frames or game.max_frames,
    )


async def play_games(
    client: AsyncPolicyClient, spec: GameSpec, settings: EvalSettings, watch: Watch | None = None
) -> list[Game]:
    """Every game that is begun is finished, so short games are not favoured. Each depends on its own seed alone."""
    games = [Game(int(seed)) for seed in np.random.default_rng(settings.seed).integers(2**31, size=settings.games)]
    # An env written in Python gains nothing from threads.
    groups = min(1 if spec.is_stepped_in_python else usable_cores(), len(games))
    lanes, waiting = min(_LANES_A_CORE, -(-len(games) // groups)), iter(games)
    versions: set[Version] = set()

    async def play_group() -> None:
        with EmulatorThread() as thread:
            group = await thread.run(lambda: _Group(spec, lanes, waiting), starting=True)
            while group.live:
                observations = np.concatenate([emulator.observations for emulator, _ in group.live])
                state = stack_states([emulator.state.rows(0) for emulator, _ in group.live])
                if watch:
                    watch(observations, state)
                seeds = [game.seed << 32 | len(game.actions) for _, game in group.live]
                chosen = await client.act(observations, **state._asdict(), greedy=settings.greedy, seeds=seeds)
                versions.add(chosen.version)
                if len(versions) > 1:
                    raise PolicyChanged
                await thread.run(functools.partial(group.step, chosen.actions.tolist()))

    await all_of(play_group() for _ in range(groups))
    return games


class _Group:
    """Emulators that share calls but step singly, so one that has no game left to play costs nothing."""

    def __init__(self, spec: GameSpec, lanes: int, waiting: Iterator[Game]) -> None:
        self._spec, self._waiting = spec, waiting
        self.live: list[tuple[Emulators, Game]] = []
        self._begin(Emulators(spec, 1))
        with contextlib.suppress(NoSecondInstance):
            for _ in range(lanes - 1):
                self._begin(Emulators(spec, 1))

    def _begin(self, emulator: Emulators) -> None:
        if game := next(self._waiting, None):
            emulator.reset(game.seed)
            self.live.append((emulator, game))
        else:
            emulator.close()

    def step(self, actions: list[Choice]) -> None:
        playing, self.live = self.live, []
        for (emulator, game), action in zip(playing, actions, strict=True):
            outcome = emulator.step(np.array([action]))
            game.actions.append(action)
            game.score += float(outcome.rewards[0])
            at_cap = self._spec.is_atari or len(game.actions) * self._spec.action_repeat >= self._spec.max_frames
            game.capped = bool(outcome.truncated[0]) and at_cap
            if outcome.truncated[0] or outcome.terminated[0]:
                self._begin(emulator)
            else:
                self.live.append((emulator, game))
