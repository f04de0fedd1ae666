import contextlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from ale_py.vector_env import AtariVectorEnv

from playfield.data.frames import convert, make_frame
from playfield.data.rollout import RolloutBuilder
from playfield.errors import InvalidArgument, PlayfieldError
from playfield_env_client.actor import group_sizes
from playfield_env_client.emulators import Emulators
from playfield_env_client.games import atari_games, resolve_game
from playfield_env_client.scores import human_normalized, mean_interval
from tests.support.policies import collect, game
from tests.support.screens import bare_emulator, hold, restart
from tests.support.toys import MATCH, SMALL


@pytest.mark.parametrize(
    ("typed", "name", "sticky"),
    [
        *(
            (typed, "pong", 0)
            for typed in ("pong", " PONG ", "PongNoFrameskip-v4", "pongnoframeskip_v4", "PongDeterministic-v4")
        ),
        *((typed, "ms_pacman", 0) for typed in ("ms_pacman", "MsPacman", "Ms. Pac-Man", "ms pacman")),
        *((typed, "ms_pacman", 0.25) for typed in ("ALE/MsPacman-v5", "ale/mspacman-V5", "ale_py:ALE/MsPacman-v5")),
        ("Montezuma\N{RIGHT SINGLE QUOTATION MARK}s Revenge", "montezuma_revenge", 0),
        ("Q*bert", "qbert", 0),
        ("H.E.R.O.", "hero", 0),
        ("Up'n Down", "up_n_down", 0),
        ("Pitfall II", "pitfall2", 0),
    ],
)
def test_names_as_people_type_them(typed, name, sticky):
    assert resolve_game(typed)[:2] == (name, {"sticky": sticky})


@pytest.mark.parametrize(
    ("typed", "complaint"),
    [
        ("brekout", "did you mean 'breakout'"),
        ("Joust", "no one-player mode"),
        ("nowhere:Game-v0", "cannot import nowhere"),
        ("tests.support.toys:Steering-v0", "has continuous actions"),
        ("tests.support.toys:Mach-v0", "did you mean 'Match-v0'"),
    ],
)
def test_unusable_games_are_explained(typed, complaint):
    with pytest.raises(InvalidArgument, match=complaint):
        game(resolve_game(typed).name)


@pytest.mark.soak
def test_every_rom_starts_and_steps():
    def shape(name):
        assert resolve_game(name.title().replace("_", " ")).name == name
        with contextlib.closing(Emulators(game(name), 1)) as emulators:
            emulators.reset(0)
            for action in range(len(game(name).actions)):
                emulators.step(np.array([action]))
            return emulators.observations.shape

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(shape, atari_games())) == [(1, 4, 84, 84)] * 104


def test_air_raids_frames_come_from_its_grey_screens_and_never_from_rgb():
    spec, ale = game("air_raid", noop_max=0), bare_emulator("air_raid")
    emulators = Emulators(spec, 1)
    emulators.reset(0)
    restart(ale)
    frame = make_frame([convert(ale.getScreenGrayscale(), "grey", spec)], spec)
    np.testing.assert_array_equal(frame, emulators.observations[0, -1])
    with pytest.raises(InvalidArgument, match="PIXEL_FORMAT_GREY"):
        convert(ale.getScreenRGB(), "rgb", spec)


def test_default_observations_are_ale_pys():
    ours, theirs, rng = Emulators(game("breakout"), 2), AtariVectorEnv("breakout", 2), np.random.default_rng(0)
    ours.reset(5)
    np.testing.assert_array_equal(ours.observations, theirs.reset(seed=5)[0])
    for actions in rng.integers(4, size=(60, 2)):
        ours.step(actions)
        np.testing.assert_array_equal(ours.observations, theirs.step(actions)[0])


def test_the_score_is_a_bare_emulators_whole_game_total():
    spec, rng = game("ms_pacman", noop_max=0), np.random.default_rng(0)
    emulators, ale = Emulators(spec, 1), bare_emulator("ms_pacman")
    emulators.reset(0)
    builders, rollouts = [RolloutBuilder(emulators.observations[0])], []
    while not (rollouts and rollouts[-1].scores):
        rollouts += collect(emulators, builders, 32, lambda *_: (rng.integers(9, size=1), *np.zeros((2, 1))))
    restart(ale)
    rewards = [hold(ale, spec.actions[action].ale_code)[0] for rollout in rollouts for action in rollout.actions]
    assert ale.game_over()
    assert list(rollouts[-1].scores) == [sum(rewards)]
    assert max(rewards) >= 10
    assert sum(sum(rollout.life_lost) for rollout in rollouts) == 3


def test_a_capped_game_keeps_its_final_frame_and_the_next_starts_clean():
    emulators = Emulators(game(max_frames=200, frame_height=80, frame_width=80, color=True), 1)
    emulators.reset(0)
    outcomes = [emulators.step(np.array([2])) for _ in range(50)]
    assert [outcome.truncated[0] for outcome in outcomes] == [False] * 49 + [True]
    assert emulators.observations.shape == (1, 4, 80, 80, 3)
    assert not emulators.observations[0, :3].any()
    assert not np.array_equal(outcomes[-1].frames[0], emulators.observations[0, -1])


def test_an_action_out_of_range_is_an_error_not_a_hang():
    emulators = Emulators(game(), 1)
    emulators.reset(0)
    with pytest.raises(PlayfieldError, match=r"0 to 5, got \[6\]"):
        emulators.step(np.array([6]))


def test_a_gymnasium_env_repeats_actions_once():
    emulators = Emulators(game(MATCH, **SMALL, action_repeat=4, noop_max=0), 2)
    emulators.reset(0)
    assert [emulators.step(np.array([0, 1])).terminated.all() for _ in range(4)] == [False, True] * 2


@pytest.mark.parametrize(
    ("envs", "batch", "sizes"), [(32, 32, [16, 16]), (1, 8, [1]), (9, 32, [4, 4, 1]), (3, 1, [1, 1, 1])]
)
def test_group_sizes(envs, batch, sizes):
    assert group_sizes(envs, batch) == sizes


def test_the_number_of_groups_can_be_chosen():
    assert [group_sizes(16, 16, groups) for groups in (1, 4)] == [[16], [4] * 4]


def test_score_statistics():
    assert human_normalized("pong", 14.6) == 1
    assert human_normalized("breakout", 1.7) == 0
    assert human_normalized("tetris", 5) is None
    assert mean_interval([3]) is None
    assert mean_interval([0, 1] * 50) == pytest.approx((0.4, 0.6), abs=0.02)
