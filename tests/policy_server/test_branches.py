"""Choosing among several branches, and only among what is legal."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from playfield.data.state import first_columns
from playfield_policy_server.inference.sampling import choose, make_draws, probabilities


@given(st.lists(st.integers(1, 5), min_size=2, max_size=4), st.integers(0, 999), st.booleans())
def test_only_legal_actions_are_chosen_however_much_the_others_are_liked(branches, seed, greedy):
    rng = np.random.default_rng(seed)
    legal = rng.random((50, sum(branches))) < 0.3
    legal[np.arange(50)[:, None], first_columns(branches) + rng.integers(branches, size=(50, len(branches)))] = True
    logits = np.float32(rng.normal(size=legal.shape) + 1e4 * ~legal)
    actions, log_probs = choose(logits, make_draws(50, greedy, range(50)), branches, legal)
    columns = actions + first_columns(branches)
    assert np.take_along_axis(legal, columns, 1).all()
    chances = np.take_along_axis(probabilities(logits, branches, legal), columns, 1)
    np.testing.assert_allclose(np.exp(log_probs), chances.prod(1), rtol=1e-4)


def test_branches_are_drawn_independently_and_as_likely_as_they_should_be():
    logits = np.log(np.tile(np.float32([1, 3, 2, 2, 4]), (20_000, 1)))
    actions, _ = choose(logits, make_draws(len(logits), False, range(len(logits))), (2, 3))
    shares = np.bincount(actions @ [3, 1]) / len(logits)
    np.testing.assert_allclose(shares, np.outer([0.25, 0.75], [0.25, 0.25, 0.5]).ravel(), atol=0.01)
