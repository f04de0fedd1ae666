"""A value as the mean of a histogram, which cross-entropy trains. Its gradients have one size at any scale."""

import torch
from torch import Tensor, nn

from playfield_trainer.algorithms import losses

BINS, LARGEST_VALUE = 71, 30.0
# A new network's histogram falls away from 0 this steeply. A flat one would let its far ends swamp the first targets.
_PRIOR_SLOPE = 3.0
# In logits below the likeliest bin: 400 times less likely.
_TAIL_DEPTH, _IMPOSSIBLE = 6.0, -1e4


def squashed(values: Tensor) -> Tensor:
    """Bins are even on this scale, so small values get narrow ones (Pohlen et al. 2018)."""
    return values.sign() * ((values.abs() + 1).sqrt() - 1)


class Histogram(nn.Module):
    """Its methods take a network's `[..., BINS]` outputs."""

    edges: Tensor
    places: Tensor
    """Of the bins' middles, on the squashed scale."""
    worths: Tensor
    prior: Tensor

    def __init__(self) -> None:
        super().__init__()
        edges = torch.linspace(-1, 1, BINS + 1) * squashed(torch.tensor(LARGEST_VALUE))
        places = (edges[1:] + edges[:-1]) / 2
        self.register_buffer("edges", edges)
        self.register_buffer("places", places)
        self.register_buffer("worths", places.sign() * ((places.abs() + 1).square() - 1))
        self.register_buffer("prior", -_PRIOR_SLOPE * places.abs())

    def mean(self, outputs: Tensor) -> Tensor:
        return (outputs + self.prior).softmax(-1) @ self.worths

    def without_tails(self, outputs: Tensor) -> Tensor:
        logits = outputs + self.prior
        return torch.where(logits < logits.amax(-1, keepdim=True) - _TAIL_DEPTH, _IMPOSSIBLE, outputs)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        within = targets.clamp(self.worths[0], self.worths[-1])
        return losses.histogram_loss(outputs + self.prior, squashed(within), self.edges)
