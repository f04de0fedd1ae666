"""An int8 policy that can be trusted: calibrate on the policy's own play, then compare the two on the same games."""

import contextlib
import logging
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from playfield.data.images import Pixels
from playfield.data.state import State, stack_states
from playfield.errors import PlayfieldError
from playfield.spec import GameSpec
from playfield_env_client.evaluation import Watch, play_games
from playfield_env_client.scores import format_score, mean_interval
from playfield_env_client.settings import EvalSettings
from playfield_lab.evaluation import serving, wait_for
from playfield_lab.trust import import_if_trusted
from playfield_policy_server.convert.quantize import agreement, quantize
from playfield_policy_server.inference.model import Model, load_model
from playfield_trainer.run.samples import read_sample

_SAMPLE = 2048
_LEAST_OVERLAP, _TOLERATED_LOSS = 0.5, 0.05
_LEAST_UNPLAYED_OVERLAP = 0.85


class _Reservoir:
    """A uniform sample of all the observations offered (Vitter's algorithm R)."""

    def __init__(self) -> None:
        self.kept: list[tuple[Pixels, State]] = []
        self._offered, self._rng = 0, np.random.default_rng(0)

    def offer(self, observations: Pixels, state: State) -> None:
        for row, observation in enumerate(observations):
            self._offered += 1
            if len(self.kept) < _SAMPLE:
                self.kept.append((observation.copy(), state.rows(row)))
            elif (slot := self._rng.integers(self._offered)) < _SAMPLE:
                self.kept[slot] = observation.copy(), state.rows(row)


def clearly_worse(before: list[float], after: list[float]) -> bool:
    """The games are paired by seed. A loss must be both beyond chance and big enough to matter."""
    changes = [new - old for old, new in zip(before, after, strict=True)]
    interval = mean_interval(changes)
    big = statistics.fmean(changes) < -_TOLERATED_LOSS * abs(statistics.fmean(before))
    return big and interval is not None and interval[1] < 0


def _scores(policy: bytes, game: GameSpec, games: int, watch: Watch | None = None) -> list[float]:
    async def play() -> list[float]:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "policy.onnx").write_bytes(policy)
            async with serving(Path(folder)) as client:
                return [one.score for one in await play_games(client, game, EvalSettings(games=games), watch)]

    return wait_for(play())


@contextlib.contextmanager
def _no_advice() -> Iterator[None]:
    """onnxruntime's quantiser logs advice on the root logger, which is the calling program's too."""
    root = logging.getLogger()
    level = root.level
    root.setLevel(logging.ERROR)
    try:
        yield
    finally:
        root.setLevel(level)


def checked_int8(data: bytes, model: Model, games: int, path: Path) -> tuple[bytes, str]:
    """The int8 file, and how it compares. A harness's game cannot be played, so its run at `path` gives the screens."""
    game, before = model.spec.game, None
    if game.has_harness:
        observations, state = read_sample(path if path.is_dir() else path.parent)
    else:
        import_if_trusted(game)
        sample = _Reservoir()
        before = _scores(data, game, games, sample.offer)
        observations, state = np.array([seen for seen, _ in sample.kept]), stack_states([one for _, one in sample.kept])
    even, odd = slice(0, None, 2), slice(1, None, 2)
    with _no_advice():
        small = quantize(data, observations[even], state.rows(even))
    agreed = agreement(model, load_model(small), observations[odd], state.rows(odd))
    findings = (
        f"same greedy action on {agreed.greedy:.1%} of held-out observations, {agreed.overlap:.1%} of probability "
        "in common; "
    )
    if before is None:
        findings += "no games were played, since only its harness can"
        is_worse = agreed.overlap < _LEAST_UNPLAYED_OVERLAP
    else:
        after = _scores(small, game, games)
        means = [format_score(statistics.fmean(scores), 2) for scores in (after, before)]
        findings += f"mean score {means[0]} against {means[1]} over {len(after)} games"
        is_worse = agreed.overlap < _LEAST_OVERLAP or clearly_worse(before, after)
    if is_worse:
        raise PlayfieldError(f"the int8 policy is clearly worse, so it was not written: {findings}")
    return small, findings
