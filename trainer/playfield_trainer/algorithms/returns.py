"""Return estimators. Arrays are `[T, B, ...]`: time first, then rollouts."""

import torch
from torch import Tensor


def advantages(
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    discounts: Tensor,
    truncated: Tensor,
    lambda_: float,
    ratios: Tensor | None = None,
) -> Tensor:
    """Generalised advantages (Schulman et al. 2016), with V-trace's correction (Espeholt et al. 2018) if off-policy.

        A[t] = min(1, ratio[t]) * (r[t] + discount[t] * (V'[t] + lambda * A[t + 1]) - V[t])

    `values + A` is the critic's target. With both of V-trace's thresholds at 1, as here, A is also its policy-gradient
    advantage. Lambda 1 gives n-step advantages, and zero values then give plain discounted returns.

    Args:
        rewards: r.
        values: V, of the observation that was acted on.
        next_values: V', of the observation that the action led to.
        discounts: gamma, or 0 where the step ends the return.
        truncated: where a game was cut off. The step bootstraps from V' and takes nothing from A[t + 1].
        lambda_: the trace decay.
        ratios: the probability of each action now, over its probability when it was played.
    """
    errors = rewards + discounts * next_values - values
    carries = discounts * lambda_ * ~truncated
    if ratios is not None:
        weights = ratios.clamp(max=1)
        errors, carries = weights * errors, weights * carries
    result = errors.clone()
    for t in reversed(range(len(result) - 1)):
        result[t] += carries[t] * result[t + 1]
    return result


def n_step_sums(rewards: Tensor, discounts: Tensor, truncated: Tensor, n: int) -> tuple[Tensor, Tensor, Tensor]:
    """The parts of an n-step target that need no network: target[t] = sums[t] + factors[t] * V'[last[t]].

    A sum stops early at a truncated game and at the end of the rollout. Returns sums, factors and last, all `[T, B]`.
    """
    steps = len(rewards)
    sums, factors = rewards.clone(), discounts.clone()
    last = torch.arange(steps, device=rewards.device)[:, None].expand_as(rewards)
    for _ in range(min(n, steps) - 1):
        goes_on = (last < steps - 1) & ~truncated.gather(0, last)
        last = last + goes_on
        sums += goes_on * factors * rewards.gather(0, last)
        factors *= torch.where(goes_on, discounts.gather(0, last), 1)
    return sums, factors, last


def running_sums(rewards: Tensor, start: Tensor, gamma: float) -> Tensor:
    """S[t] = gamma * S[t - 1] + r[t], forwards in time from `start`. RND scales its bonus by the deviation of S."""
    sums = []
    for reward in rewards:
        start = gamma * start + reward
        sums.append(start)
    return torch.stack(sums)
