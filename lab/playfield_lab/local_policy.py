"""A policy that runs in the caller's own process, with no server and no torch."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from playfield.client.asynchronous import Decisions
from playfield.data.images import as_pixels
from playfield.errors import InvalidArgument, PlayfieldError
from playfield.spec import PolicySpec
from playfield_policy_server.inference.batcher import MAX_BATCH
from playfield_policy_server.inference.model import Model, load_model
from playfield_policy_server.inference.sampling import choose, make_draws
from playfield_trainer.run.stored import read_policy


def read_model(path: Path) -> tuple[bytes, Model]:
    """Of a policy file, or of a run's newest sound checkpoint."""
    data = read_policy(path)
    try:
        return data, load_model(data)
    except InvalidArgument as error:
        raise InvalidArgument(f"cannot use {path}: {error}") from None


class LocalPolicy:
    """It answers as a `PolicyClient` of a server of the same file would. Threads may share one."""

    def __init__(self, model: Model) -> None:
        self._model = model

    def spec(self) -> PolicySpec:
        return self._model.spec

    def act(
        self,
        observations: ArrayLike,
        *,
        greedy: bool = False,
        seeds: Sequence[int] | NDArray[np.integer] | None = None,
        logits: bool = False,
    ) -> Decisions:
        """`observations` is uint8 `[N, stack, height, width]`. A seed for each makes the draws repeatable."""
        model, pixels = self._model, as_pixels(observations, "observations")
        shape, seeds = model.spec.game.observation_shape, [] if seeds is None else list(map(int, seeds))
        if pixels.shape[1:] != shape or not len(pixels):
            raise InvalidArgument(
                f"observations: expected shape [N, {', '.join(map(str, shape))}], got {list(pixels.shape)}"
            )
        if len(seeds) not in (0, len(pixels)):
            raise InvalidArgument(f"seeds: expected none or {len(pixels)}, one for each observation, got {len(seeds)}")
        batches = [model.run(pixels[start : start + MAX_BATCH]) for start in range(0, len(pixels), MAX_BATCH)]
        all_logits, values = map(np.concatenate, zip(*batches, strict=True))
        if not (np.isfinite(all_logits).all() and np.isfinite(values).all()):
            raise PlayfieldError(f"policy {model.name} gave NaN for an observation")
        actions, log_probs = choose(all_logits, make_draws(len(pixels), greedy, seeds))
        source = model.spec.version, model.name, model.revision, "local"
        return Decisions(actions, log_probs.astype(np.float32), values, all_logits if logits else None, *source)


def load(policy: str | os.PathLike[str]) -> LocalPolicy:
    """The policy of a run or a file, to call in this process."""
    return LocalPolicy(read_model(Path(policy).expanduser())[1])
