"""A little of a harness's latest play. Nobody else can make its screens, and int8 and videos need some."""

import io
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from playfield.data.images import Pixels
from playfield.data.rollout import Rollout
from playfield.data.state import State
from playfield.errors import PlayfieldError
from playfield.files import replace_file
from playfield_trainer.run.archives import unpack
from playfield_trainer.run.stored import SAMPLE

_MOST_STEPS, _MOST_BYTES = 1024, 32 << 20


class Sample(NamedTuple):
    """In the order of play, with a jump here and there."""

    observations: Pixels
    state: State


def _goes_on(last: Rollout, rollout: Rollout) -> bool:
    first = rollout.stacks()[0][0, -1]
    pairs = [(last.frames, rollout.frames), (last.features, rollout.features)]
    return all(ours is None or theirs is None or (ours[-1] == theirs[first]).all() for ours, theirs in pairs)


class Sampler:
    def __init__(self) -> None:
        self._rollouts: deque[Rollout] = deque()

    def offer(self, rollouts: Sequence[Rollout]) -> None:
        """Keeps those that go on from the last one kept, or else any one."""
        kept, went_on = self._rollouts, False
        for rollout in rollouts:
            if kept and _goes_on(kept[-1], rollout):
                kept.append(rollout)
                went_on = True
        if not went_on:
            kept.append(rollouts[0])
        most = min(_MOST_STEPS // len(kept[0].actions), _MOST_BYTES // max(kept[0].frames.nbytes, 1))
        while len(kept) > max(most, 1):
            kept.popleft()

    def save(self, run: Path) -> None:
        if not self._rollouts:
            return
        starts = np.cumsum([0, *(len(rollout.frames) for rollout in self._rollouts)])
        stacks = [rollout.stacks()[0] for rollout in self._rollouts]
        arrays = {
            part: np.concatenate([getattr(rollout, part) for rollout in self._rollouts])
            for part in ("frames", *State._fields)
            if getattr(self._rollouts[0], part) is not None
        }
        arrays["stacks"] = np.concatenate(
            [np.where(one < 0, -1, one + at) for one, at in zip(stacks, starts, strict=False)]
        )
        np.savez_compressed(file := io.BytesIO(), allow_pickle=False, **arrays)
        replace_file(run / SAMPLE, file.getvalue(), durable=False)


def read_sample(run: Path) -> Sample:
    try:
        arrays = unpack((run / SAMPLE).read_bytes())
        stacks, frames = arrays["stacks"], arrays["frames"]
        padded = np.concatenate([frames, np.zeros_like(frames[:1])])
        return Sample(padded[stacks], State(arrays.get("features"), arrays.get("legal")).rows(stacks[:, -1]))
    except Exception as error:
        cause = "is not there" if isinstance(error, FileNotFoundError | NotADirectoryError) else "is damaged"
        raise PlayfieldError(
            f"a harness plays this game, so its screens must come from its run directory, but {run / SAMPLE} {cause}"
        ) from None
