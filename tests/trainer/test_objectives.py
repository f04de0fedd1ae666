"""One update of each objective, against plain loops over the rollouts. Only the network's outputs are shared."""

import dataclasses
import math
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.stats
import torch

from playfield_trainer.algorithms.batch import side_by_side
from playfield_trainer.algorithms.rnd import AboveUsual
from playfield_trainer.config.resolve import new_config
from playfield_trainer.learning.agent import Agent
from playfield_trainer.models.inputs import Observed
from playfield_trainer.models.two_passes import TwoPasses
from tests.support.policies import game, noise_rollouts
from tests.support.toys import SMALL

SPEC, STEPS, GAMMA, TRUNCATED_AT = game(**SMALL), 6, 0.9, 3


def eventful_rollout(seed):
    """Played by another policy. A life is lost at step 1, the game is cut off at 3, and the next ends at 4."""
    (plain,), rng = noise_rollouts(SPEC, 1, STEPS, seed), np.random.default_rng(seed)
    return dataclasses.replace(
        plain,
        frames=rng.integers(256, size=(STEPS + 2, 36, 36), dtype=np.uint8),
        rewards=rng.normal(size=STEPS).astype(np.float32),
        log_probs=rng.uniform(-3, -0.5, STEPS).astype(np.float32),
        values=rng.normal(size=STEPS).astype(np.float32),
        life_lost=np.arange(STEPS) == 1,
        truncated=np.arange(STEPS) == TRUNCATED_AT,
        terminated=np.arange(STEPS) == 4,
    )


ROLLOUTS = [eventful_rollout(0), eventful_rollout(1)]


def make(**given):
    common = {"gamma": GAMMA, "clip_rewards": False, "scale_rewards": False, "whiten": False, "rollout_steps": STEPS}
    torch.manual_seed(0)
    agent = Agent(SPEC, new_config({**common, **given}), torch.device("cpu"), torch.float32)
    with torch.no_grad():
        for name, weight in agent.module.named_parameters():
            if "head" in name and weight.requires_grad:
                weight.normal_(std=0.1)
    return agent


def first_terms(agent, steps=0, rng=None):
    batch = agent.batcher.batch(side_by_side(ROLLOUTS))
    terms = next(agent.objective.losses(batch, steps, rng or np.random.default_rng(0)))
    return {name: term.item() for name, term in terms.items()}


def outputs(network, rollout):
    """Both heads, on what each step saw and on what it led to."""
    seen = np.array([step + (step > TRUNCATED_AT) for step in range(STEPS)])
    with torch.no_grad():
        actions, values = (
            out.double().numpy() for out in network(Observed(torch.tensor(rollout.frames[:, None] / 255).float()))
        )
    return actions[seen], values[seen], actions[seen + 1], values[seen + 1]


def discount(rollout, step):
    return 0 if rollout.life_lost[step] or rollout.terminated[step] else GAMMA


def policy_of(logits, rollout):
    policy = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    return np.log(policy[range(STEPS), rollout.actions]), -(policy * np.log(policy)).sum(1)


def advantages(rollout, values, next_values, trace, weights, rewards=None, gammas=None):
    """The sum of each later error in the same game, weighted by all that lies between."""
    rewards = rollout.rewards if rewards is None else rewards
    gammas = gammas or [discount(rollout, step) for step in range(STEPS)]
    result = np.zeros(STEPS)
    for start in range(STEPS):
        factor = 1.0
        for step in range(start, STEPS):
            factor *= weights[step]
            result[start] += factor * (rewards[step] + gammas[step] * next_values[step] - values[step])
            factor *= gammas[step] * trace * (step != TRUNCATED_AT)
    return result


def over_rollouts(columns):
    return [np.concatenate(parts) for parts in zip(*map(columns, ROLLOUTS), strict=True)]


@pytest.mark.parametrize("preset", ["fast", "reference"])
def test_ppo(preset):
    agent = make(algo="ppo", preset=preset, network="small", clip=0.2, gae_lambda=0.8, entropy_coef=0.1)

    def columns(rollout):
        logits, values, _, next_values = outputs(agent.objective.network, rollout)
        # It takes the played values, but for where a rollout or a game is cut off.
        after = [next_values[t, 0] if t in (TRUNCATED_AT, STEPS - 1) else rollout.values[t + 1] for t in range(STEPS)]
        log_probs, entropy = policy_of(logits, rollout)
        gains = advantages(rollout, rollout.values, after, 0.8, np.ones(STEPS))
        return np.exp(log_probs - rollout.log_probs), entropy, gains, values[:, 0], rollout.values

    ratios, entropy, gains, values, played = over_rollouts(columns)
    errors, weight = (values - played - gains) ** 2, 1
    if preset == "reference":
        errors, weight = np.maximum(errors, (np.clip(values - played, -0.2, 0.2) - gains) ** 2), 0.25
    gains = (gains - gains.mean()) / gains.std()
    surrogate = np.minimum(ratios * gains, np.clip(ratios, 0.8, 1.2) * gains)
    assert first_terms(agent)["loss"] == pytest.approx((-surrogate - 0.1 * entropy + weight * errors).mean(), rel=1e-4)


@pytest.mark.parametrize("given", [{"algo": "a2c"}, {"algo": "a3c"}, {"algo": "a2c", "rnd": True, "rnd_share": 1}])
def test_the_actor_critic_with_v_trace(given):
    agent = make(**given, gae_lambda=0.8, entropy_coef=0.1, value_coef=0.5)
    rnd, terms = agent.objective.critic.rnd, first_terms(agent)

    def errors_of_rnd(rollout):
        led_to = rollout.frames[[step + 1 + (step > TRUNCATED_AT) for step in range(STEPS)], None]
        x = torch.tensor(np.clip((led_to - rnd.inputs.offset.numpy()) * rnd.inputs.gain.numpy(), -5, 5))
        return (rnd.predictor(x) - rnd.target(x)).square().mean(1).detach().numpy()

    def columns(rollout):
        logits, values, _, next_values = outputs(agent.objective.network, rollout)
        log_probs, entropy = policy_of(logits, rollout)
        weights = np.minimum(1, np.exp(log_probs - rollout.log_probs))
        gains = advantages(rollout, values[:, 0], next_values[:, 0], 0.8, weights)
        if not rnd:
            return log_probs * gains, entropy, gains**2, np.zeros(STEPS)
        sums = [
            sum(0.99**back * errors_of_rnd(one)[t - back] for back in range(t + 1))
            for one in ROLLOUTS
            for t in range(STEPS)
        ]
        # Only at a truncation does the next row not follow, so there the bonus's return bootstraps too.
        bonuses = errors_of_rnd(rollout) / np.std(sums)
        curious = advantages(rollout, values[:, 1], next_values[:, 1], 0.8, weights, bonuses, [0.99] * STEPS)
        return log_probs * (gains + 0.5 * curious), entropy, gains**2 + curious**2, errors_of_rnd(rollout)

    gain, entropy, errors, prediction = over_rollouts(columns)
    assert terms["loss"] == pytest.approx((-gain - 0.1 * entropy + 0.5 * errors + prediction).mean(), rel=1e-4)


def test_the_policy_gradient():
    agent = make(algo="pg", entropy_coef=0.1)

    def columns(rollout):
        log_probs, entropy = policy_of(outputs(agent.objective.network, rollout)[0], rollout)
        weights, zeros = np.minimum(1, np.exp(log_probs - rollout.log_probs)), np.zeros(STEPS)
        return log_probs * advantages(rollout, zeros, zeros, 1, weights), entropy

    gain, entropy = over_rollouts(columns)
    assert first_terms(agent)["loss"] == pytest.approx((-gain - 0.1 * entropy).mean(), rel=1e-4)


@pytest.mark.parametrize(("double", "dueling", "n"), [(False, False, 1), (True, True, 3), (False, True, 3)])
def test_dqn(double, dueling, n):
    given = {"double_q": double, "dueling": dueling, "n_step": n, "replay_batch": 2 * STEPS, "replay_start": 0}
    agent = make(algo="dqn", **given)
    online, target = agent.objective.network, agent.objective.target
    target.action_head.weight.normal_(std=0.1)

    def q_values(network, rollout):
        now, value, after, value_after = outputs(network, rollout)
        if dueling:
            return now - now.mean(1, keepdims=True) + value, after - after.mean(1, keepdims=True) + value_after
        return now, after

    errors = []
    for rollout in ROLLOUTS:
        (q, next_online), (_, next_target) = q_values(online, rollout), q_values(target, rollout)
        for start in range(STEPS):
            total, factor = 0.0, 1.0
            for step in range(start, min(start + n, STEPS)):
                total, factor = total + factor * rollout.rewards[step], factor * discount(rollout, step)
                if step == TRUNCATED_AT:
                    break
            best = (next_online if double else next_target)[step].argmax()
            errors.append(abs(total + factor * next_target[step, best] - q[start, rollout.actions[start]]))
    huber = np.mean([error**2 / 2 if error < 1 else error - 0.5 for error in errors])
    every_step_once = SimpleNamespace(
        integers=lambda high, size: np.arange(size) % high if high == STEPS else np.arange(size) // STEPS
    )
    assert first_terms(agent, rng=every_step_once)["loss"] == pytest.approx(huber, rel=1e-4)


@pytest.mark.parametrize(("steps", "copied"), [(87, False), (88, True), (99, True), (100, False)])
def test_dqn_copies_to_its_target_as_each_interval_passes(steps, copied):
    agent = make(algo="dqn", target_interval=100, replay_batch=4, replay_start=0)
    first_terms(agent, steps)
    assert torch.equal(agent.objective.target.action_head.weight, agent.objective.network.action_head.weight) == copied


@pytest.mark.parametrize("gap", [0.0, 0.5])
def test_q_lambda(gap):
    given = {"q_lambda": 0.7, "action_gap": gap, "replay_ratio": 1, "replay_start": 0, "gamma_start": 0}
    agent = make(algo="dqn", clip_rewards=True, **given)
    edges = np.linspace(-1, 1, 72) * (math.sqrt(31) - 1)
    middles = (edges[1:] + edges[:-1]) / 2
    worth = np.sign(middles) * ((abs(middles) + 1) ** 2 - 1)

    def histograms(advantages, values, least_share=0):
        tilts, untilted = 6 * (advantages - advantages.mean(1, keepdims=True)), np.exp(values - 3 * abs(middles))
        untilted *= untilted >= least_share * untilted.max(1, keepdims=True)
        weights = np.exp(tilts[..., None] * middles) * untilted[:, None]
        return weights / weights.sum(2, keepdims=True)

    def action_values(advantages, values):
        return histograms(advantages, values, math.exp(-6)) @ worth

    entropies = []
    for rollout in ROLLOUTS:
        now, value, after, value_after = outputs(agent.objective.network, rollout)
        chances, next_best = histograms(now, value), action_values(after, value_after).max(1)
        for step in reversed(range(STEPS)):
            is_edge = step in (STEPS - 1, TRUNCATED_AT)
            ahead = next_best[step] if is_edge else 0.3 * next_best[step] + 0.7 * entropies[-1][1]
            total = np.sign(rollout.rewards[step]) + discount(rollout, step) * ahead
            q, action = action_values(now, value)[step], rollout.actions[step]
            target = total - gap * (q.max() - q[action])
            target = np.clip(target, worth[0], worth[-1])
            centre = np.sign(target) * (math.sqrt(abs(target) + 1) - 1)
            mass = np.diff(scipy.stats.norm.cdf(edges, centre, 0.75 * (edges[1] - edges[0])))
            entropies.append((-(mass / mass.sum()) @ np.log(chances[step, action]), total))
    assert first_terms(agent)["loss"] == pytest.approx(np.mean([entropy for entropy, _ in entropies]), rel=1e-4)


def test_only_frames_well_above_the_usual_error_earn_a_bonus():
    errors = torch.tensor([[0.0, 1, 1, 1], [1, 2, 5, 900]])
    for unit in (1e-5, 1, 1e4):
        assert AboveUsual()(unit * errors).flatten().tolist() == pytest.approx([0] * 6 + [3, 10], abs=1e-4)
    assert not AboveUsual()(torch.zeros(2, 2)).any()


@pytest.mark.parametrize("target_network", [False, True])
def test_dqn_learns_from_the_bonus_as_from_a_reward_that_fades(target_network):
    def loss(coef, more, done=0.0):
        given = {"replay_start": 0, "replay_batch": 12, "scale_rewards": True, "target_network": target_network}
        agent = make(algo="dqn", rnd=True, rnd_coef=coef, **given)
        agent.objective.rnd.scale.forward, agent.batcher.done = torch.ones_like, done
        played = side_by_side(ROLLOUTS)
        batch = agent.batcher.batch({**played, "rewards": played["rewards"] + more})
        terms = next(agent.objective.losses(batch, 0, np.random.default_rng(0)))
        terms["loss"].backward()
        assert agent.objective.rnd.predictor[0].weight.grad.any()
        return terms["loss"].item()

    assert loss(coef=0.5, more=0) == pytest.approx(loss(coef=0, more=0.5), rel=1e-5)
    assert loss(coef=2, more=0, done=0.75) == pytest.approx(loss(coef=0, more=0.5), rel=1e-5)
    assert loss(coef=0.5, more=0) != pytest.approx(loss(coef=0, more=0), rel=1e-3)


def test_a_steep_tilt_cannot_raise_an_action_above_the_values_that_its_state_may_have():
    head = make(algo="dqn", clip_rewards=True).objective.head
    near_one = torch.where((head.histogram.worths - 1).abs() < 0.5, 15.0, 0.0)
    q = head.q_values(torch.tensor([[5.0, 0, 0, 0, 0, -5]]), near_one[None])
    assert 0.5 < q.min() < 1 < q.max() < 1.5


def test_actions_that_are_nearly_the_best_are_tried_too():
    agent = make(algo="dqn", clip_rewards=True, epsilon_eval=0.06)
    agent.prepare_policy(0, exploring=False)
    logits, _ = agent.objective.head(torch.tensor([[1, 1 - math.log(3) / 18, 0, 0, 0, 0]]), torch.zeros(1, 71))
    assert logits.softmax(1)[0].tolist() == pytest.approx([0.715, 0.245, 0.01, 0.01, 0.01, 0.01], abs=1e-4)
    faint, _ = agent.objective.head(torch.tensor([[1e-3, 0, 0, 0, 0, 0]]), torch.zeros(1, 71))
    assert faint.softmax(1)[0, 0] > 0.9


def test_the_discount_rises_by_a_steady_factor_until_half_of_the_run():
    batcher, discounts = make(gamma=0.99, gamma_start=0.84).batcher, []
    for done in (0, 0.25, 0.5, 0.9):
        batcher.done = done
        discounts.append(batcher.batch(side_by_side(ROLLOUTS)).discounts[0, 0].item())
    assert discounts == pytest.approx([0.84, 0.96, 0.99, 0.99])


def test_kept_first_layer_outputs_give_what_the_pictures_would():
    spec = game(frame_height=44, frame_width=52)
    agent = Agent(spec, new_config({"algo": "dqn"}), torch.device("cpu"), torch.float32)
    network, batch = agent.objective.network, agent.batcher.batch(side_by_side(noise_rollouts(spec, 11, 16)))
    network.inputs.observe(batch.frames)
    plain = network.features(network.inputs(batch.frames, batch.observations))
    inputs, rows = TwoPasses(network, batch.frames, batch.observations), torch.arange(175, 0, -7)
    torch.testing.assert_close(network.features(inputs.whole), plain, atol=1e-4, rtol=0)
    for learns in (False, True):
        network.train_first_layer(learns)
        network.zero_grad()
        features = network.features(inputs[rows])
        features.sum().backward()
        torch.testing.assert_close(features, plain[rows], atol=1e-4, rtol=0)
        assert inputs[rows].begun != learns
        assert (network.encoder[0].weight.grad is not None) == learns
