"""The built-in encoders. Like a user's own, each is made from a shape and maps `[N, *shape]` to `[N, features]`."""

import math
from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor, nn

from playfield.spec import SMALLEST_PICTURE

Shape = tuple[int, ...]
"""Channels, height and width; or, for a game with no screen, the number of its features alone."""


class Sizes(NamedTuple):
    channels: tuple[int, ...]
    units: int


SMALL, NATURE = Sizes((16, 32, 32), 256), Sizes((32, 64, 64), 512)
_KERNELS_AND_STRIDES = ((8, 4), (4, 2), (3, 1))
_LARGEST_GRID_SIDE = 12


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


def convolutions(shape: Shape, sizes: Sizes, activation: nn.Module) -> list[nn.Module]:
    """Three convolutions and a linear layer (Mnih et al. 2015)."""
    channels, height, width = shape
    padding = _padding(height), _padding(width)
    height, width = height + 2 * padding[0], width + 2 * padding[1]
    layers: list[nn.Module] = []
    for outputs, (kernel, stride) in zip(sizes.channels, _KERNELS_AND_STRIDES, strict=True):
        layers += [orthogonal(nn.Conv2d(channels, outputs, kernel, stride, 0 if layers else padding)), activation]
        channels, height, width = outputs, (height - kernel) // stride + 1, (width - kernel) // stride + 1
    return [*layers, FlattenChannelsLast(), orthogonal(nn.Linear(channels * height * width, sizes.units))]


def _grid_convolutions(shape: Shape, sizes: Sizes, activation: nn.Module) -> list[nn.Module]:
    """The first reads every cell. Others follow until the grid is small enough for a linear layer."""
    channels, height, width = shape
    layers = [orthogonal(nn.Conv2d(channels, sizes.channels[0], 3, padding=1)), activation]
    channels = sizes.channels[0]
    while height * width > _LARGEST_GRID_SIDE**2:
        layers += [orthogonal(nn.Conv2d(channels, sizes.channels[1], 3, 2, padding=1)), activation]
        channels, height, width = sizes.channels[1], math.ceil(height / 2), math.ceil(width / 2)
    return [*layers, FlattenChannelsLast(), orthogonal(nn.Linear(channels * height * width, sizes.units // 2))]


def layers_for(shape: Shape, sizes: Sizes, activation: nn.Module) -> list[nn.Module]:
    """Those that suit a picture, a grid or a vector. The last is linear."""
    if len(shape) == 1:
        units = sizes.units // 2
        return [orthogonal(nn.Linear(shape[0], units)), activation, orthogonal(nn.Linear(units, units))]
    return (convolutions if min(shape[1:]) >= SMALLEST_PICTURE else _grid_convolutions)(shape, sizes, activation)


def width_of(layers: list[nn.Module]) -> int:
    assert isinstance(layers[-1], nn.Linear)
    return layers[-1].out_features


def small(shape: Shape) -> nn.Module:
    layers = layers_for(shape, SMALL, nn.ReLU(inplace=True))
    norm = nn.LayerNorm(width_of(layers))
    # A screen that never changes whitens to zeros, where a ReLU passes no gradient and nothing below could ever learn.
    nn.init.constant_(norm.bias, 1e-3)
    return nn.Sequential(*layers, norm, nn.ReLU())


def nature(shape: Shape) -> nn.Module:
    return nn.Sequential(*layers_for(shape, NATURE, nn.ReLU(inplace=True)), nn.ReLU())


class _Residual(nn.Sequential):
    def __init__(self, channels: int) -> None:
        first, second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))
        super().__init__(nn.ReLU(), first, nn.ReLU(inplace=True), second)

    def forward(self, x: Tensor) -> Tensor:
        change = x
        for layer in self:
            change = layer(change)
        return x + change


def impala(shape: Shape) -> nn.Module:
    """The large network of Espeholt et al. 2018, without its LSTM."""
    if len(shape) == 1:
        return nature(shape)
    channels, height, width = shape
    layers: list[nn.Module] = []
    for outputs in SMALL.channels:
        layers += [nn.Conv2d(channels, outputs, 3, padding=1), nn.MaxPool2d(3, 2, padding=1)]
        layers += [_Residual(outputs), _Residual(outputs)]
        channels, height, width = outputs, math.ceil(height / 2), math.ceil(width / 2)
    dense = orthogonal(nn.Linear(channels * height * width, SMALL.units))
    return nn.Sequential(*layers, nn.ReLU(), FlattenChannelsLast(), dense, nn.ReLU())


ENCODERS: dict[str, Callable[[Shape], nn.Module]] = {"small": small, "nature": nature, "impala": impala}
