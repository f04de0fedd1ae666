"""Policies and observations to test with."""

import dataclasses
import functools
import json

import numpy as np
import onnx
from onnx import helper, numpy_helper

from playfield.data.rollout import Rollout, RolloutBuilder, Step
from playfield.data.state import action_numbers
from playfield.signature import signature
from playfield.spec import METADATA_KEY, GameSettings, PolicySpec, Version
from playfield_env_client.actor import record
from playfield_env_client.games import game_spec
from playfield_env_client.random_play import random_observations


@functools.cache
def game(name="pong", **settings):
    return game_spec(name, GameSettings(**settings))


@functools.cache
def observations(count, name="pong", **settings):
    return random_observations(game(name, **settings), count)[0]


def fixed_policy(spec=None, logits=None, update=0, weight=1.0):
    """Always the given logits. Its value is `weight` times the first pixel, so a row can be traced to its caller."""
    spec = spec or game()
    logits = np.zeros(len(spec.actions)) if logits is None else logits
    constants = {"first": np.array([0]), "weight": np.float32([weight]), "none": np.zeros((1, len(logits)), np.float32)}
    nodes = [
        helper.make_node("Flatten", ["observations"], ["flat"]),
        helper.make_node("Gather", ["flat", "first"], ["byte"], axis=1),
        helper.make_node("Cast", ["byte"], ["pixel"], to=onnx.TensorProto.FLOAT),
        helper.make_node("Gemm", ["pixel", "none", "bias"], ["logits"]),
        helper.make_node("MatMul", ["pixel", "weight"], ["value"]),
    ]
    tensors = [
        numpy_helper.from_array(array, name) for name, array in {**constants, "bias": np.float32(logits)}.items()
    ]
    graph = helper.make_graph(nodes, "fixed", *signature(spec), tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(
        model, {METADATA_KEY: json.dumps(PolicySpec(spec, "fixed", 0, Version("run", 1, update)).to_dict())}
    )
    return model.SerializeToString()


def always(action, spec=None, **options):
    spec = spec or game()
    return fixed_policy(spec, np.where(np.arange(len(spec.actions)) == action, 0, -50), **options)


def collect(emulators, builders, steps, choose, spec=None):
    """Rollout messages of real play. `choose` gives actions, log-probabilities and values for observations."""
    for _ in range(steps):
        actions, *estimates = choose(emulators.observations, emulators.state)
        outcome = emulators.step(actions)
        numbers = action_numbers(actions, spec) if spec else actions
        columns = [column.tolist() for column in (numbers, *estimates, *outcome[:4])]
        record(builders, [Step(0, *row) for row in zip(*columns, strict=True)], outcome, emulators)
    return [builder.finish() for builder in builders]


def blank_rollout(spec, steps, update=0, ends=False):
    builder = RolloutBuilder(observation := np.zeros(spec.observation_shape, np.uint8))
    for index in range(steps):
        builder.add(
            Step(update, 0, -1.0, 0.0, 1.0, False, ends and index == steps - 1, False), observation[-1], observation
        )
    return builder.finish()


def noise_rollouts(spec, count, steps, seed=0):
    rng, blank = np.random.default_rng(seed), Rollout.decode(blank_rollout(spec, steps), spec, steps)
    return [
        dataclasses.replace(
            blank,
            frames=rng.integers(256, size=blank.frames.shape, dtype=np.uint8),
            actions=rng.integers(len(spec.actions), size=steps),
            rewards=rng.integers(-1, 2, size=steps).astype(np.float32),
        )
        for _ in range(count)
    ]
