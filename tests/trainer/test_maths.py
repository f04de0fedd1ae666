import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor
from torch.testing import assert_close

from playfield_trainer.algorithms import losses, returns
from playfield_trainer.algorithms.rewards import RewardScale
from playfield_trainer.algorithms.rnd import BonusScale
from playfield_trainer.config.resolve import new_config
from playfield_trainer.learning.optimizer import Optimizer
from playfield_trainer.models.branches import Branches, masked
from playfield_trainer.models.inputs import RunningMoments, interleave_anywhere, interleave_on_cpu

seeds = st.integers(0, 2**31)
SHAPES = {"matrix": (2, 2), "bias": (2,), "slow": (1, 2), "sometimes": (2, 1)}
NEVER = tensor([False] * 3)


def test_gae_by_hand():
    # Errors are 1 + 0.5 - 2 = -0.5, 0 + 2 - 1 = 1 and 2 + 3 - 4 = 1, carried back by 0.5 * 0.5.
    result = returns.advantages(
        tensor([1.0, 0, 2]), tensor([2.0, 1, 4]), tensor([1.0, 4, 6]), tensor([0.5] * 3), NEVER, 0.5
    )
    assert_close(result, tensor([-0.1875, 1.25, 1]))


def test_an_end_takes_no_value_and_a_truncation_takes_only_the_final_one():
    rewards, values, next_values = tensor([1.0, 1, 100]), torch.zeros(3), tensor([0.0, 8, 0])
    ended = returns.advantages(rewards, values, next_values, tensor([0.5, 0, 0.5]), NEVER, 1)
    truncated = returns.advantages(rewards, values, next_values, tensor([0.5] * 3), tensor([False, True, False]), 1)
    assert_close(ended, tensor([1.5, 1, 100]))
    assert_close(truncated, tensor([3.5, 5, 100]))


def test_v_trace_by_hand():
    result = returns.advantages(
        torch.ones(3), torch.zeros(3), torch.zeros(3), torch.ones(3), NEVER, 1, tensor([0.5, 3, 0.25])
    )
    assert_close(result, tensor([0.5 * (1 + 1.25), 1.25, 0.25]))


@given(seeds)
def test_v_trace_on_policy_equals_n_step_returns(seed):
    torch.manual_seed(seed)
    rewards, values, finals = torch.randn(7, 3), torch.randn(8, 3), torch.randn(7, 3)
    discounts, truncated = 0.9 * (torch.rand(7, 3) > 0.2), torch.rand(7, 3) > 0.8
    next_values = torch.where(truncated, finals, values[1:])
    v_trace = values[:-1] + returns.advantages(
        rewards, values[:-1], next_values, discounts, truncated, 1, torch.ones(7, 3)
    )
    sums, factors, last = returns.n_step_sums(rewards, discounts, truncated, 7)
    assert_close(v_trace, sums + factors * next_values.gather(0, last))


def test_n_step_sums_by_hand():
    sums, factors, last = returns.n_step_sums(tensor([[1.0], [2], [4]]), torch.full((3, 1), 0.5), NEVER[:, None], 2)
    assert (sums[:, 0].tolist(), factors[:, 0].tolist(), last[:, 0].tolist()) == (
        [2, 4, 4],
        [0.25, 0.25, 0.5],
        [1, 2, 2],
    )


def test_losses_by_hand():
    ratios, advantages = tensor([1.5, 0.5, 1.5, 0.5]), tensor([1.0, 1, -2, -2])
    assert_close(losses.clipped_surrogate_loss(ratios, advantages, 0.2), -tensor(1.2 + 0.5 - 3 - 1.6) / 4)
    assert_close(losses.clipped_surrogate_loss(ratios, advantages, 0), -tensor(1.5 + 0.5 - 3 - 1) / 4)
    assert_close(losses.policy_gradient_loss(tensor([-1.0, -2]), tensor([3.0, 1])), tensor(2.5))
    assert_close(
        losses.clipped_value_loss(tensor([[3.0], [1]]), tensor([[0.0], [0]]), tensor([[4.0], [-1]]), 0.5),
        tensor((3.5**2 + 4) / 2),
    )
    assert_close(losses.value_loss(tensor([[1.0, 2], [0, 0]]), tensor([[0.0, 0], [3, 0]])), tensor(7.0))


def test_q_learning_by_hand():
    chosen, sums, factors = tensor([[1.0]]), tensor([1.0]), tensor([0.5])
    assert_close(losses.q_learning_loss(chosen, sums, factors, tensor([6.0])), tensor(2.5))
    assert_close(losses.q_learning_loss(chosen, sums, factors, tensor([1.0])), tensor(0.125))


def test_branches_by_hand():
    """Action 5 is index 1 of the first branch and 2 of the second, whose first action is illegal."""
    logits = masked(tensor([[1.0, 3, 9, 1, 1]]).log(), tensor([[True, True, False, True, True]]))
    log_probs, entropy = Branches((2, 3)).log_probs_and_entropy(logits, tensor([5]))
    assert_close(log_probs.exp(), tensor([0.75 * 0.5]))
    assert_close(entropy, tensor(math.log(2) - 0.25 * math.log(0.25) - 0.75 * math.log(0.75)))


def test_the_bonus_sum_runs_over_time():
    assert returns.running_sums(tensor([[1.0, 0], [1, 8]]), tensor(2.0), 0.5).tolist() == [[2, 1], [2, 8.5]]


@given(seeds)
def test_the_bonus_scale_does_not_change_when_envs_are_permuted(seed):
    torch.manual_seed(seed)
    plain, permuted = BonusScale(0.9), BonusScale(0.9)
    for _ in range(3):
        errors, order = torch.rand(6, 5) * torch.arange(1, 6), torch.randperm(5)
        assert_close(permuted(errors[:, order]), plain(errors)[:, order])


@given(seeds, st.lists(st.integers(1, 9), min_size=1, max_size=5))
def test_running_moments_equal_those_of_all_rows(seed, sizes):
    rows, moments = np.random.default_rng(seed).normal(50, 9, (sum(sizes), 2)).astype(np.float32), RunningMoments((2,))
    for part in tensor(rows).split(sizes):
        moments.observe(part)
    np.testing.assert_allclose([moments.mean, moments.variance], [rows.mean(0), rows.var(0)], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("colours", "stack"), [(1, 1), (1, 4), (3, 1), (3, 5)])
def test_both_ways_of_stacking_agree(dtype, colours, stack):
    frames, stacks = torch.randn(9, 5, 7, colours).to(dtype), torch.randint(9, (6, stack))
    assert torch.equal(interleave_on_cpu(frames, stacks), interleave_anywhere(frames, stacks))


@pytest.mark.parametrize("kind", ["adam", "adamw"])
def test_adam_equals_torchs_with_groups_and_a_weight_that_gets_no_gradient(kind):
    def weights():
        return {name: torch.nn.Parameter(torch.full(shape, 0.7)) for name, shape in SHAPES.items()}

    ours, theirs = weights(), weights()
    decay = {"weight_decay": 0.3} if kind == "adamw" else {}
    config = new_config({"optimizer": kind, "max_grad_norm": 0, **decay})
    optimizer = Optimizer(ours, config, [{"params": [ours["slow"]], "rate_scale": 0.1}])
    groups = [
        {"params": [theirs["matrix"], theirs["sometimes"]], **decay},
        {"params": [theirs["bias"]]},
        {"params": [theirs["slow"]], "lr": 0.01, **decay},
    ]
    reference = torch.optim.AdamW(groups, 0.1, (0.9, 0.99), 1e-5, weight_decay=0)
    for step in range(5):
        used = [name for name in SHAPES if name != "sometimes" or step % 2]
        optimizer.descend(sum(ours[name].pow(4).sum() for name in used), 0.1)
        reference.zero_grad()
        sum(theirs[name].pow(4).sum() for name in used).backward()
        reference.step()
    assert_close(ours, theirs)


@pytest.mark.parametrize(("kind", "variance"), [("rmsprop", 0.5 + 0.5 * 9), ("centered-rmsprop", 4.5 - 1.5**2)])
def test_rmsprop_has_epsilon_inside_the_root(kind, variance):
    weight, unused = torch.nn.Parameter(torch.zeros(1)), torch.nn.Parameter(torch.zeros(1))
    config = new_config({"optimizer": kind, "square_decay": 0.5, "optimizer_epsilon": 1, "max_grad_norm": 3})
    assert Optimizer({"unused": unused, "weight": weight}, config).descend(5 * weight.sum(), 0.1) == 5
    assert_close(weight.detach(), tensor([-0.1 * 3 / math.sqrt(variance + 1)]))


@given(seeds, st.floats(-30, 29))
def test_the_reward_scale_follows_the_unit_of_reward(seed, exponent):
    torch.manual_seed(seed)
    plain, other, unit = RewardScale(), RewardScale(), 10**exponent
    for _ in range(3):
        rewards, discounts = torch.randn(6, 5), 0.9 * (torch.rand(6, 5) > 0.2)
        plain.observe(rewards, discounts)
        other.observe(rewards * unit, discounts)
        assert plain.value >= rewards.abs().max()
    assert other.value / unit == pytest.approx(plain.value, rel=1e-4)


def test_the_reward_scale_by_hand():
    scale = RewardScale()
    scale.observe(torch.zeros(3, 1), torch.ones(3, 1))
    assert scale.value == 1
    # The sums are 2, 4, 6, and 2 again after an end.
    scale.observe(torch.full((4, 1), 2.0), tensor([[1.0], [1], [0], [1]]))
    assert scale.value == pytest.approx(math.sqrt((4 + 16 + 36 + 4) / 7))
