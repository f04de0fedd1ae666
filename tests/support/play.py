"""Learning in one process: real emulators, the real policy file and the real learner, with no services between."""

import contextlib

import numpy as np

from playfield.data.rollout import Rollout, RolloutBuilder
from playfield.spec import PolicySpec, Version
from playfield_env_client.emulators import Emulators
from playfield_env_client.games import game_spec, resolve_game
from playfield_policy_server.inference.model import load_model
from playfield_policy_server.inference.sampling import choose
from playfield_trainer.config.resolve import new_config
from playfield_trainer.learning.learner import Learner
from tests.support.policies import collect
from tests.support.toys import SIZE, SMALL


def exported(learner, spec, steps=0, exploring=False):
    return learner.export(PolicySpec(spec, "test", steps, Version()), exploring=exploring)


def learn(name, **given):
    """Yields the kept policy and the batch's scores after each update."""
    named = resolve_game(name, env_args=given.get("env_args", ()))
    sizes = SMALL if named.defaults.get("frame_height", 0) >= SIZE else {}
    config = new_config({"game": named.name, "threads": 1, "device": "cpu", **sizes, **given}, named.defaults)
    spec, rng = game_spec(named.name, config.game), np.random.default_rng(config.run.seed)
    learner, size, length = Learner(spec, config), config.learn.batch_rollouts, config.learn.rollout_steps

    def act(seen, state):
        logits, values = model.run(seen, state.features)
        return *choose(logits, rng.random(len(seen)), spec.branches, state.legal), values

    with contextlib.closing(Emulators(spec, size)) as emulators:
        emulators.reset(1000 * config.run.seed)
        builders = [RolloutBuilder(emulators.observations[row], emulators.state.rows(row)) for row in range(size)]
        for steps in range(0, config.run.steps, size * length):
            model = load_model(exported(learner, spec, steps, exploring=True))
            messages = collect(emulators, builders, length, act, spec)
            learner.update([Rollout.decode(message, spec, length) for message in messages], steps)
            yield lambda: load_model(exported(learner, spec)), [score for one in messages for score in one.scores]


def first_decision(name, **given):
    """The trained policy's logits and value at the start of a game."""
    *_, (policy, _) = learn(name, **given)
    model = policy()
    with contextlib.closing(Emulators(model.spec.game, 1)) as emulator:
        emulator.reset(0)
        logits, values = model.run(emulator.observations, emulator.state.features)
    return logits[0], values[0]
