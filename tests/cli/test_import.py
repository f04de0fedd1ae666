import warnings

import gymnasium
import numpy as np
import onnx
import pytest
import torch
from stable_baselines3.common.policies import ActorCriticCnnPolicy
from torch import nn
from torch.distributions import Categorical, Distribution

from playfield import PolicyClient
from playfield.errors import InvalidArgument
from playfield_cli.importing import import_policy
from playfield_env_client.emulators import Emulators
from playfield_policy_server.convert.quantize import agreement, quantize
from playfield_policy_server.inference.model import load_model
from playfield_policy_server.inference.sampling import probabilities
from tests.support.policies import observations
from tests.support.processes import refusal, run


class Call(nn.Module):
    def __init__(self, module, function):
        super().__init__()
        self.module, self.function = module, function

    def forward(self, *inputs):
        return self.function(self.module, *inputs)


def export(module, example, path, dynamo=False, **options):
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, example, path, input_names=["input"], opset_version=17, dynamo=dynamo, **options)
    return path


def imported(path, game="pong", scale="unit", **values):
    out = path.with_name("out.onnx")
    import_policy({"path": path, "out": out, "game": game, "scale": scale, **values})
    return load_model(out.read_bytes())


class Agent(nn.Module):
    """`ending` makes the outputs from the logits and the value."""

    def __init__(self, ending, actions=6, planes=4):
        super().__init__()
        torch.manual_seed(0)
        self.ending, self.torso = ending, nn.Conv2d(planes, 4, 12, 12)
        self.actor, self.critic = nn.Linear(196, actions), nn.Linear(196, 1)
        self.actor.weight.data *= 10

    def heads(self, x):
        features = self.torso(x).reshape(len(x), -1)
        return self.actor(features), self.critic(features)

    def forward(self, x):
        return self.ending(*self.heads(x))


def exported(tmp_path, ending=lambda logits, value: (logits, value), actions=6, batch=1, **options):
    agent = Agent(ending, actions)
    return agent, export(agent, torch.zeros(batch, 4, 84, 84), tmp_path / "foreign.onnx", **options)


def assert_plays_as(model, agent, has_value=True):
    frames = observations(9)
    logits, values = model.run(frames)
    wanted_logits, wanted_values = (head.detach() for head in agent.heads(torch.tensor(frames) / 255))
    np.testing.assert_allclose(probabilities(logits), wanted_logits.softmax(1), atol=1e-4)
    np.testing.assert_allclose(values, wanted_values[:, 0] if has_value else 0, atol=1e-4)


@pytest.mark.slow
def test_a_stable_baselines3_policy_acts_identically(playfield, tmp_path, monkeypatch):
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
    # As its documentation exports: actions, values and log-probabilities, for a batch of one, with torch's defaults.
    # torch cannot trace its own check of a distribution's arguments.
    monkeypatch.setattr(Distribution, "_validate_args", False)
    documented = Call(policy, lambda policy, x: policy(x, deterministic=True))
    export(documented, torch.randn(1, 4, 84, 84), tmp_path / "sb3.onnx", dynamo=True)
    assert (tmp_path / "sb3.onnx.data").exists()

    command = ["import", tmp_path / "sb3.onnx", "--out", tmp_path / "pong.onnx"]
    assert "--scale raw" in refusal(*command, "--game=pong")
    run(*command, "--game=PongNoFrameskip-v4", "--scale=raw")
    (tmp_path / "sb3.onnx.data").unlink()
    with PolicyClient(playfield.serve(tmp_path / "pong.onnx").address) as client:
        reply = client.act(frames, greedy=True)
    assert reply.actions.tolist() == actions.tolist()
    np.testing.assert_allclose(reply.values, values, atol=1e-4)


def sampled(logits, value):
    """As CleanRL's agents end."""
    distribution = Categorical(logits=logits)
    action = distribution.sample()
    return action, distribution.log_prob(action), distribution.entropy(), value


ENDINGS = {
    "logits": lambda logits, value: (logits, value),
    "reshaped probabilities": lambda logits, value: (logits.softmax(1)[:, None], value.squeeze()),
    "clamped probabilities": lambda logits, value: (logits.softmax(1).clamp(1e-8, 1), value),
    "a softmax spelt out": lambda logits, value: (logits.exp() / logits.exp().sum(1, keepdim=True), value),
    "log-probabilities": lambda logits, value: (logits - logits.logsumexp(1, keepdim=True), value),
    "logits and probabilities": lambda logits, value: (logits, logits.softmax(1), value),
    "doubles": lambda logits, value: (logits.double(), value.double()),
    "an action beside features": lambda logits, value: (logits.argmax(1), logits.repeat(1, 5), value),
    "a sampled action": sampled,
    "Gumbel noise": lambda logits, value: ((logits - (-torch.rand_like(logits).log()).log()).argmax(1), value),
}


@pytest.mark.parametrize("batch", [1, 8])
@pytest.mark.parametrize("ending", ENDINGS)
def test_outputs_are_judged_by_what_they_do(ending, batch, tmp_path):
    agent, path = exported(tmp_path, ENDINGS[ending], batch=batch)
    assert_plays_as(imported(path), agent)


def test_the_default_exporters_sampling_in_a_fixed_batch(tmp_path, monkeypatch):
    monkeypatch.setattr(Distribution, "_validate_args", False)
    agent, path = exported(tmp_path, sampled, batch=8, dynamo=True)
    assert_plays_as(imported(path), agent)


@pytest.mark.parametrize(
    ("ending", "complaint"),
    [
        (lambda logits, value: logits, "pass --kind"),
        (lambda logits, value: (logits.sigmoid(), value), "pass --kind"),
        (lambda logits, value: (value + logits - logits.mean(1, keepdim=True), value), "pass --kind"),
        (lambda logits, value: (logits, -logits, value), "pass --logits"),
        (lambda logits, value: (logits, logits.argmin(1), value), "not the one with the highest score; pass --logits"),
        (lambda logits, value: (logits.argmax(1) + 1, value), "not the one with the highest score; export"),
        (lambda logits, value: ((logits + torch.rand_like(logits) / 99).argmax(1), value), "does not sample from"),
        (lambda logits, value: (logits * torch.rand_like(logits), value), "random; export it again in eval mode"),
        (lambda logits, value: (logits + logits.mean(0), value), "differently in a batch"),
        (lambda logits, value: value, "with its logits as an output"),
        (lambda logits, value: (logits[:, :5], value), "pong has 6 actions, but the policy chooses among 5"),
    ],
)
def test_what_would_act_otherwise_is_refused_with_a_remedy(ending, complaint, tmp_path):
    with pytest.raises(InvalidArgument, match=complaint):
        imported(exported(tmp_path, ending)[1])


@pytest.mark.parametrize("kind", ["logits", "q-values"])
def test_what_is_ambiguous_is_asked_for(kind, tmp_path):
    torch.manual_seed(0)
    linear, frames = nn.Sequential(nn.Flatten(), nn.Linear(4 * 84 * 84, 6)), observations(9)
    axes = {"input": {0: "n", 1: "a", 2: "b", 3: "c"}}
    path = export(linear, torch.zeros(2, 84, 84, 4), tmp_path / "foreign.onnx", dynamic_axes=axes)
    with pytest.raises(InvalidArgument, match="--layout"):
        imported(path)
    with pytest.raises(InvalidArgument, match="no probabilities"):
        imported(path, layout="nhwc", kind="probabilities")
    logits, values = imported(path, layout="nhwc", kind=kind).run(frames)
    wanted = linear(torch.tensor(frames).permute(0, 2, 3, 1) / 255).detach()
    chances = np.eye(6)[wanted.argmax(1)] if kind == "q-values" else wanted.softmax(1)
    np.testing.assert_allclose(probabilities(logits), chances, atol=1e-4)
    assert not values.any()


def test_a_second_input_matters_only_if_the_action_depends_on_it(tmp_path):
    agent, example = Agent(lambda logits, value: logits), (torch.zeros(1, 4, 84, 84), torch.zeros(1))
    # RLlib's feed-forward models hand a dummy state back.
    path = export(Call(agent, lambda agent, x, state: (agent(x), state)), example, tmp_path / "foreign.onnx")
    assert_plays_as(imported(path, kind="logits"), agent, has_value=False)
    export(Call(agent, lambda agent, x, state: (agent(x) + state, agent.heads(x)[1])), example, path)
    with pytest.raises(InvalidArgument, match="recurrent"):
        imported(path, kind="logits")


# How each is made from our [N, stack, height, width, 3], and how it becomes the agent's [N, 12, height, width].
COLOUR_LAYOUTS = {
    "stacked first": (lambda x: x.movedim(4, 2).flatten(1, 2), lambda x: x),
    "stacked last": (lambda x: torch.cat(x.unbind(1), -1), lambda x: x.permute(0, 3, 1, 2)),
    "frames of planes": (lambda x: x.movedim(4, 2), lambda x: x.flatten(1, 2)),
    "frames of pixels": (lambda x: x, lambda x: x.permute(0, 1, 4, 2, 3).flatten(1, 2)),
}


@pytest.mark.parametrize("layout", COLOUR_LAYOUTS)
def test_colour_frames(layout, tmp_path):
    arrange, to_planes = COLOUR_LAYOUTS[layout]
    agent, frames = Agent(ENDINGS["logits"], planes=12), observations(5, color=True)
    foreign, fed = Call(agent, lambda agent, x: agent(to_planes(x))), arrange(torch.tensor(frames)) / 255
    path = export(foreign, fed[:1], tmp_path / "foreign.onnx")
    with pytest.raises(InvalidArgument, match="pass --color"):
        imported(path)
    np.testing.assert_allclose(imported(path, color=True).run(frames)[0], foreign(fed)[0].detach(), atol=1e-4)


def test_all_18_actions(tmp_path):
    agent, path = exported(tmp_path, actions=18)
    model = imported(path)
    assert_plays_as(model, agent)
    assert [action.ale_code for action in model.spec.game.actions] == list(range(18))
    assert model.spec.to_dict()["format_version"] == 2
    emulators = Emulators(model.spec.game, 1)
    emulators.reset(0)
    assert emulators.step(np.array([17])).frames.any()


@pytest.mark.parametrize(("values", "ends"), [({}, True), ({"fire_after_life": False}, False)])
def test_a_breakout_policy_that_never_fires_does_not_idle(values, ends, tmp_path):
    emulators = Emulators(imported(exported(tmp_path, actions=4)[1], "breakout", **values).spec.game, 1)
    emulators.reset(0)
    assert any(emulators.step(np.array([0])).terminated[0] for _ in range(400)) == ends


def test_weights_are_read_only_from_beside_the_model(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    agent, path = exported(folder)
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="weights")
    assert_plays_as(imported(path), agent)
    with pytest.raises(InvalidArgument, match="would overwrite its weights"):
        imported(path, out=folder / "weights")

    elsewhere = (folder / "weights").rename(tmp_path / "weights")
    (folder / "link").symlink_to(elsewhere)
    (folder / "short").write_bytes(elsewhere.read_bytes()[:2000])
    model = onnx.load(path, load_external_data=False)
    for location, complaint in [
        ("weights", "is missing"),
        ("../weights", "only a plain file beside"),
        (str(elsewhere), "only a plain file beside"),
        ("link", "only a plain file beside"),
        ("short", "cannot"),
    ]:
        for entry in (entry for tensor in model.graph.initializer for entry in tensor.external_data):
            entry.value = location if entry.key == "location" else entry.value
        path.write_bytes(model.SerializeToString())
        with pytest.raises(InvalidArgument, match=complaint):
            imported(path)


def test_a_torch_checkpoint_is_named_for_what_it_is(tmp_path):
    torch.save(Agent(None).state_dict(), tmp_path / "agent.pt")
    with pytest.raises(InvalidArgument, match="export it to ONNX"):
        imported(tmp_path / "agent.pt")


def test_an_imported_policy_can_be_quantised(tmp_path):
    network = nn.Sequential(nn.Conv2d(4, 8, 8, 4), nn.ReLU(), nn.Flatten(), nn.Linear(3200, 6))
    network[0].weight.data /= 25
    model = imported(export(network, torch.zeros(1, 4, 84, 84), tmp_path / "foreign.onnx"), scale="raw", kind="logits")
    small = quantize((tmp_path / "out.onnx").read_bytes(), observations(64))
    assert agreement(model, load_model(small), observations(64)).overlap > 0.95
