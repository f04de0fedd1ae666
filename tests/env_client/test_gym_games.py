import inspect
import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Discrete

from playfield.errors import InvalidArgument
from playfield_env_client import global_random
from playfield_env_client.env_failures import EnvFailed
from playfield_env_client.evaluation import Game
from playfield_env_client.games import resolve_game, try_game
from tests.support.odd_games import Dice, Plain, Slides, spec_of, started, video_of
from tests.support.policies import game
from tests.support.toys import LOCK, MATCH

NATIVE = {"frame_height": 36, "frame_width": 36}


def first_two_frames(*screens, high=None, **settings):
    emulators = started(spec_of(lambda: Slides(*screens, high=high), **settings))
    return emulators.observations[0, -1], emulators.step(np.array([0])).frames[0]


def noise(*shape):
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


def test_colour_is_kept_by_default_and_grey_stays_grey():
    equally_bright = [np.full((36, 36, 3), colour, np.uint8) for colour in [(255, 0, 0), (0, 130, 0)]]
    assert [frame[0, 0].tolist() for frame in first_two_frames(*equally_bright)] == [[255, 0, 0], [0, 130, 0]]
    np.testing.assert_array_equal(*first_two_frames(*equally_bright, color=False))
    assert resolve_game(MATCH).defaults["color"] and resolve_game("mine", outside=True).defaults["color"]
    assert "color" not in resolve_game(LOCK).defaults
    assert first_two_frames(*noise(2, 36, 36, 1))[0].shape == (36, 36)


@pytest.mark.parametrize(("side", "high"), [(200, 1), (200, 255), (600, 3)])
def test_one_pixel_of_a_small_palette_survives_resizing(side, high):
    screens = np.zeros((2, side, side), np.uint8)
    screens[1, 101, 77] = 1
    blank, dotted = first_two_frames(*screens, high=high)
    assert dotted.any() and not blank.any()


def test_every_column_of_a_wide_strip_is_seen():
    screens = np.zeros((300, 20, 300), np.uint8)
    screens[np.arange(300), :, np.arange(300)] = 255
    emulators = started(spec_of(lambda: Slides(*screens)))
    assert all(emulators.step(np.array([0])).frames.any() for _ in range(299))


def test_a_step_that_does_not_mention_lives_loses_none():
    infos = iter([{"lives": 3}, {}, {"lives": 2}, {}])
    emulators = started(spec_of(changed_step(lambda *result: (*result[:4], next(infos)))))
    assert [emulators.step(np.array([0])).life_lost[0] for _ in range(4)] == [False, False, True, False]


def test_a_dark_thing_that_moves_survives_action_repeat():
    screens = np.full((3, 36, 36), 255, np.uint8)
    screens[1, 5, 5] = screens[2, 5, 6] = 0
    np.testing.assert_array_equal(first_two_frames(*screens, action_repeat=2, **NATIVE)[1], screens[2])
    assert first_two_frames(*screens, action_repeat=2, max_pool=True, **NATIVE)[1].all()


@pytest.mark.parametrize(
    ("shape", "flags"),
    [
        ((84, 84, 4), "picture if it is RGBA.*last if it is 4 planes"),
        ((10, 10, 10), "last if it is 10 planes.*first if it is 10 planes"),
        ((6, 7, 8), "last if it is 8 planes.*first if it is 6 planes"),
        ((3, 40, 3), "picture.*first"),
    ],
)
def test_an_ambiguous_shape_is_refused_with_the_flag_that_settles_it(shape, flags):
    with pytest.raises(InvalidArgument, match=f"ambiguous.*{flags}"):
        spec_of(lambda: Slides(*noise(2, *shape)))


@pytest.mark.parametrize(
    ("shape", "channels", "seen"),
    [
        ((36, 36, 4), "picture", lambda screen: screen[..., :3]),
        ((36, 36, 4), "last", lambda screen: screen),
        ((36, 36, 2), "last", lambda screen: screen),
        ((36, 36, 9), "last", lambda screen: screen),
        ((1, 36, 36), "first", lambda screen: screen[0]),
        ((3, 36, 36), "first", lambda screen: screen.transpose(1, 2, 0)),
        ((4, 36, 36), "first", lambda screen: screen.transpose(1, 2, 0)),
    ],
)
def test_each_reading_of_the_channels_keeps_what_it_should(shape, channels, seen, tmp_path):
    screens = noise(3, *shape)
    frames = first_two_frames(*screens, channels=channels, **NATIVE)
    np.testing.assert_array_equal(frames, [seen(screen) for screen in screens[:2]])
    spec = spec_of(lambda: Slides(*screens), channels=channels, frame_height=40, frame_width=50)
    assert started(spec).observations.shape[1:] == spec.observation_shape
    assert video_of(tmp_path / "game.gif", spec, Game(0, [1, 1], 2.0)).shape == (3, 324, 324, 3)


@pytest.mark.parametrize("side", [10, 100])
def test_each_boolean_plane_is_seen_and_shown(side, tmp_path):
    screens = np.eye(7, dtype=bool)[:, None, None].repeat(side, 1).repeat(side, 2)
    spec = spec_of(lambda: Slides(*screens), channels="last")
    emulators = started(spec)
    frames = [emulators.step(np.array([0])).frames[0, 0, 0] for _ in range(6)]
    np.testing.assert_array_equal(frames, 255 * np.eye(7)[1:])
    colours = video_of(tmp_path / "game.gif", spec, Game(0, [0] * 6))[:, 0, 0]
    assert len(np.unique(colours, axis=0)) == 7


def changed_step(change, after=0):
    class Changed(Plain):
        steps = 0

        def step(self, action):
            self.steps += 1
            result = super().step(action)
            return change(*result) if self.steps > after else result

    return Changed


MISTAKES = {
    r"returned float64 \[36, 36\].*is uint8": lambda screen, *rest: (screen / 255, *rest),
    r"returned uint8 \[35, 36\]": lambda screen, *rest: (screen[1:], *rest),
    "returned a NoneType as an observation": lambda screen, *rest: (None, *rest),
    "five values": lambda screen, reward, terminated, truncated, info: (screen, reward, terminated, info),
    "reward nan": lambda screen, reward, *rest: (screen, float("nan"), *rest),
    r"reward array\(\[1, 2": lambda screen, reward, *rest: (screen, np.array([1, 2]), *rest),
    "reward None": lambda screen, reward, *rest: (screen, None, *rest),
    "as its info": lambda *result: (*result[:4], None),
    r"step: KeyError: 'door' \(.*test_gym_games.py, line \d+\)": lambda *result: {}["door"],
    r"step: SystemExit \(.*test_gym_games.py": lambda *result: sys.exit(),
}


@pytest.mark.parametrize("complaint", MISTAKES)
def test_a_mistake_is_named_in_the_trial_or_whenever_it_comes(complaint):
    with pytest.raises(InvalidArgument, match=complaint) as refused:
        try_game(spec_of(changed_step(MISTAKES[complaint]), max_episode_steps=50))
    assert "\n" not in str(refused.value)
    try_game(spec := spec_of(changed_step(MISTAKES[complaint], after=20)))
    emulators = started(spec)
    with pytest.raises(EnvFailed, match=complaint):
        for _ in range(21):
            emulators.step(np.array([0]))


def test_values_beyond_the_declared_bounds_are_a_mistake():
    with pytest.raises(InvalidArgument, match=r"values from 0 to 255 .* from 0 to 1"):
        try_game(spec_of(lambda: Slides(*noise(2, 84, 84), high=1)))


def test_an_env_that_cannot_be_made_or_reset_is_explained():
    class NeedsSize(Plain):
        def __init__(self, size): ...

    class OldReset(Plain):
        def reset(self, *, seed=None, options=None):
            return super().reset()[0]

    class Alone(Plain):
        busy = threading.Lock()

        def __init__(self):
            super().__init__()
            if not self.busy.acquire(blocking=False):
                raise RuntimeError("the emulator is in use")

        def close(self):
            self.busy.release()

    class Broken(Plain):
        def __init__(self):
            len(None)

    line = inspect.getsourcelines(Broken)[1] + 2
    for env, complaint in [
        (NeedsSize, "missing 1 required positional argument: 'size'"),
        (OldReset, "reset must return two values"),
        (Broken, rf"has no len.*test_gym_games.py, line {line}\)"),
    ]:
        with pytest.raises(InvalidArgument, match=complaint):
            try_game(spec_of(env))
    assert not try_game(spec_of(Alone)).shares_process
    assert not Alone.busy.locked()


def test_a_module_that_fails_is_explained(tmp_path, monkeypatch):
    (tmp_path / "failing_games.py").write_text("size = 0\n1 / size\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InvalidArgument, match=r"ZeroDivisionError.*failing_games.py, line 2"):
        resolve_game("failing_games:Maze-v0")


def play(spec, count, seed):
    emulators = started(spec, count, seed)
    outcomes = [emulators.step(np.zeros(count, np.int64)) for _ in range(150)]
    return np.array([np.column_stack([outcome.rewards, outcome.frames[:, 0]]) for outcome in outcomes])


def test_an_env_that_draws_from_global_generators_repeats_from_its_own_seed(tmp_path, monkeypatch):
    monkeypatch.setattr(global_random, "_PROBATION_STEPS", 10)
    spec = spec_of(Dice, **NATIVE)
    random.seed(1), np.random.seed(1)
    alone = np.concatenate([play(spec, 1, seed) for seed in range(4)], axis=1)
    assert (random.random(), np.random.random()) == (random.Random(1).random(), np.random.RandomState(1).random())
    assert len(set(alone[0, :, 1])) == 4

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(2) as pool:
            groups = list(pool.map(lambda seed: play(spec, 2, seed), [0, 2]))
    finally:
        sys.setswitchinterval(interval)
    np.testing.assert_array_equal(np.concatenate(groups, axis=1), alone)
    assert len(video_of(tmp_path / "game.mp4", spec, Game(3, [0] * 5, sum(alone[:5, 3, 0].tolist())))) == 6


def test_envs_that_never_draw_come_to_step_side_by_side(monkeypatch):
    monkeypatch.setattr(global_random, "_PROBATION_STEPS", 1)
    both = threading.Barrier(2, timeout=5)
    spec = spec_of(changed_step(lambda screen, reward, *rest: (screen, both.wait(), *rest), after=1))
    groups = [started(spec), started(spec)]
    for group in groups:
        group.step(np.array([0]))
    with ThreadPoolExecutor(2) as pool:
        assert set(pool.map(lambda group: group.step(np.array([0])).rewards[0], groups)) == {0, 1}


def test_sticky_actions_and_noops_repeat_though_the_env_ignores_its_seed():
    spec = spec_of(Plain, sticky=0.5, noop_max=3)
    rewards = [
        [emulators.step(np.array([step % 2])).rewards[0] for step in range(60)]
        for emulators in (started(spec), started(spec))
    ]
    assert rewards[0] == rewards[1] != [0, 1] * 30


def test_wrapped_actions_are_counted_and_named_truly():
    def pong():
        return gymnasium.make("ALE/Pong-v5")

    def with_actions(*codes):
        return gymnasium.wrappers.TransformAction(pong(), codes.__getitem__, Discrete(len(codes)))

    def names(make):
        try_game(spec := spec_of(make), instances=1)
        return [action.name for action in spec.actions]

    assert names(pong)[:3] == ["NOOP", "FIRE", "RIGHT"]
    assert names(lambda: with_actions(0, 2, 3)) == ["0", "1", "2"]
    assert "FIRE" not in names(lambda: with_actions(5, 4, 3, 2, 1, 0))


def test_the_numbers_of_a_games_last_info_are_reported():
    info = {"won": np.True_, "depth": np.int8(3), "time": np.array(1.5), "map": np.ones(2), "name": "x", "bad": np.inf}
    emulators = started(spec_of(changed_step(lambda *result: (*result[:4], info))), 2)
    numbers = {"won": 1, "depth": 3, "time": 1.5}
    assert [emulators.step(np.array([0, 0])).infos for _ in range(5)] == [{}] * 4 + [{0: numbers, 1: numbers}]


@pytest.mark.parametrize(("name", "size"), [("pong", (210, 160)), ("adventure", (250, 160))])
def test_a_roms_video_has_its_own_screens_size(name, size, tmp_path):
    assert video_of(tmp_path / "game.gif", game(name), Game(0, [0, 0])).shape == (3, *size, 3)
