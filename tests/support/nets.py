"""Networks and objectives as users write them, sound and not."""

import torch
from torch import nn


class Zoo(nn.Module):
    """Layers that an exporter could get wrong, and a `view` that refuses channels-last."""

    def __init__(self, shape):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(shape[0], 8, 6, 6), nn.BatchNorm2d(8), nn.GELU(), nn.AdaptiveAvgPool2d(2))
        self.norm, self.mix = nn.LayerNorm([8, 2, 2]), nn.Conv2d(8, 8, 1, groups=2)
        self.memory, self.drop = nn.GRUCell(32, 32), nn.Dropout(0.1)
        self.unused = nn.Linear(3, 3)

    def forward(self, x):
        x = self.norm(self.first(x))
        x = (x + self.mix(x)).view(x.size(0), -1)
        return self.drop(self.memory(x, x))


class Flat(nn.Sequential):
    def __init__(self, shape):
        super().__init__(nn.AvgPool2d(6), nn.Flatten())


class Branching(Flat):
    def forward(self, x):
        return super().forward(x) * (2 if x.abs().sum() > 1000 else 1)


class Mixing(Flat):
    def forward(self, x):
        return super().forward(x - x.mean(0))


class Cancelling(Flat):
    def forward(self, x):
        return super().forward((x + 1000) - 1000)


class Unflattened(nn.Conv2d):
    def __init__(self, shape):
        super().__init__(shape[0], 4, 3)


class Failing(Flat):
    def forward(self, x):
        return super().forward(x) @ torch.ones(5, 5)
