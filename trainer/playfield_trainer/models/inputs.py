"""From frames to a network's input: scaled, stacked and channels-last."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from playfield.spec import GameSpec

# The learner shares its cores with emulators, and these copies are too small to gain from OpenCV's pool.
cv2.setNumThreads(0)

_WHITENED_LIMIT = 5.0
_MOST_MERGED_CHANNELS = 128
_PICTURE_FLOOR, _GRID_FLOOR = 4.0, 0.5
"""Added to a pixel's deviation. In a grid, values that differ by 1 are different things."""


@dataclass(frozen=True)
class Frames:
    """A row for each frame: what was on the screen, and what else was known then."""

    pixels: Tensor
    features: Tensor | None = None
    legal: Tensor | None = None

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, rows: Any) -> "Frames":
        return Frames(self.pixels[rows], _rows(self.features, rows), _rows(self.legal, rows))


@dataclass(frozen=True)
class Observed:
    """A row for each observation, as a network takes it. Each part is None if the game has none."""

    image: Tensor | None
    """`[N, channels, height, width]`."""
    vector: Tensor | None = None
    legal: Tensor | None = None
    begun: bool = False
    """The image has been through the network's first layer already."""

    def __getitem__(self, rows: Tensor) -> "Observed":
        image = None if self.image is None else select_rows(self.image, rows)
        return Observed(image, _rows(self.vector, rows), _rows(self.legal, rows), self.begun)


def _rows(tensor: Tensor | None, rows: Any) -> Tensor | None:
    return None if tensor is None else tensor[rows]


class RunningMoments(nn.Module):
    """The mean and variance of all the rows seen, merged as by Chan et al. 1979."""

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, shape: tuple[int, ...] = ()) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("variance", torch.zeros(shape))

    def stored(self) -> dict[str, Tensor]:
        return {"count": self.count, "mean": self.mean, "variance": self.variance}

    def observe(self, rows: Tensor) -> None:
        rows = rows.to(self.mean)
        self.count += len(rows)
        share = len(rows) / float(self.count)
        mean = rows.mean(0)
        shift = mean - self.mean
        self.variance.lerp_((rows - mean).square_().mean(0), share).add_(shift.square(), alpha=share * (1 - share))
        self.mean.add_(shift, alpha=share)


class Whitening(nn.Module):
    """Of a game's features, which may be of any size."""

    offset: Tensor
    gain: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.moments = RunningMoments((size,))
        self.register_buffer("offset", torch.zeros(size))
        self.register_buffer("gain", torch.zeros(size))

    def stored(self) -> dict[str, nn.Module | Tensor]:
        return {"moments": self.moments, "offset": self.offset, "gain": self.gain}

    def observe(self, rows: Tensor) -> None:
        self.moments.observe(rows)
        self.offset.copy_(self.moments.mean)
        # The rounding of a constant feature is not blown up into noise.
        self.gain.copy_(1 / (self.moments.variance.sqrt() + 1e-5 * self.offset.abs() + 1e-12))

    def adopt(self, offset: Tensor, gain: Tensor, count: int) -> None:
        """Takes on the whitening of a policy file, as though it had come from `count` rows."""
        self.moments.mean.copy_(self.offset.copy_(offset))
        self.moments.variance.copy_(self.gain.copy_(gain).reciprocal().square().nan_to_num(posinf=0))
        self.moments.count.fill_(count)

    def forward(self, rows: Tensor) -> Tensor:
        return ((rows - self.offset) * self.gain).clamp(-_WHITENED_LIMIT, _WHITENED_LIMIT)


class Inputs(nn.Module):
    """Whitens each pixel, or only divides by 255. Features are always whitened."""

    offset: Tensor
    gain: Tensor

    def __init__(self, game: GameSpec, whiten: bool, dtype: torch.dtype) -> None:
        super().__init__()
        frame_shape = game.frame_shape
        self.moments = RunningMoments(frame_shape)
        self.vector = Whitening(game.features) if game.features else None
        self.screen, self.whiten, self.dtype = game.screen, whiten and game.screen, dtype
        self._is_grid, self._floor = game.is_grid, _GRID_FLOOR if game.is_grid else _PICTURE_FLOOR
        self.register_buffer("offset", torch.zeros(frame_shape))
        self.register_buffer("gain", torch.zeros(frame_shape))
        self.restored()

    def stored(self) -> dict[str, nn.Module | None]:
        return {"moments": self.moments, "vector": self.vector}

    def restored(self) -> None:
        # Both are rounded so that bfloat16 holds them exactly: the learner and the export then agree.
        self.offset.copy_(self.moments.mean.round())
        self.gain.copy_((1 / (self.moments.variance.sqrt() + self._floor)).bfloat16())

    def observe(self, frames: Frames) -> None:
        if self.whiten:
            self.moments.observe(frames.pixels)
            self.restored()
        if self.vector is not None and frames.features is not None:
            self.vector.observe(frames.features)

    def adopt(self, offset: Tensor, gain: Tensor, count: int) -> None:
        """Takes on the whitening of a policy file, as though it had come from `count` frames."""
        self.moments.mean.copy_(offset)
        self.moments.variance.copy_((1 / gain - self._floor).square())
        self.moments.count.fill_(count)
        self.restored()

    def scaled(self, frames: Tensor, dtype: torch.dtype) -> Tensor:
        """Frames may have any axes before their own."""
        x = frames.to(dtype)
        if not self.whiten:
            return x.div_(255)
        return x.sub_(self.offset.to(dtype)).mul_(self.gain.to(dtype)).clamp_(-_WHITENED_LIMIT, _WHITENED_LIMIT)

    def of_raw(self, *inputs: Tensor) -> Observed:
        """From a policy file's inputs, in their order."""
        image = self._of_observations(inputs[0]) if self.screen else None
        return Observed(image, None if self.vector is None else self.vector(inputs[-1]))

    def _of_observations(self, observations: Tensor) -> Tensor:
        x = self.scaled(observations, torch.float32)
        if x.ndim == 4:
            return x
        stack, height, width, channels = map(int, x.shape[1:])
        return x.permute(0, 1, 4, 2, 3).reshape(-1, stack * channels, height, width)

    def forward(self, frames: Frames, stacks: Tensor, dtype: torch.dtype | None = None) -> Observed:
        """`stacks` is `[..., stack]` positions in `frames`. Returns a row for each."""
        stacks = stacks.flatten(0, -2)
        image = self._image(frames.pixels, stacks, dtype or self.dtype) if self.screen else None
        return Observed(image, *self.beside_image(frames, stacks[:, -1]))

    def beside_image(self, frames: Frames, newest: Tensor) -> tuple[Tensor | None, Tensor | None]:
        """The vectors and the legal actions of these frames."""
        return None if self.vector is None else self.vector(_rows(frames.features, newest)), _rows(frames.legal, newest)

    def _image(self, frames: Tensor, stacks: Tensor, dtype: torch.dtype) -> Tensor:
        """Each frame that is needed is scaled once, however many stacks hold it."""
        if stacks.numel() < len(frames):
            needed, stacks = stacks.unique(return_inverse=True)
            frames = frames.index_select(0, needed)
        scaled = self.scaled(frames, dtype)
        scaled = scaled.reshape(*scaled.shape[:3], -1)
        merges = scaled.is_cpu and not self._is_grid and stacks.shape[1] * scaled.shape[3] <= _MOST_MERGED_CHANNELS
        return (interleave_on_cpu if merges else interleave_anywhere)(scaled, stacks).permute(0, 3, 1, 2)


def interleave_anywhere(frames: Tensor, stacks: Tensor) -> Tensor:
    """`[frames, height, width, colours]` to `[N, height, width, stack * colours]`."""
    return frames[stacks].permute(0, 2, 3, 1, 4).flatten(3).contiguous()


def interleave_on_cpu(frames: Tensor, stacks: Tensor) -> Tensor:
    """The same, about ten times as fast as torch's strided copy. NumPy has no bfloat16, so the bits go as integers."""
    bits = frames.view(torch.int16 if frames.itemsize == 2 else torch.int32).numpy()
    _, height, width, colours = bits.shape
    result = np.empty((len(stacks), height, width, stacks.shape[1] * colours), bits.dtype)
    for row, positions in zip(result, stacks.tolist(), strict=True):
        cv2.merge([bits[position] for position in positions], row)
    return torch.from_numpy(result).view(frames.dtype)


def select_rows(inputs: Tensor, rows: Tensor) -> Tensor:
    """`inputs[rows]` that stays channels-last, as one block copy a row."""
    if inputs.ndim < 4:
        return inputs[rows]
    return inputs.permute(0, 2, 3, 1).index_select(0, rows).permute(0, 3, 1, 2)
