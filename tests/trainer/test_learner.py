import dataclasses
import itertools

import numpy as np
import pytest
import torch

from playfield.data.rollout import Rollout, RolloutBuilder, Step
from playfield.data.state import State
from playfield.errors import PlayfieldError
from playfield.spec import GameSettings
from playfield_env_client.games import game_spec
from playfield_trainer.algorithms.batch import Batcher, side_by_side
from playfield_trainer.config.resolve import new_config
from playfield_trainer.learning.learner import Learner
from tests.support.play import first_decision, learn
from tests.support.policies import game, noise_rollouts
from tests.support.processes import soak
from tests.support.toys import LOCK, QUICK, SMALL

VARIANTS = [
    {"algo": algo, "preset": preset, **extra}
    for preset in ("fast", "reference")
    for algo, extra in [
        *((algo, {"rnd": rnd}) for algo in ("ppo", "a2c", "a3c") for rnd in (False, True)),
        ("pg", {}),
        ("dqn", {"replay_start": 0, "replay_capacity": 100, "double_q": preset == "fast"}),
        ("dqn", {"replay_start": 0, "replay_capacity": 100, "replay_batch": 16, "target_network": False}),
        ("dqn", {"replay_start": 0, "replay_capacity": 100, "replay_batch": 32, "rnd": True}),
    ]
]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
@pytest.mark.parametrize("given", VARIANTS, ids=lambda given: "-".join(map(str, given.values())))
def test_cuda_learns_what_the_cpu_does(given):
    spec, common = game(**SMALL), {"rollout_steps": 8, "precision": "float32", "clip_rewards": False}
    on_cpu, on_cuda = (Learner(spec, new_config({**given, **common, "device": device})) for device in ("cpu", "cuda"))
    on_cuda.restore(on_cpu.arrays())
    expected, got = (learner.update(noise_rollouts(spec, 4, 8), 0)["loss"] for learner in (on_cpu, on_cuda))
    assert got == pytest.approx(expected, rel=0.05, abs=0.01)


@pytest.mark.parametrize("given", VARIANTS, ids=lambda given: "-".join(map(str, given.values())))
def test_a_restored_learner_goes_on_exactly_as_the_first(given):
    spec, config = game(**SMALL), new_config({**given, "device": "cpu", "rollout_steps": 8, "clip_rewards": False})
    first, second = Learner(spec, config), Learner(spec, config)
    start = {name: array.copy() for name, array in first.arrays().items()}
    first.update(noise_rollouts(spec, 4, 8), 0)
    second.restore(first.arrays())
    if first.agent.replay is not None:
        second.agent.replay.restore(first.agent.replay.take_unsaved())
    figures = [learner.update(noise_rollouts(spec, 4, 8, seed=1), 32) for learner in (first, second)]
    for one in figures:
        one.pop("rnd_error_old", None)
    assert figures[0] == figures[1]
    np.testing.assert_equal(first.arrays(), second.arrays())
    moved = {name for name, array in first.arrays().items() if not np.array_equal(array, start[name])}
    assert "objective.network.torso.0.weight" in moved
    assert ("objective.rnd.predictor.0.weight" in moved) == config.run.rnd
    assert not any(".rnd.target." in name for name in moved)


def test_divergence_stops_the_run():
    spec = game(**SMALL)
    rollouts = [
        dataclasses.replace(rollout, rewards=np.full(8, 3e38, np.float32)) for rollout in noise_rollouts(spec, 2, 8)
    ]
    with pytest.raises(PlayfieldError, match="diverged"):
        Learner(spec, new_config({"clip_rewards": False, "scale_rewards": False})).update(rollouts, 0)


def test_the_trainer_decides_on_clipping_and_on_what_ends_a_return():
    (rollout,) = noise_rollouts(game(**SMALL), 1, 3)
    flags = {"life_lost": np.array([True, False, False]), "terminated": np.array([False, True, False])}
    rollout = dataclasses.replace(rollout, rewards=np.float32([25, -3, 0]), **flags)

    def batch(**given):
        batcher = Batcher(new_config({"gamma": 0.5, **given}).learn, torch.device("cpu"))
        batcher.observe(side_by_side([rollout]))
        made = batcher.batch(side_by_side([rollout]))
        return made.rewards[:, 0].tolist(), made.discounts[:, 0].tolist()

    assert batch() == ([1, -1, 0], [0, 0, 0.5])
    assert batch(clip_rewards=False, scale_rewards=False, life_ends_return=False) == ([25, -3, 0], [0.5, 0, 0.5])
    for other in ({"game": "toys:Maze-v0"}, {"game": "catch", "actions": "a,b", "preset": "reference"}):
        assert batch(**other)[0] == pytest.approx([1, -3 / 25, 0])


@pytest.mark.slow
@pytest.mark.parametrize("toy", ["Gamble", "Toll"])
@pytest.mark.parametrize(("size", "unit"), [("Tiny", 1e-4), ("Huge", 1e6)])
def test_the_defaults_learn_the_action_that_pays_more_at_any_scale(toy, size, unit):
    logits, value = first_decision(f"tests.support.toys:{size}{toy}-v0", steps=5120)
    assert logits[1] > logits[0] + 1
    # The value is in the game's own unit. Gamble's room does not show how many turns are left.
    assert {"Gamble": 10 < value / unit < 70, "Toll": -6 < value / unit < -1}[toy]


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["a2c", "pg", "dqn"])
def test_so_do_the_other_algorithms(algo):
    logits, _ = first_decision("tests.support.toys:TinyGamble-v0", algo=algo, steps=4096, **QUICK.get(algo, {}))
    assert logits.argmax() == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("toy", "algo"),
    [
        *(("Delay", algo) for algo in ("ppo", "a2c", "pg", "dqn")),
        *(("Annuity", algo) for algo in ("ppo", "a2c", "dqn")),
    ],
)
def test_a_late_reward_is_waited_for_and_a_time_limit_is_no_end(toy, algo):
    small_batches = {"batch_rollouts": 16, "rollout_steps": 8} | QUICK.get(algo, {})
    logits, _ = first_decision(f"tests.support.toys:{toy}-v0", algo=algo, steps=6144, **small_batches)
    assert logits.argmax() == 1


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["ppo", "dqn"])
@pytest.mark.parametrize("seed", [0, *soak(1, 2)])
def test_rnd_finds_a_sparse_reward_that_is_not_found_without_it(algo, seed):
    def opens_the_lock(rnd):
        updates = learn(LOCK, algo=algo, seed=seed, rnd=rnd, batch_rollouts=16, rollout_steps=16, **QUICK.get(algo, {}))
        return any(any(scores) for _, scores in itertools.islice(updates, 94))

    assert opens_the_lock(rnd=True)
    assert not opens_the_lock(rnd=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    "given", [{"algo": "ppo", "rnd": True}, {"algo": "dqn"}, {"algo": "dqn", "n_step": 1}], ids=str
)
def test_other_algorithms_learn_a_game_of_branches_masks_and_features(given):
    sizes = {"steps": 5000, "batch_rollouts": 16, "rollout_steps": 8, "gamma": 0.5, "stack": 1}
    played = learn("tests.support.small_games:Dials-v0", **sizes, **QUICK.get(given["algo"], {}), **given)
    scores = [score for _, scores in played for score in scores]
    assert np.mean(scores[-50:]) > 13


def test_rnd_reports_what_it_has_learned_and_its_share_of_the_advantage():
    spec = game(**SMALL)
    familiar, novel = (noise_rollouts(spec, 2, 4, seed) for seed in (0, 1))
    learner = Learner(spec, new_config({"rnd": True, "rnd_share": 1, "rollout_steps": 4}))
    first, *_, practised = (learner.update(familiar, 8 * update) for update in range(30))
    surprised = learner.update(novel, 240)
    assert "rnd_error_old" not in first
    assert surprised["rnd_error_new"] > 3 * surprised["rnd_error_old"]
    assert surprised["bonus_mean"] > 3 * practised["bonus_mean"] > 0
    assert surprised["bonus_deviation"] > 0

    def share(coef):
        return Learner(spec, new_config({"rnd": True, "rnd_coef": coef})).update(familiar, 0)["intrinsic_share"]

    assert share(0) == 0
    assert share(2) / (1 - share(2)) == pytest.approx(4 * share(0.5) / (1 - share(0.5)), rel=1e-3)


def test_an_illegal_actions_value_is_never_bootstrapped_from():
    spec = game_spec("coin", GameSettings(screen=False, features=1, stack=1), "allowed,forbidden,banned")
    for given in ({"target_network": False}, {"target_network": True}):
        given |= {"algo": "dqn", "replay_start": 0, "replay_ratio": 8, "rollout_steps": 8}
        state, losses = State(np.ones(1, np.float32), np.array([True, False, False])), []
        builder = RolloutBuilder(blank := np.zeros((1, 0, 0), np.uint8), state)
        for _ in range(8):
            builder.add(Step(0, 0, 0.0, 0.0, 1.0, False, False, False), blank[0], blank, state=state)
        rollout = Rollout.decode(builder.finish(), spec, 8)
        for lure in (0, 5):
            learner = Learner(spec, new_config(given))
            for name, tensor in learner.agent.tensors().items():
                if name.endswith("action_head.bias"):
                    tensor.data[1:] = torch.tensor([lure, -lure])
            losses.append(learner.update([rollout], 0)["loss"])
        assert losses[0] == pytest.approx(losses[1], rel=1e-4)


@pytest.mark.parametrize(("network", "scale"), [("small", 0.25), ("nature", 1), ("impala", 1)])
def test_only_the_network_with_a_norm_begins_with_smaller_weights(network, scale):
    usual, scaled = (
        Learner(game(**SMALL), new_config({"algo": "ppo", "network": network, "init_scale": size})).arrays()
        for size in (1.0, 0.25)
    )
    for name, array in usual.items():
        is_scaled = name.startswith("objective.network.torso") and array.ndim > 1
        np.testing.assert_array_equal(scaled[name], array * scale if is_scaled else array, name)


@pytest.mark.parametrize("given", [{"algo": "pg"}, {"algo": "a3c"}, {"algo": "dqn", "target_network": True}])
def test_algorithms_that_gain_nothing_from_smaller_weights_begin_as_they_were_tuned(given):
    today, released = (
        Learner(game(**SMALL), new_config({**given, **recipe})).arrays() for recipe in ({}, {"recipe": "0.1.0"})
    )
    torso = [name for name in released if name.startswith("objective.network.torso")]
    assert torso
    for name in torso:
        np.testing.assert_array_equal(today[name], released[name], name)


@pytest.mark.parametrize(("epochs", "updates"), [(1, 60), (4, 15)])
def test_the_first_layer_learns_in_its_share_of_the_gradient_steps(epochs, updates):
    spec = game(**SMALL)
    learner = Learner(spec, new_config({"algo": "ppo", "epochs": epochs, "first_layer_every": 4}))
    for update in range(updates):
        learner.update(noise_rollouts(spec, 1, 2), 2 * update)
    first, second = (learner.arrays()[f"optimizer.count.objective.network.torso.{layer}.weight"] for layer in (0, 2))
    assert second == 60
    assert first == pytest.approx(15, abs=0 if epochs == 4 else 8)
