"""From uint8 frames to a network's input: scaled, stacked and channels-last."""

import cv2
import numpy as np
import torch
from torch import Tensor, nn

# The learner shares its cores with emulators, and these copies are too small to gain from OpenCV's pool.
cv2.setNumThreads(0)

_WHITENED_LIMIT = 5.0
_MOST_MERGED_CHANNELS = 128
_DEVIATION_FLOOR = 4.0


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


class Inputs(nn.Module):
    """Whitens each pixel, or only divides by 255."""

    offset: Tensor
    gain: Tensor

    def __init__(self, frame_shape: tuple[int, ...], whiten: bool, dtype: torch.dtype) -> None:
        super().__init__()
        self.moments = RunningMoments(frame_shape)
        self.whiten, self.dtype = whiten, dtype
        self.register_buffer("offset", torch.zeros(frame_shape))
        self.register_buffer("gain", torch.zeros(frame_shape))
        self.restored()

    def stored(self) -> dict[str, nn.Module]:
        return {"moments": self.moments}

    def restored(self) -> None:
        # Both are rounded so that bfloat16 holds them exactly: the learner and the export then agree.
        self.offset.copy_(self.moments.mean.round())
        self.gain.copy_((1 / (self.moments.variance.sqrt() + _DEVIATION_FLOOR)).bfloat16())

    def observe(self, frames: Tensor) -> None:
        if self.whiten:
            self.moments.observe(frames)
            self.restored()

    def adopt(self, offset: Tensor, gain: Tensor, count: int) -> None:
        """Takes on the whitening of a policy file, as though it had come from `count` frames."""
        self.moments.mean.copy_(offset)
        self.moments.variance.copy_((1 / gain - _DEVIATION_FLOOR).square())
        self.moments.count.fill_(count)
        self.restored()

    def scaled(self, frames: Tensor, dtype: torch.dtype) -> Tensor:
        """Frames may have any axes before their own."""
        x = frames.to(dtype)
        if not self.whiten:
            return x.div_(255)
        return x.sub_(self.offset.to(dtype)).mul_(self.gain.to(dtype)).clamp_(-_WHITENED_LIMIT, _WHITENED_LIMIT)

    def of_observations(self, observations: Tensor) -> Tensor:
        """As a policy file takes them, to float32 `[N, channels, height, width]`."""
        x = self.scaled(observations, torch.float32)
        if x.ndim == 4:
            return x
        stack, height, width, channels = map(int, x.shape[1:])
        return x.permute(0, 1, 4, 2, 3).reshape(-1, stack * channels, height, width)

    def forward(self, frames: Tensor, stacks: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        """`stacks` is `[..., stack]` positions in `frames`. Returns `[N, channels, height, width]`, a row for each.

        Each frame that is needed is scaled once, however many stacks hold it.
        """
        stacks = stacks.flatten(0, -2)
        if stacks.numel() < len(frames):
            needed, stacks = stacks.unique(return_inverse=True)
            frames = frames[needed]
        scaled = self.scaled(frames, dtype or self.dtype)
        scaled = scaled.reshape(*scaled.shape[:3], -1)
        merges = scaled.device.type == "cpu" and stacks.shape[1] * scaled.shape[3] <= _MOST_MERGED_CHANNELS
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
    return inputs.permute(0, 2, 3, 1).index_select(0, rows).permute(0, 3, 1, 2)
