"""From uint8 frames to a network's input: scaled, stacked and channels-last."""

import cv2
import numpy as np
import torch
from torch import Tensor, nn

# The learner shares its cores with emulators, and these copies are too small to gain from OpenCV's pool.
cv2.setNumThreads(0)

WHITENED_LIMIT = 5.0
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

    def __init__(self, frame_shape: tuple[int, ...], whiten: bool, dtype: torch.dtype) -> None:
        super().__init__()
        self.moments = RunningMoments(frame_shape)
        self.whiten, self.dtype = whiten, dtype

    def observe(self, frames: Tensor) -> None:
        if self.whiten:
            self.moments.observe(frames)

    # Both are rounded so that bfloat16 holds them exactly: the learner and the export then agree.
    def offset(self) -> Tensor:
        return self.moments.mean.round()

    def scale(self) -> Tensor:
        return (1 / (self.moments.variance.sqrt() + _DEVIATION_FLOOR)).bfloat16().float()

    def forward(self, frames: Tensor, stacks: Tensor) -> Tensor:
        """`stacks` is `[N, stack]` positions in `frames`. Each frame is scaled once, however many stacks hold it."""
        scaled = frames.to(self.dtype)
        if self.whiten:
            scaled.sub_(self.offset().to(self.dtype)).mul_(self.scale().to(self.dtype))
            scaled.clamp_(-WHITENED_LIMIT, WHITENED_LIMIT)
        else:
            scaled.div_(255)
        interleave = interleave_on_cpu if scaled.device.type == "cpu" else interleave_anywhere
        return interleave(scaled.reshape(*scaled.shape[:3], -1), stacks).permute(0, 3, 1, 2)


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
