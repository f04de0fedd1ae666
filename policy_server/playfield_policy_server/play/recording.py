"""Turns the play of harnesses into rollouts for the trainer.

A game may be shorter than a rollout, and a harness may open a stream for each game. So rollouts belong to lanes: a
game borrows a lane, and the next game to begin, on any stream, carries on where it ended. Each lane is a client of the
trainer in its own right, so one that stands idle loses its permit like any slow client.
"""

import asyncio
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from playfield.data.images import Pixels
from playfield.data.rollout import RolloutBuilder, Step
from playfield.data.state import Floats, State, action_numbers, first_columns
from playfield.errors import InvalidArgument, NotFound, PlayfieldError, Unauthenticated, Unavailable
from playfield.rpc.channels import Connection
from playfield.rpc.rereading import Reread
from playfield.rpc.security import TRAINER_TOKEN_KEY, Security, token_variable
from playfield.rpc.trainer_link import RunFinished, TrainerLink
from playfield.spec import GameSpec, Version
from playfield_policy_server.inference.sampling import probabilities
from playfield_policy_server.sources.store import Store

_TRAINER_PATIENCE = 10.0
# An action that the game put in the policy's place was not as unlikely as the policy has it.
_LEAST_CHANCE = 0.01


class Decision(NamedTuple):
    observation: Pixels
    state: State
    logits: Floats
    action: int
    log_prob: float
    value: float
    version: Version
    began_game: bool

    def as_played(self, played: Sequence[int], game: GameSpec) -> "Decision":
        """With the action that the harness says it played instead."""
        if len(played) != len(game.choices) or not np.less(played, game.choices).all():
            expected = " and ".join(f"0 to {size - 1}" for size in game.choices[:8])
            raise InvalidArgument(f"played: expected {expected}, got {list(played[:8])}")
        columns, legal = np.add(first_columns(game.choices), played), self.state.legal
        if legal is not None and not legal[columns].all():
            raise InvalidArgument(f"played: expected a legal action, got {list(played[:8])}")
        action = int(np.ravel(action_numbers(np.array(played), game))[0])
        if action == self.action:
            return self
        chance = probabilities(self.logits, game.branches, legal)[columns].prod(dtype=np.float64)
        return self._replace(action=action, log_prob=math.log(max(chance, _LEAST_CHANCE)))


class _Lane:
    def __init__(self, connection: Connection) -> None:
        self._link = TrainerLink(connection)
        self._rollout_steps = 0
        self._permit: Version | None = None
        self._builder: RolloutBuilder | None = None
        self._ending: tuple[Version, Step, Pixels, State] | None = None
        """The last game's last step, which waits for the next game's first frame."""

    def drop_rollout(self) -> None:
        self._builder = self._ending = self._permit = None

    async def record(self, decision: Decision, step: Step, observation: Pixels, state: State) -> Version | None:
        if self._ending and decision.began_game:
            await self._add(*self._ending, decision.observation, decision.state)
        elif self._ending or self._builder is None:
            self.drop_rollout()
            self._builder = RolloutBuilder(decision.observation, decision.state)
        self._ending = None
        if step.terminated or step.truncated:
            self._ending = decision.version, step, observation[-1].copy(), state
            return None
        await self._add(decision.version, step, observation[-1], state, observation, state)
        return self._permit

    async def _add(
        self, version: Version, step: Step, frame: Pixels, final: State, observation: Pixels, state: State
    ) -> None:
        assert self._builder is not None
        self._builder.add(step, frame, observation, final_state=final, state=state)
        try:
            self._rollout_steps = self._rollout_steps or (await self._link.join()).rollout_steps
            self._permit = self._permit or await self._link.permit(0, 1)
            if version.incarnation_id != self._permit.incarnation_id:
                raise NotFound("the trainer has restarted")
            if len(self._builder) == self._rollout_steps:
                await self._link.submit(0, [self._builder.finish()])
                self._permit = await self._link.permit(0, 1)
        except NotFound:
            # What the trainer's last incarnation played means nothing to this one. The game's score goes on.
            self._builder.drop_steps()
            self._rollout_steps, self._permit = 0, None


class Training:
    def __init__(self, connection: Connection, store: Store, security: Security, open_to_all: bool) -> None:
        """`open_to_all`: whoever can call this server could call a trainer with no token directly."""
        self._connection, self._open_to_all = connection, open_to_all
        self._tokens = Reread("trainer's tokens", [security.trainer_token_file], lambda: security.tokens("trainer"))
        self._idle: list[_Lane] = []
        self._store = store
        self.finished_under: tuple[str, int] | None = None

    def has_finished(self, version: Version) -> bool:
        """The run that published `version`. The trainer says so to a lane, or with its last policy."""
        last = self._store.finished
        return self.finished_under == version.incarnation_id or bool(last and last.reaches(version))

    def recorder(self, metadata: Mapping[str, object]) -> "Recorder":
        if not (self._tokens.get() or self._open_to_all):
            raise PlayfieldError(
                f"training through this server needs it and its trainer to have {token_variable('trainer')}"
            )
        token = metadata.get(TRAINER_TOKEN_KEY)
        self.check_token(token)
        return Recorder(self, token)

    def check_token(self, offered: object) -> None:
        tokens = self._tokens.get()
        if tokens and not (tokens.name_of(offered) or self._tokens.get_fresh().name_of(offered)):
            raise Unauthenticated(f"rewards train the policy, so they need the trainer's token in {TRAINER_TOKEN_KEY}")

    def borrow(self) -> _Lane:
        return self._idle.pop() if self._idle else _Lane(self._connection)

    def give_back(self, lane: _Lane) -> None:
        self._idle.append(lane)


class Recorder:
    """One session's part in training."""

    def __init__(self, training: Training, token: object) -> None:
        self._training, self._token = training, token
        self._lane: _Lane | None = None
        self.finished = False

    async def record(self, decision: Decision, step: Step, observation: Pixels, state: State) -> Version | None:
        """Waits while the trainer has no room. Returns the version that the next decision needs."""
        # It may have been withdrawn since the last step.
        self._training.check_token(self._token)
        self.finished = self._training.has_finished(decision.version)
        if self.finished:
            self.abandon_game()
            return None
        lane = self._lane = self._lane or self._training.borrow()
        try:
            async with asyncio.timeout(_TRAINER_PATIENCE):
                minimum = await lane.record(decision, step, observation, state)
        except RunFinished:
            self._training.finished_under, self.finished = decision.version.incarnation_id, True
            self.abandon_game()
            return None
        except TimeoutError:
            raise Unavailable(f"the trainer has taken no rollouts for {_TRAINER_PATIENCE:g} s") from None
        if step.terminated or step.truncated:
            self._training.give_back(lane)
            self._lane = None
        return minimum

    def abandon_game(self) -> None:
        """A game with no end has no score and no last step, so its unfinished rollout goes with it."""
        if self._lane:
            self._lane.drop_rollout()
            self._training.give_back(self._lane)
            self._lane = None
