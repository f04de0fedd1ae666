"""A policy that runs in the caller's own process, with no server and no torch."""

import functools
import os
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray

from playfield.client.asynchronous import Decisions
from playfield.client.blocking import Session
from playfield.client.session import BaseSession
from playfield.data.state import as_rows, checked_state
from playfield.errors import InvalidArgument, PlayfieldError
from playfield.spec import PolicySpec
from playfield.v1 import policy_pb2 as pb
from playfield_policy_server.inference.model import Model, load_model
from playfield_policy_server.inference.sampling import choose, make_draws
from playfield_policy_server.play import sessions
from playfield_policy_server.replica import Replica
from playfield_policy_server.settings import ServeSettings
from playfield_policy_server.sources.store import Policy
from playfield_trainer.run.stored import read_policy


def read_model(path: Path) -> tuple[bytes, Model]:
    """Of a policy file, or of a run's newest sound checkpoint."""
    data = read_policy(path)
    try:
        return data, load_model(data)
    except InvalidArgument as error:
        raise InvalidArgument(f"cannot use {path}: {error}") from None


class _LocalSession(BaseSession):
    """The server's own session, with no wire between."""

    def __init__(self, model: Model, options: pb.PlayRequest, pixel_format: str | None, bottom_up: bool) -> None:
        super().__init__(options, pixel_format, bottom_up)
        self._model = model
        self._closing: Callable[[], object] = lambda: None

    @functools.cached_property
    def _session(self) -> sessions.Session:
        """Made on the loop."""

        def enrol() -> NoReturn:
            raise InvalidArgument("reward: expected none, since a loaded policy does not train")

        replica = Replica("local", ServeSettings(threads=1))
        replica.store.replace({self._model.name: Policy(self._model)})
        self._closing = weakref.finalize(self, replica.close)
        return sessions.Session(replica, enrol)

    async def _exchange(self, request: pb.PlayRequest, screens: pb.EarlierScreens) -> pb.PlayResponse:
        return await self._session.decide(request)

    async def close(self) -> None:
        self._closing()


class LocalPolicy:
    """It answers as a `PolicyClient` of a server of the same file would. Threads may share one."""

    def __init__(self, model: Model) -> None:
        self._model = model

    def spec(self) -> PolicySpec:
        return self._model.spec

    def act(
        self,
        observations: ArrayLike | None = None,
        *,
        features: ArrayLike | None = None,
        legal: ArrayLike | None = None,
        greedy: bool = False,
        seeds: Sequence[int] | NDArray[np.integer] | None = None,
        logits: bool = False,
    ) -> Decisions:
        """As `PolicyClient.act`."""
        model, game, (pixels, given) = self._model, self._model.spec.game, as_rows(observations, features, legal)
        shape, seeds = game.observation_shape, [] if seeds is None else list(map(int, seeds))
        if pixels.size and not game.screen:
            raise InvalidArgument(f"observations: expected none, since this policy sees only {game.features} features")
        if (game.screen and pixels.shape[1:] != shape) or not len(pixels):
            raise InvalidArgument(
                f"observations: expected shape [N, {', '.join(map(str, shape))}], got {list(pixels.shape)}"
            )
        if len(seeds) not in (0, len(pixels)):
            raise InvalidArgument(f"seeds: expected none or {len(pixels)}, one for each observation, got {len(seeds)}")
        flat_features, flat_legal = (() if rows is None else rows.ravel() for rows in given)
        state = checked_state(flat_features, flat_legal, len(pixels), game)
        all_logits, values = model.run_many(pixels, state)
        if not (np.isfinite(all_logits).all() and np.isfinite(values).all()):
            raise PlayfieldError(f"policy {model.name} gave NaN for an observation")
        actions, log_probs = choose(all_logits, make_draws(len(pixels), greedy, seeds), game.branches, state.legal)
        source = model.spec.version, model.name, model.revision, "local"
        return Decisions(actions, log_probs.astype(np.float32), values, all_logits if logits else None, *source)

    def play(
        self,
        game: str = "",
        *,
        greedy: bool = False,
        pixel_format: str | None = None,
        bottom_up: bool = False,
        probabilities: bool = False,
        observation: bool = False,
    ) -> Session:
        """A session that takes raw screens, as `PolicyClient.play` gives."""
        options = pb.PlayRequest(
            game=game, greedy=greedy, return_probabilities=probabilities, return_observation=observation
        )
        return Session(_LocalSession(self._model, options, pixel_format, bottom_up))


def load(policy: str | os.PathLike[str]) -> LocalPolicy:
    """The policy of a run or a file, to call in this process."""
    return LocalPolicy(read_model(Path(policy).expanduser())[1])
