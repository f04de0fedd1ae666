"""Losses, each a mean over a minibatch. Arrays are `[N]` unless said."""

import torch
from torch import Tensor
from torch.nn import functional


def policy_gradient_loss(log_probs: Tensor, advantages: Tensor) -> Tensor:
    """-A log pi(a | s) (Williams 1992)."""
    return -(advantages * log_probs).mean()


def clipped_surrogate_loss(ratios: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """-min(ratio A, clamp(ratio, 1 - clip, 1 + clip) A) (Schulman et al. 2017, equation 7). Clip 0 means no clamp."""
    clamped = ratios.clamp(1 - clip, 1 + clip) if clip else ratios
    return -torch.minimum(ratios * advantages, clamped * advantages).mean()


def value_loss(values: Tensor, targets: Tensor) -> Tensor:
    """Squared error, summed over value heads. Both are `[N, heads]`."""
    return (values - targets).square().sum(-1).mean()


def clipped_value_loss(values: Tensor, played: Tensor, targets: Tensor, clip: float) -> Tensor:
    """The larger of two squared errors: of the values, and of the values held within `clip` of the played ones."""
    held = played + (values - played).clamp(-clip, clip)
    return torch.maximum((values - targets).square(), (held - targets).square()).sum(-1).mean()


def approximate_kl(log_ratios: Tensor) -> Tensor:
    """ratio - 1 - log ratio: an estimate of the divergence from the policy that played, never negative."""
    return (log_ratios.exp() - 1 - log_ratios).detach().mean()


def standardized(advantages: Tensor, floor: float = 0.0) -> Tensor:
    return (advantages - advantages.mean()) / (advantages.std(correction=0).clamp(min=floor) + 1e-8)


def q_learning_loss(chosen: Tensor, sums: Tensor, factors: Tensor, next_values: Tensor) -> Tensor:
    """Huber loss of Q(s, a) against sums + factors * next_values (Mnih et al. 2015). `chosen` is `[N, branches]`."""
    targets = (sums + factors * next_values).detach()
    return functional.huber_loss(chosen, targets[:, None].expand_as(chosen))


def histogram_loss(logits: Tensor, targets: Tensor, edges: Tensor) -> Tensor:
    """Cross-entropy against a Gaussian around each target, of 0.75 bins' width (HL-Gauss: Farebrother et al. 2024).

    `logits` is `[..., bins]`, `targets` is `[...]`, and `edges` are the bins' evenly spaced edges.
    """
    width = 0.75 * (edges[1] - edges[0])
    mass = torch.erf((edges - targets[..., None]) / (width * 2**0.5)).diff()
    return -(mass / mass.sum(-1, keepdim=True) * logits.log_softmax(-1)).sum(-1).mean()
