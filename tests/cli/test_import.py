import warnings

import gymnasium
import numpy as np
import pytest
import torch
from stable_baselines3.common.policies import ActorCriticCnnPolicy
from torch import nn

from playfield import PolicyClient
from playfield.errors import InvalidArgument
from playfield_policy_server.convert.foreign import wrap_policy
from playfield_policy_server.convert.quantize import agreement, quantize
from playfield_policy_server.inference.model import load_model
from playfield_policy_server.inference.sampling import probabilities
from playfield_policy_server.settings import Convention
from tests.support.policies import game, observations
from tests.support.processes import refusal, run


class Call(nn.Module):
    def __init__(self, module, function):
        super().__init__()
        self.module, self.function = module, function

    def forward(self, x):
        return self.function(self.module, x)


def export(module, example, path, **options):
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, example, path, input_names=["input"], opset_version=17, dynamo=False, **options)
    return path.read_bytes()


def test_a_stable_baselines3_policy_acts_identically(playfield, tmp_path):
    torch.manual_seed(0)
    space, frames = gymnasium.spaces.Box(0, 255, (4, 84, 84), np.uint8), observations(257)
    policy = ActorCriticCnnPolicy(space, gymnasium.spaces.Discrete(6), lambda _: 0)
    with torch.no_grad():
        # Centred on real frames, so that the untrained policy uses all its actions.
        policy.action_net.weight *= 1000
        policy.action_net.bias -= policy.action_net(policy.extract_features(torch.tensor(frames))).mean(0)
        values = policy.predict_values(torch.tensor(frames))[:, 0]
    actions = policy.predict(frames, deterministic=True)[0]
    assert len(set(actions)) > 3
    # As its documentation exports: actions, values and log-probabilities, for a batch of one.
    export(
        Call(policy, lambda policy, x: policy(x, deterministic=True)), torch.zeros(1, 4, 84, 84), tmp_path / "sb3.onnx"
    )

    command = ["import", tmp_path / "sb3.onnx", "--out", tmp_path / "pong.onnx"]
    assert "--scale raw" in refusal(*command, "--game=pong")
    assert "breakout has 4 actions, but the policy chooses among 6" in refusal(
        *command, "--game=breakout", "--scale=raw"
    )
    run(*command, "--game=PongNoFrameskip-v4", "--scale=raw")
    with PolicyClient(playfield.serve(tmp_path / "pong.onnx").address) as client:
        reply = client.act(frames, greedy=True)
    assert reply.actions.tolist() == actions.tolist()
    np.testing.assert_allclose(reply.values, values, atol=1e-4)


@pytest.mark.parametrize("kind", ["logits", "probabilities", "q-values"])
def test_what_is_ambiguous_is_asked_for(kind, tmp_path):
    torch.manual_seed(0)
    linear, frames = nn.Linear(4 * 84 * 84, 6), observations(9)

    def function(linear, x):
        outputs = linear(x.flatten(1))
        return outputs.exp() / outputs.exp().sum(1, keepdim=True) if kind == "probabilities" else outputs

    axes = {"input": {0: "n", 1: "a", 2: "b", 3: "c"}}
    data = export(Call(linear, function), torch.zeros(2, 84, 84, 4), tmp_path / "foreign.onnx", dynamic_axes=axes)
    with pytest.raises(InvalidArgument, match="--layout"):
        wrap_policy(data, game(), Convention(scale="unit"))
    with pytest.raises(InvalidArgument, match="--kind"):
        wrap_policy(data, game(), Convention(scale="unit", layout="nhwc"))
    logits, values = load_model(wrap_policy(data, game(), Convention(scale="unit", layout="nhwc", kind=kind))).run(
        frames
    )
    wanted = linear(torch.tensor(frames).permute(0, 2, 3, 1).flatten(1) / 255).detach()
    chances = np.eye(6)[wanted.argmax(1)] if kind == "q-values" else wanted.softmax(1)
    np.testing.assert_allclose(probabilities(logits), chances, atol=1e-4)
    assert not values.any()


def test_an_imported_policy_can_be_quantised(tmp_path):
    network = nn.Sequential(nn.Conv2d(4, 8, 8, 4), nn.ReLU(), nn.Flatten(), nn.Linear(3200, 6))
    network[0].weight.data /= 25
    data = export(network, torch.zeros(1, 4, 84, 84), tmp_path / "foreign.onnx")
    wrapped = wrap_policy(data, game(), Convention(scale="raw", kind="logits"))
    small = quantize(wrapped, observations(64))
    assert agreement(load_model(wrapped), load_model(small), observations(64)).overlap > 0.95
