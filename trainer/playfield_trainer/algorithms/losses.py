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


def log_probs_and_entropy(logits: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
    """log pi(a | s) for each row, and the mean of -sum over a of pi(a) log pi(a). `logits` is `[N, actions]`."""
    log_policy = logits.log_softmax(1)
    return log_policy.gather(1, actions[:, None])[:, 0], -(log_policy.exp() * log_policy).sum(1).mean()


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


def standardized(advantages: Tensor) -> Tensor:
    return (advantages - advantages.mean()) / (advantages.std(correction=0) + 1e-8)


def q_learning_loss(chosen: Tensor, sums: Tensor, factors: Tensor, next_q: Tensor, next_selector: Tensor) -> Tensor:
    """Huber loss of Q(s, a) against sums + factors * next_q[argmax next_selector] (Mnih et al. 2015).

    `next_q` is the target network's `[N, actions]`. `next_selector` is the same, or for double Q-learning
    (van Hasselt et al. 2016) the online network's.
    """
    next_values = next_q.gather(1, next_selector.argmax(1, keepdim=True))[:, 0]
    return functional.huber_loss(chosen, (sums + factors * next_values).detach())
