"""The arithmetic behind published figures."""

import numpy as np

from benchmarks.recipe import TRIALS, curve, read, steps_needed


def test_a_score_is_read_off_a_curve_that_rises():
    step, score = curve("breakout", 0.25)[-1]
    assert steps_needed("breakout", 0.25, score + 1) == (float(step), True)
    assert 200_000 < steps_needed("breakout", 0.25, 12)[0] < 240_000


def test_a_game_that_the_yardstick_did_not_learn_gives_no_multiple():
    assert np.isnan([steps_needed("zaxxon", 0.25, score)[0] for score in (0, 100)]).all()
    for row in read(TRIALS):
        assert np.isnan(steps_needed(row["game"], row["sticky"], row["score"])[0]) == np.isnan(float(row["multiple"]))
