import dataclasses
import json

import numpy as np
import pytest
from ale_py.vector_env import AtariVectorEnv
from hypothesis import given
from hypothesis import strategies as st

from playfield.errors import InvalidArgument
from playfield.settings import ALWAYS_STORED, settings_of
from playfield.spec import GameSettings, GameSpec, PolicySpec, Version
from playfield.v1 import spec_pb2
from tests.support.policies import game

FIRST_SETTINGS = ["frame_height", "frame_width", "color", "stack", "action_repeat", "sticky", "noop_max", "max_frames"]
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(Version._fields), inner),
    max_leaves=6,
)


def stored(**changes):
    return PolicySpec(dataclasses.replace(game(), **changes), "ppo", 0, Version("run")).to_dict()


def test_a_newer_setting_means_the_same_when_absent_from_a_file_and_from_a_message():
    newer = {name: known.absent for name, known in settings_of(GameSettings).items() if name not in FIRST_SETTINGS}
    assert ALWAYS_STORED not in newer.values()
    assert stored().keys().isdisjoint(newer)
    for spec in (PolicySpec.from_json(json.dumps(stored())).game, GameSpec.from_proto(spec_pb2.GameSpec())):
        assert {name: getattr(spec, name) for name in newer} == newer


@pytest.mark.parametrize(
    ("changes", "format_version"),
    [
        ({}, 1),
        ({"color": True, "max_pool": False, "action_repeat": 1}, 1),
        *(({name: value}, 2) for name, value in [("max_pool", False), ("planes", 4), ("channels", "first")]),
        *(({name: value}, 2) for name, value in [("pixel_max", 1), ("all_actions", True), ("fire_after_life", True)]),
    ],
)
def test_a_file_is_of_the_oldest_format_that_describes_it(changes, format_version):
    assert stored(**changes)["format_version"] == format_version
    assert PolicySpec.from_json(json.dumps(stored(**changes))).game == dataclasses.replace(game(), **changes)


@pytest.mark.parametrize(
    "text",
    [
        "[" * 100_000,
        "9" * 5000,
        "[]",
        *(
            json.dumps(stored() | change)
            for change in [
                {"action_names": [], "ale_codes": []},
                {"action_names": "abcdef"},
                {"ale_codes": [99] * 6},
                {"steps": 10**30},
                {"game": None},
                {"game": "\ud800"},
                {"planes": 10**9},
                {"planes": 100, "stack": 16},
                {"format_version": 3},
            ]
        ),
    ],
    ids=lambda text: "",
)
def test_unsound_metadata_is_refused(text):
    with pytest.raises(InvalidArgument, match="metadata"):
        PolicySpec.from_json(text)


@pytest.mark.parametrize("key", sorted({*stored(), *settings_of(GameSettings), "planes"}))
@given(value=JSON)
def test_any_value_in_the_metadata_is_read_or_refused_in_a_line(key, value):
    try:
        told = str(PolicySpec.from_json(json.dumps(stored() | {key: value})).game)
    except InvalidArgument as error:
        told = str(error)
    assert told.isprintable()


@pytest.mark.parametrize(
    ("name", "told", "frames"),
    [("pong", "starts with FIRE and 0 to 3 no-ops", range(1, 5)), ("freeway", "starts with 0 to 4 no-ops", range(5))],
)
def test_the_start_of_a_game_is_told_truly(name, told, frames):
    assert told in str(game(name, noop_max=5))
    env = AtariVectorEnv(name, 1, noop_max=5)
    env.reset(seed=0)
    played = np.array([env.reset()[1]["episode_frame_number"][0] for _ in range(40)])
    assert set(played) == set(frames)
