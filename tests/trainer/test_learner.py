import contextlib
import dataclasses
import functools
import os
import tracemalloc

import numpy as np
import pytest
import torch

from playfield.data.rollout import Rollout, RolloutBuilder
from playfield.errors import PlayfieldError
from playfield.spec import PolicySpec, Version
from playfield_env_client.emulators import Emulators
from playfield_policy_server.inference.model import load_model
from playfield_policy_server.inference.sampling import choose, probabilities
from playfield_trainer.algorithms.batch import Batch
from playfield_trainer.algorithms.replay import Replay
from playfield_trainer.config.resolve import new_config
from playfield_trainer.config.settings import LearnSettings
from playfield_trainer.learning.learner import Learner
from playfield_trainer.models.networks import encoder
from tests.support.policies import collect, game, noise_rollouts, observations
from tests.support.processes import megabytes
from tests.support.toys import LOCK, SMALL

VARIANTS = [
    {"algo": algo, "preset": preset, **extra}
    for preset in ("fast", "reference")
    for algo, extra in [
        *((algo, {"rnd": rnd}) for algo in ("ppo", "a2c", "a3c") for rnd in (False, True)),
        ("pg", {}),
        ("dqn", {"replay_start": 0, "replay_capacity": 100, "double_q": preset == "fast"}),
    ]
]
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")),
]


def exported(learner, spec, steps=0, exploring=False):
    return learner.export(PolicySpec(spec, "test", steps, Version()), exploring=exploring)


def torch_outputs(learner, frames):
    stacks = torch.arange(frames.shape[0] * frames.shape[1]).view(frames.shape[:2])
    network = learner.objective.network
    inputs = network.inputs(torch.tensor(frames).flatten(0, 1).to(network.action_head.weight.device), stacks)
    return inputs, *(output.detach().cpu().numpy() for output in network(inputs))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("given", "seen"),
    [({}, {}), ({"preset": "reference"}, {}), ({"rnd": True}, {"color": True, "frame_height": 80, "frame_width": 42})],
)
def test_the_export_matches_torch_on_real_frames(given, seen, device):
    spec, frames = game(**seen), observations(257, **seen)
    learner = Learner(spec, new_config({"precision": "float32", "device": device, **given}))
    before = exported(learner, spec)
    rollouts = [dataclasses.replace(rollout, frames=frames[:36, -1]) for rollout in noise_rollouts(spec, 2, 32)]
    learner.update(rollouts, 0)
    model = load_model(exported(learner, spec))
    for count in (1, 2, 33, 257):
        _, logits, values = torch_outputs(learner, frames[:count])
        for ours, theirs in zip(model.run(frames[:count]), (logits, values[:, 0]), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-4 if device == "cpu" else 1e-2)
    assert not np.allclose(load_model(before).run(frames)[0], logits, atol=1e-4)


@pytest.mark.parametrize("height", range(36, 45))
def test_the_network_reads_every_pixel(height):
    layers = encoder("small", game(frame_height=height, frame_width=height + 41), 1, torch.nn.Identity())
    frame = torch.zeros(1, 1, height, height + 41, requires_grad=True)
    torch.nn.Sequential(*layers)(frame).sum().backward()
    assert frame.grad.all()


def test_exporting_does_not_leak():
    learner, before = Learner(game(), new_config({})), megabytes(os.getpid())
    for _ in range(200):
        exported(learner, game())
    assert megabytes(os.getpid()) < before + 50


def test_none_of_rnd_is_exported():
    plain, curious = (exported(Learner(game(), new_config({"rnd": rnd})), game()) for rnd in (False, True))
    assert len(plain) == len(curious) < 2_000_000


@pytest.mark.parametrize("dueling", [False, True])
def test_a_dqn_policy_is_epsilon_greedy(dueling):
    given = {"algo": "dqn", "precision": "float32", "epsilon_eval": 0.06, "epsilon_final": 0.2, "epsilon_steps": 100}
    learner, frames = Learner(game(), new_config({**given, "dueling": dueling, "device": "cpu"})), observations(33)
    q = learner.objective.q_values(learner.objective.network, torch_outputs(learner, frames)[0]).detach().numpy()
    for exploring, epsilon in [(False, 0.06), (True, 0.6)]:
        logits, values = load_model(exported(learner, game(), 50, exploring)).run(frames)
        np.testing.assert_allclose(
            probabilities(logits), epsilon / 6 + (1 - epsilon) * np.eye(6)[q.argmax(1)], atol=1e-5
        )
        np.testing.assert_allclose(values, q.max(1), atol=1e-5)


@pytest.mark.parametrize("given", VARIANTS, ids=lambda given: "-".join(map(str, given.values())))
def test_a_restored_learner_goes_on_exactly_as_the_first(given):
    spec, config = game(**SMALL), new_config({**given, "device": "cpu"})
    first, second = Learner(spec, config), Learner(spec, config)
    start = {name: array.copy() for name, array in first.arrays().items()}
    first.update(noise_rollouts(spec, 4, 8), 0)
    second.restore(first.arrays())
    if config.dqn:
        second.objective.replay.add(Batch.of(noise_rollouts(spec, 4, 8), config.learn))
    figures = [learner.update(noise_rollouts(spec, 4, 8, seed=1), 32) for learner in (first, second)]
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
        Learner(spec, new_config({"clip_rewards": False})).update(rollouts, 0)


def test_the_trainer_decides_on_clipping_and_on_what_ends_a_return():
    (rollout,) = noise_rollouts(game(**SMALL), 1, 3)
    flags = {"life_lost": np.array([True, False, False]), "terminated": np.array([False, True, False])}
    rollout = dataclasses.replace(rollout, rewards=np.float32([25, -3, 0]), **flags)
    default = Batch.of([rollout], LearnSettings(gamma=0.5))
    raw = Batch.of([rollout], LearnSettings(gamma=0.5, clip_rewards=False, life_ends_return=False))
    assert (default.rewards[:, 0].tolist(), default.discounts[:, 0].tolist()) == ([1, -1, 0], [0, 0, 0.5])
    assert (raw.rewards[:, 0].tolist(), raw.discounts[:, 0].tolist()) == ([25, -3, 0], [0.5, 0, 0.5])


def test_replay_holds_each_frame_once_and_returns_what_went_in():
    """Noise does not compress, so this is the worst case."""
    spec, rng = game(), np.random.default_rng(0)
    film = rng.integers(256, size=(4004, 84, 84), dtype=np.uint8)
    film[:, 0, :2] = np.arange(4004, dtype=np.uint16).view(np.uint8).reshape(-1, 2)
    (shape,) = noise_rollouts(spec, 1, 16)
    tracemalloc.start()
    replay = Replay(2000, spec.observation_shape, n_step=3)
    for start in range(0, 4000, 16):
        rollout = dataclasses.replace(shape, frames=film[start : start + 20], actions=np.arange(start, start + 16))
        replay.add(Batch.of([rollout], LearnSettings()))
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert len(replay) == 2000
    assert held / len(replay) < 8000
    sample = replay.sample(64, rng)
    for step, observation, bootstrap in zip(
        sample.actions.tolist(), sample.observations, sample.bootstraps, strict=True
    ):
        ahead = min(3, 16 - step % 16)
        assert step >= 2000
        np.testing.assert_array_equal(sample.frames[observation], film[step : step + 4])
        np.testing.assert_array_equal(sample.frames[bootstrap], film[step + ahead : step + ahead + 4])


def opens_the_lock(seed, rnd):
    spec, rng = game(LOCK, **SMALL, action_repeat=1, noop_max=0), np.random.default_rng(seed)
    learner = Learner(spec, new_config({"seed": seed, "rnd": rnd, "threads": 1}))

    def act(model, seen):
        logits, values = model.run(seen)
        return *choose(logits, rng.random(len(seen))), values

    with contextlib.closing(Emulators(spec, 16)) as emulators:
        emulators.reset(seed)
        builders = [RolloutBuilder(observation) for observation in emulators.observations]
        for steps in range(0, 24_000, 256):
            model = load_model(exported(learner, spec))
            messages = collect(emulators, builders, 16, functools.partial(act, model))
            if any(any(message.scores) for message in messages):
                return True
            learner.update([Rollout.decode(message, spec, 16) for message in messages], steps)
    return False


@pytest.mark.parametrize("seed", range(3))
def test_rnd_finds_a_sparse_reward_that_ppo_alone_does_not(seed):
    assert opens_the_lock(seed, rnd=True)
    assert not opens_the_lock(seed, rnd=False)
