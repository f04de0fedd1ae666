import dataclasses
import os

import numpy as np
import onnx
import pytest
import torch

from playfield.errors import PlayfieldError
from playfield_policy_server.convert.quantize import agreement, quantize
from playfield_policy_server.inference.model import load_model
from playfield_policy_server.inference.sampling import probabilities
from playfield_trainer.config.resolve import new_config
from playfield_trainer.learning.learner import Learner
from playfield_trainer.models import encoders
from playfield_trainer.models.inputs import Frames
from playfield_trainer.run.origin import read_origin
from tests.support.play import exported
from tests.support.policies import game, noise_rollouts, observations
from tests.support.processes import PONG, megabytes

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")),
]


def trained(given, seen=None):
    """After one update on real frames."""
    spec, frames = game(**seen or {}), observations(257, **seen or {})
    learner = Learner(spec, new_config({"precision": "float32", "device": "cpu", **given}))
    rollouts = [dataclasses.replace(rollout, frames=frames[:36, -1]) for rollout in noise_rollouts(spec, 2, 32)]
    learner.update(rollouts, 0)
    return learner, spec, frames


def as_in_training(learner, frames):
    stacks = torch.arange(frames.shape[0] * frames.shape[1]).view(frames.shape[:2])
    network = learner.agent.objective.network.eval()
    pixels = torch.tensor(frames).flatten(0, 1).to(network.action_head.weight.device)
    return network(network.inputs(Frames(pixels), stacks))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("given", "seen"),
    [
        ({}, {}),
        ({"preset": "reference"}, {}),
        ({"rnd": True}, {"color": True, "frame_height": 80, "frame_width": 42}),
        ({"network": "impala", "whiten": False, "algo": "a2c"}, {"frame_height": 37, "frame_width": 42}),
        ({"network": "tests.support.nets:Zoo"}, {}),
    ],
    ids=["small", "nature", "colour", "impala", "a user's"],
)
def test_the_export_matches_torch_on_real_frames(given, seen, device):
    learner, spec, frames = trained({**given, "device": device}, seen)
    model = load_model(exported(learner, spec))
    for count in (1, 2, 33, 257):
        logits, values = (output.detach().cpu().numpy() for output in as_in_training(learner, frames[:count]))
        for ours, theirs in zip(model.run(frames[:count]), (logits, values[:, 0]), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-4 if device == "cpu" else 1e-2)


@pytest.mark.parametrize("network", ["nature", "impala", "tests.support.nets:Zoo"])
def test_any_network_quantises(network):
    learner, spec, frames = trained({"network": network, "whiten": False})
    original = exported(learner, spec)
    small = quantize(original, frames[:32])
    assert agreement(load_model(original), load_model(small), frames[32:64]).overlap > 0.95
    graph = onnx.load_from_string(small).graph
    assert [node.op_type for node in graph.node if "observations" in node.input] == ["DequantizeLinear"]


def test_each_convolution_states_its_kernel_for_runtimes_that_need_it():
    graph = onnx.load_from_string(exported(Learner(game(), new_config({})), game())).graph
    stated = [
        "kernel_shape" in (entry.name for entry in node.attribute) for node in graph.node if node.op_type == "Conv"
    ]
    assert stated == [True] * 3


@pytest.mark.parametrize(
    ("network", "precision", "complaint"),
    [
        ("Branching", "float32", "would not be the network's"),
        ("Mixing", "float32", "would not be the network's"),
        ("Cancelling", "bfloat16", "pass --precision float32"),
        ("Unflattened", "float32", r"to \[2, features\], and gave \[2, 4, 82, 82\]"),
        ("Failing", "float32", r"RuntimeError: .*nets.py, line \d+"),
        ("Missing", "float32", "cannot load tests.support.nets:Missing"),
    ],
)
def test_a_network_that_its_file_would_not_be_is_refused(network, precision, complaint):
    with pytest.raises(PlayfieldError, match=complaint):
        trained({"network": f"tests.support.nets:{network}", "precision": precision, "whiten": False})


@pytest.mark.parametrize("encoder", [encoders.small, encoders.impala])
@pytest.mark.parametrize("height", range(36, 45))
def test_the_network_reads_every_pixel(encoder, height):
    torch.manual_seed(0)
    frames = torch.rand(4, 1, height, height + 41, requires_grad=True)
    encoder(frames.shape[1:])(frames).square().sum().backward()
    assert frames.grad.abs().sum(0).all()


def test_exporting_does_not_leak():
    learner, before = Learner(game(), new_config({})), megabytes(os.getpid())
    for _ in range(200):
        exported(learner, game())
    assert megabytes(os.getpid()) < before + 50


def test_rnd_adds_only_its_value_to_the_file():
    plain, curious = (exported(Learner(game(), new_config({"rnd": rnd})), game()) for rnd in (False, True))
    assert len(plain) <= len(curious) < len(plain) + 1100 < 2_000_000


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dueling", [False, True])
def test_a_dqn_policy_is_epsilon_greedy(dueling, device):
    given = {"algo": "dqn", "epsilon_eval": 0.06, "epsilon_final": 0.2, "epsilon_steps": 100, "replay_start": 0}
    learner, spec, frames = trained({**given, "dueling": dueling, "rollout_steps": 32, "device": device})
    q = learner.agent.objective.head.q_values(*as_in_training(learner, frames[:33])).detach().cpu().numpy()
    for exploring, epsilon in [(False, 0.06), (True, 0.6)]:
        logits, values = load_model(exported(learner, spec, 50, exploring)).run(frames[:33])
        np.testing.assert_allclose(
            probabilities(logits), epsilon / 6 + (1 - epsilon) * np.eye(6)[q.argmax(1)], atol=1e-5
        )
        np.testing.assert_allclose(values, q.max(1), atol=1e-5 if device == "cpu" else 1e-2)


@pytest.mark.parametrize(
    "given", [{}, {"preset": "reference"}, {"network": "tests.support.nets:Zoo"}, "a file of 0.1.0"]
)
def test_starting_from_a_policy_file_gives_that_policy(given, tmp_path):
    path = PONG
    if isinstance(given, dict):
        (path := tmp_path / "policy.onnx").write_bytes(exported(*trained(given)[:2], steps=64))
    origin = read_origin(path)
    started = Learner(game(), new_config({**origin.settings(), "rnd": True, "seed": 5}), origin)
    before, after = (load_model(data).run(observations(33)) for data in (path.read_bytes(), exported(started, game())))
    for ours, theirs in zip(after, before, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize(("name", "algo"), [("qbert", "ppo"), ("pong", "dqn")])
def test_another_game_or_kind_of_head_keeps_only_the_encoder(name, algo):
    given = {"algo": algo, "target_network": True} if algo == "dqn" else {"algo": algo}
    origin = read_origin(PONG)
    arrays = Learner(game(name), new_config(given), origin).arrays()
    for copy in {"network", "target" if algo == "dqn" else "network"}:
        np.testing.assert_array_equal(
            arrays[f"objective.{copy}.torso.7.weight"], origin.weights["network.torso.7.weight"]
        )
    assert np.abs(arrays["objective.network.action_head.weight"]).max() < 0.01
    assert bool(arrays["objective.network.inputs.moments.count"]) == (name == "pong")
