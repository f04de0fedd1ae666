"""A network of one's own: patches, then residual blocks with GELU and LayerNorm.

playfield train breakout --network examples.own_network:PatchNet
"""

from torch import nn


class Block(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(channels, channels, 3, padding=1), nn.GELU(), nn.Conv2d(channels, channels, 1)
        )

    def forward(self, x):
        return x + self.layers(x)


class PatchNet(nn.Module):
    """From float `[N, channels, height, width]` to `[N, 256]`. Playfield adds the heads."""

    def __init__(self, shape, channels=24):
        super().__init__()
        planes, height, width = shape
        self.layers = nn.Sequential(
            nn.Conv2d(planes, channels, 4, stride=4),
            Block(channels),
            nn.AvgPool2d(2),
            Block(channels),
            nn.Flatten(),
            nn.Linear(channels * (height // 8) * (width // 8), 256),
            nn.LayerNorm(256),
            nn.GELU(),
        )

    def forward(self, x):
        return self.layers(x)
