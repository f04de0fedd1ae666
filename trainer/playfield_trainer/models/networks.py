"""The convolutional networks."""

import math

import torch
from torch import Tensor, nn

from playfield.spec import GameSpec
from playfield_trainer.config.settings import LearnSettings
from playfield_trainer.learning import team
from playfield_trainer.models.inputs import Inputs

_CHANNELS = {"small": (16, 32, 32), "nature": (32, 64, 64)}
_KERNELS_AND_STRIDES = ((8, 4), (4, 2), (3, 1))
UNITS = {"small": 256, "nature": 512}

_CHUNK = 256


class FlattenChannelsLast(nn.Module):
    """Flattens in memory order, which takes no copy."""

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1).flatten(1)


def orthogonal(layer: nn.Conv2d | nn.Linear, gain: float = math.sqrt(2)) -> nn.Module:
    nn.init.orthogonal_(layer.weight, gain)
    assert layer.bias is not None
    nn.init.zeros_(layer.bias)
    return layer


def _padding(pixels: int) -> int:
    """For each side. The strides fit 36 pixels and every 8 more, and would never read the last of any other number."""
    return math.ceil((36 - pixels) % 8 / 2)


def encoder(size: str, game: GameSpec, stack: int, activation: nn.Module) -> list[nn.Module]:
    """Three convolutions and a linear layer of `UNITS[size]` outputs."""
    channels, height, width = stack * (3 if game.color else 1), game.frame_height, game.frame_width
    padding = _padding(height), _padding(width)
    height, width = height + 2 * padding[0], width + 2 * padding[1]
    layers: list[nn.Module] = []
    for outputs, (kernel, stride) in zip(_CHANNELS[size], _KERNELS_AND_STRIDES, strict=True):
        layers += [orthogonal(nn.Conv2d(channels, outputs, kernel, stride, 0 if layers else padding)), activation]
        channels, height, width = outputs, (height - kernel) // stride + 1, (width - kernel) // stride + 1
    return [*layers, FlattenChannelsLast(), orthogonal(nn.Linear(channels * height * width, UNITS[size]))]


def run_layers(layers: nn.Module, x: Tensor) -> Tensor:
    """Computes in the input's precision and returns float32. Chunks keep the activations in the CPU's cache."""

    def compute(rows: Tensor) -> Tensor:
        with torch.autocast(rows.device.type, torch.bfloat16, enabled=rows.dtype == torch.bfloat16):
            return torch.cat([layers(chunk) for chunk in ((rows,) if rows.is_cuda else rows.split(_CHUNK))]).float()

    return team.split_rows(compute, x)


class Network(nn.Module):
    """A shared torso under a head with an output for each action, and a head with one for each kind of value."""

    def __init__(self, game: GameSpec, settings: LearnSettings, dtype: torch.dtype, values: int = 1) -> None:
        super().__init__()
        units, small = UNITS[settings.network], settings.network == "small"
        self.inputs = Inputs(game.frame_shape, settings.whiten, dtype)
        self.torso = nn.Sequential(
            *encoder(settings.network, game, game.stack, nn.ReLU(inplace=True)),
            *([nn.LayerNorm(units)] if small else []),
            nn.ReLU(),
        )
        self.action_head = nn.Linear(units, len(game.actions))
        self.value_head = nn.Linear(units, values)
        orthogonal(self.action_head, 0.01)
        orthogonal(self.value_head, 0.01 if small else 1.0)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """`x` comes from `self.inputs`. Returns `[N, actions]` and `[N, values]`."""
        features = run_layers(self.torso, x)
        return self.action_head(features), self.value_head(features)
