"""Observations and actions as other people's games have them."""

import json
from typing import ClassVar

import av
import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from hypothesis import given
from hypothesis import strategies as st

from playfield.errors import InvalidArgument, PlayfieldError
from playfield.keywords import as_arguments, as_keywords
from playfield.spec import GameSettings, PolicySpec, Version
from playfield_env_client.evaluation import Game
from playfield_env_client.games import game_spec, try_game
from playfield_env_client.random_play import random_observations, random_score
from tests.support.odd_games import spec_of, started, video_of
from tests.support.small_games import Dials, Noughts


def sampling(observation_space, action_space=None, mask=None):
    class Sampling(gymnasium.Env):
        def __init__(self):
            self.observation_space, self.action_space = observation_space, action_space or Discrete(2)

        def reset(self, *, seed=None, options=None):
            return observation_space.sample(), {} if mask is None else {"action_mask": mask}

        def step(self, action):
            assert self.action_space.contains(action)
            observation, info = self.reset()
            return observation, 0.0, False, False, info

    return Sampling


@pytest.mark.parametrize(
    ("space", "frame", "features"),
    [
        (Box(-np.inf, np.inf, (4,)), (0, 0), 4),
        (Discrete(16), (0, 0), 16),
        (MultiDiscrete([3, 4]), (0, 0), 7),
        (Box(-np.inf, np.inf, (5, 5)), (0, 0), 25),
        (Box(-1, 1, (5, 5)), (0, 0), 25),
        (Box(0, 65536, (6, 6), np.int64), (0, 0), 36),
        (Box(0, 1, (10, 10, 4), bool), (10, 10, 4), 0),
        (Box(0, 1, (17, 9, 9), np.float64), (9, 9, 17), 0),
        (Box(0, 1, (5, 5, 200), np.float32), (5, 5, 200), 0),
        (Box(-1, 1, (6, 7), np.int8), (6, 7), 0),
        (MultiBinary([2, 6, 7]), (6, 7, 2), 0),
        (Box(0, 255, (3, 200, 120), np.uint8), (84, 84, 3), 0),
        (Dict(big=Box(0, 255, (64, 64), np.uint8), map=Box(0, 9, (5, 5), np.uint8), at=Discrete(3)), (64, 64), 28),
    ],
)
def test_an_observation_is_read_by_its_shape_and_its_spec_survives_a_file(space, frame, features):
    spec = spec_of(sampling(space))
    assert (spec.frame_shape, spec.features) == (frame, features)
    observations, state = random_observations(spec, 3)
    assert observations.shape == (3, *spec.observation_shape)
    assert np.shape(state.features) == ((3, features) if features else ())
    assert PolicySpec.from_json(json.dumps(PolicySpec(spec, "ppo", 0, Version()).to_dict())).game == spec


def test_each_part_of_a_dict_goes_where_it_is_said_to():
    spec = spec_of(Dials)
    assert try_game(spec).parts == "the screen: lamp; features: sensors.0, sensors.1; left out: note"
    emulators, (observation, _) = started(spec, seed=5), Dials().reset(seed=5)
    expected = spaces.flatten(Dials.observation_space["sensors"], observation["sensors"])
    np.testing.assert_array_equal(emulators.state.features[0], expected.astype(np.float32))
    np.testing.assert_array_equal(
        emulators.observations[0, -1], np.where(observation["lamp"] > 0, 191, 0).transpose(1, 2, 0)
    )
    assert emulators.state.legal.tolist() == [[False, True, True, True, True]]


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (sampling(spaces.Text(5)), "observes a Text; expected images, vectors"),
        (sampling(Discrete(2), Box(-1, 1, (2,))), "continuous actions"),
        (sampling(Discrete(2), MultiBinary(70)), r"2\^62 combinations"),
        (sampling(Box(-np.inf, np.inf, (300, 300))), "declare one finite low and high"),
        (sampling(Discrete(2), mask=[1, 0, 1]), "mask of 3 int64 values; expected 2"),
        (sampling(Discrete(2), mask=[0, 0]), "no legal action"),
        (sampling(Discrete(2), MultiBinary(2), mask=np.int8([1, 2])), "off then on for each button"),
    ],
)
def test_what_cannot_be_learned_is_refused(make, complaint):
    with pytest.raises(InvalidArgument, match=complaint):
        try_game(spec_of(make))


@pytest.mark.parametrize("env", [Dials, Noughts])
def test_no_illegal_action_comes_from_trials_noops_repeats_sticky_actions_or_a_caller(env):
    spec = spec_of(env, noop_max=2, action_repeat=3, sticky=0.5)
    try_game(spec)
    assert random_score(spec) is not None
    emulators = started(spec_of(env))
    if env is Noughts:
        emulators.step(np.array([0]))
    with pytest.raises(PlayfieldError, match="is not legal"):
        emulators.step(np.zeros((1, 2) if spec.branches else 1, np.int64))


def test_random_play_scores_what_it_should():
    assert random_score(spec_of(Dials)) == pytest.approx(8, abs=1)


LITERALS = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=9),
    lambda inner: st.lists(inner, max_size=3) | st.tuples(inner) | st.dictionaries(st.integers(), inner, max_size=2),
    max_leaves=5,
)


@given(LITERALS)
def test_an_argument_comes_back_as_it_was(value):
    assert repr(as_arguments(as_keywords(as_keywords({"key": value})))) == repr({"key": value})


def test_arguments_are_read_as_people_type_them():
    typed = ["size = 6", "map=8x8", "slippery=false", "wrap=True", 'config={"fast": true}', "size=7"]
    expected = {"config": {"fast": True}, "map": "8x8", "size": 7, "slippery": False, "wrap": True}
    assert as_arguments(as_keywords(typed)) == expected
    with pytest.raises(InvalidArgument, match="expected KEY=VALUE"):
        as_keywords("size")


def test_a_roms_mode_changes_the_game_and_its_usual_mode_is_ale_pys_own():
    def frames(*env_args):
        spec = game_spec("freeway", GameSettings(noop_max=0, env_args=env_args))
        emulators = started(spec)
        return spec, np.array([emulators.step(np.array([1])).frames[0] for _ in range(20)])

    (_, plain), (_, usual), (spec, other) = frames(), frames("mode=0"), frames("full_action_space=True", "mode=3")
    np.testing.assert_array_equal(usual, plain)
    assert (other != plain).any()
    assert (len(spec.actions), spec.env_args) == (18, ("mode=3",))
    with pytest.raises(InvalidArgument, match=r"mode of freeway must be one of 0, 1, .* not 9"):
        frames("mode=9")


def test_a_video_is_the_envs_own_rendering_at_its_own_rate_and_enlarged(tmp_path):
    class Drawn(Noughts):
        metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 4}

        def __init__(self, render_mode=None):
            self.render_mode = render_mode

        def render(self):
            return np.full((10, 20, 3), (0.0, 1.0, 0.0))

    pictures = video_of(tmp_path / "game.mp4", spec_of(Drawn), Game(0, [4]))
    assert pictures.shape == (2, 160, 320, 3)
    np.testing.assert_allclose(pictures.mean((0, 1, 2)), [0, 255, 0], atol=4)
    with av.open(tmp_path / "game.mp4") as container:
        assert container.streams.video[0].base_rate == 4
