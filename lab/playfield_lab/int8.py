"""An int8 policy that can be trusted: calibrate on the policy's own play, then compare the two on the same games."""

import logging
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from playfield.data.images import Pixels
from playfield.errors import PlayfieldError
from playfield_env_client.evaluation import play_games
from playfield_env_client.scores import format_score, mean_interval
from playfield_env_client.settings import EvalSettings
from playfield_lab.evaluation import serving, wait_for
from playfield_policy_server.convert.quantize import agreement, quantize
from playfield_policy_server.inference.model import Model, load_model

_SAMPLE = 2048
_LEAST_OVERLAP, _TOLERATED_LOSS = 0.5, 0.05


class _Reservoir:
    """A uniform sample of all the observations offered (Vitter's algorithm R)."""

    def __init__(self) -> None:
        self.kept: list[Pixels] = []
        self._offered, self._rng = 0, np.random.default_rng(0)

    def offer(self, observations: Pixels) -> None:
        for observation in observations:
            self._offered += 1
            if len(self.kept) < _SAMPLE:
                self.kept.append(observation.copy())
            elif (slot := self._rng.integers(self._offered)) < _SAMPLE:
                self.kept[slot] = observation.copy()


def clearly_worse(before: list[float], after: list[float]) -> bool:
    """The games are paired by seed. A loss must be both beyond chance and big enough to matter."""
    changes = [new - old for old, new in zip(before, after, strict=True)]
    interval = mean_interval(changes)
    big = statistics.fmean(changes) < -_TOLERATED_LOSS * abs(statistics.fmean(before))
    return big and interval is not None and interval[1] < 0


def checked_int8(data: bytes, model: Model, games: int) -> tuple[bytes, str]:
    """The int8 file, and how it compares."""
    settings = EvalSettings(games=games)

    async def scores(policy: bytes, watch: Callable[[Pixels], None] | None = None) -> list[float]:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "policy.onnx").write_bytes(policy)
            async with serving(Path(folder)) as client:
                return [game.score for game in await play_games(client, model.spec.game, settings, watch)]

    sample = _Reservoir()
    before = wait_for(scores(data, sample.offer))
    observations = np.array(sample.kept)
    # onnxruntime's quantiser logs advice on the root logger.
    logging.getLogger().setLevel(logging.ERROR)
    small = quantize(data, observations[::2])
    agreed = agreement(model, load_model(small), observations[1::2])
    after = wait_for(scores(small))
    findings = (
        f"same greedy action on {agreed.greedy:.1%} of held-out observations, {agreed.overlap:.1%} of probability "
        f"in common; mean score {format_score(statistics.fmean(after), 2)} against "
        f"{format_score(statistics.fmean(before), 2)} over {len(after)} games"
    )
    if agreed.overlap < _LEAST_OVERLAP or clearly_worse(before, after):
        raise PlayfieldError(f"the int8 policy is clearly worse, so it was not written: {findings}")
    return small, findings
