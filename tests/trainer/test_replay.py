import dataclasses
import tracemalloc

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from playfield_trainer.algorithms.batch import Batcher, side_by_side
from playfield_trainer.algorithms.priorities import Priorities
from playfield_trainer.algorithms.replay import Replay
from playfield_trainer.config.resolve import new_config
from playfield_trainer.run.checkpoints import ReplayFiles
from tests.support.policies import game, noise_rollouts

SPEC, STEPS = game(frame_height=36, frame_width=36, stack=3), 5
BATCHER = Batcher(new_config({}).learn, torch.device("cpu"))


def numbered_batch(number):
    """One rollout in which games end at random. Its actions count the steps of all."""
    rng, (plain,) = np.random.default_rng(number), noise_rollouts(SPEC, 1, STEPS)
    ends = rng.integers(4, size=STEPS)
    frames = rng.integers(256, size=(3 + STEPS + (ends == 0).sum(), 36, 36), dtype=np.uint8)
    actions = STEPS * number + np.arange(STEPS)
    rollout = dataclasses.replace(plain, frames=frames, actions=actions, truncated=ends == 0, terminated=ends == 1)
    return BATCHER.batch(side_by_side([rollout]))


def held(replay):
    return sorted(set((replay.sample(200, np.random.default_rng(0)).actions[0] // STEPS).tolist()))


@given(st.integers(1, 9), st.integers(1, 7), st.integers(0, 2**31))
def test_the_newest_rollouts_come_back_as_they_went_in(added, length, seed):
    replay, rng = Replay(4 * STEPS, SPEC, STEPS, BATCHER), np.random.default_rng(seed)
    batches = list(map(numbered_batch, range(added)))
    for batch in batches:
        replay.add(batch)
    assert held(replay) == list(range(added))[-4:]
    whole, stretches = replay.sample(2, rng), replay.sample_steps(3, length, rng)
    assert (whole.actions % STEPS == torch.arange(STEPS)[:, None]).all()
    for sample in (whole, stretches):
        for at in np.ndindex(sample.actions.shape):
            number, step = divmod(sample.actions[at].item(), STEPS)
            source = batches[number]
            for name in ("observations", "next_observations"):
                assert torch.equal(
                    sample.frames.pixels[getattr(sample, name)[at]],
                    source.frames.pixels[getattr(source, name)[step, 0]],
                )
            assert sample.discounts[at] == source.discounts[step, 0]
            assert sample.truncated[at] == (source.truncated[step, 0] or (sample is stretches and step == STEPS - 1))


def test_frames_are_compressed_and_freed():
    spec = game()
    (noise,) = noise_rollouts(spec, 1, 16)
    batch = BATCHER.batch(side_by_side([dataclasses.replace(noise, frames=noise.frames[:, :, :1].repeat(84, 2))]))
    tracemalloc.start()
    replay = Replay(800, spec, 16, BATCHER)
    for _ in range(200):
        replay.add(batch)
    memory = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert len(replay) == 800
    assert memory / len(replay) < 1500


def test_its_files_hold_what_a_checkpoint_had_and_no_more(tmp_path, caplog):
    def resumed(steps):
        replay, files = Replay(4 * STEPS, SPEC, STEPS, BATCHER), ReplayFiles(tmp_path)
        for part in files.load(steps):
            replay.restore(part)
        return replay, files

    replay, files = resumed(0)
    for number in range(8):
        replay.add(numbered_batch(number))
        if number % 2:
            files.save(number, replay.take_unsaved())
            files.trim(replay.slots)
    assert len(list(tmp_path.glob("replay/*"))) == 2
    assert held(resumed(7)[0]) == [4, 5, 6, 7]
    max(tmp_path.glob("replay/*")).write_bytes(b"damaged")
    assert held(resumed(7)[0]) == [4, 5]
    assert "is corrupt" in caplog.text
    assert held(resumed(5)[0]) == [4, 5]
    assert len(list(tmp_path.glob("replay/*"))) == 1


def test_a_rollout_is_drawn_by_its_error_and_its_youth_and_keeps_its_error_as_it_ages():
    replay = Replay(4 * STEPS, SPEC, STEPS, BATCHER)
    priorities, error_of = Priorities(replay), [9, 9, 0.5, 3, 0.25, 1]
    for number, error in enumerate(error_of):
        replay.add(numbered_batch(number))
        priorities.grow_older(1)
        priorities.note(np.array([0]), torch.full((STEPS, 1, 1), -float(error)))
    ages = priorities.draw(20_002, 2, np.random.default_rng(0))
    assert (replay.of_ages(np.arange(4)).actions[0] // STEPS).tolist() == [5, 4, 3, 2]
    assert ages[:2].tolist() == [0, 1]
    weights = np.array([4 * 1, 3 * 0.25, 2 * 3, 1 * 0.5])
    np.testing.assert_allclose(np.bincount(ages[2:]) / 20_000, weights / weights.sum(), atol=0.01)
