import json

import lz4.block
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from playfield.data.frames import push_frame
from playfield.data.images import decode_images, encode_images
from playfield.data.rollout import Rollout, RolloutBuilder, Step
from playfield.errors import InvalidArgument
from playfield.spec import Action, GameSpec, PolicySpec, Version
from playfield.v1.spec_pb2 import COMPRESSION_LZ4, Images
from tests.support.policies import blank_rollout


def tiny(stack=2):
    return GameSpec(name="tiny", actions=(Action("A"), Action("B")), frame_height=36, frame_width=40, stack=stack)


@given(arrays(np.uint8, array_shapes(min_dims=2, max_dims=5)))
def test_images_survive_the_wire(images):
    np.testing.assert_array_equal(decode_images(encode_images(images[::-1]), images.shape[1:], "x"), images[::-1])


@pytest.mark.parametrize(
    ("message", "complaint"),
    [
        (Images(count=2, data=bytes(11)), r"expected 12 bytes .* got 11"),
        (Images(count=2, data=bytes(12), shape=[3, 2]), r"expected shape \[N, 2, 3\], got \[2, 3, 2\]"),
        (
            Images(count=2, data=lz4.block.compress(bytes(10**7), store_size=False), compression=COMPRESSION_LZ4),
            "expands past",
        ),
        (Images(count=2, data=lz4.block.compress(bytes(5), store_size=False), compression=COMPRESSION_LZ4), "got 5"),
        (Images(count=2**32 - 1, data=b"x", compression=COMPRESSION_LZ4), "at most"),
        (Images(count=2, data=bytes(12), compression=9), "compression 9"),
    ],
)
def test_bad_images_are_explained(message, complaint):
    with pytest.raises(InvalidArgument, match=complaint):
        decode_images(message, (2, 3), "x")


@given(st.integers(1, 5), st.lists(st.sampled_from(["on", "on", "terminated", "truncated"]), min_size=12, max_size=12))
def test_rollouts_rebuild_every_observation_and_score(stack, events):
    spec, shades = tiny(stack), iter(range(1, 255))

    def frame():
        return np.full(spec.frame_shape, next(shades), np.uint8)

    observation, length = push_frame(None, frame(), spec), 0
    builder = RolloutBuilder(observation)
    for part in (events[:6], events[6:]):
        acted_on, led_to, scores = [], [], []
        for event in part:
            acted_on.append(observation)
            observation = final = push_frame(observation, frame(), spec)
            length += 1
            if event != "on":
                observation = push_frame(None, frame(), spec)
                scores.append(25 * length)
                length = 0
            led_to.append(final if event == "truncated" else observation)
            builder.add(
                Step(3, 1, -0.5, 0.0, 25, False, event == "terminated", event == "truncated"), final[-1], observation
            )
        rollout = Rollout.decode(builder.finish(), spec, 6)
        frames = np.concatenate([rollout.frames, np.zeros_like(rollout.frames[:1])])
        np.testing.assert_array_equal(frames[np.array(rollout.stacks())], [acted_on, led_to])
        assert [ending.score for ending in rollout.endings] == scores
        assert len(rollout.frames) == stack + 6 + part.count("truncated")


@pytest.mark.parametrize(
    ("field", "value", "complaint"),
    [
        ("actions", 2, "actions: expected 0 to 1, got 2 at index 1"),
        ("rewards", np.nan, "rewards: expected finite numbers, got nan"),
        ("log_probs", np.nan, "log_probs: expected -80 to 0, got nan"),
        ("values", np.inf, "values: expected finite numbers, got inf"),
        ("log_probs", 0.5, "log_probs: expected -80 to 0, got 0.5"),
        ("terminated", True, "scores: expected 1, one for each game that ended, got 0"),
    ],
)
def test_bad_rollouts_are_explained(field, value, complaint):
    message = blank_rollout(tiny(), 3)
    getattr(message, field)[1] = value
    with pytest.raises(InvalidArgument, match=complaint):
        Rollout.decode(message, tiny(), 3)


def test_a_spec_survives_json_and_protobuf():
    spec = PolicySpec(tiny(), "ppo", 12, Version("abc", 2, 7))
    assert PolicySpec.from_json(json.dumps(spec.to_dict())) == spec == PolicySpec.from_proto(spec.to_proto())


@pytest.mark.parametrize(
    ("change", "complaint"),
    [({"format_version": 99}, "newer Playfield"), ({"stack": 0}, "stack must be"), ({"steps": "x"}, "cannot be read")],
)
def test_a_bad_spec_is_explained(change, complaint):
    with pytest.raises(InvalidArgument, match=complaint):
        PolicySpec.from_json(json.dumps(PolicySpec(tiny(), "ppo", 0, Version()).to_dict() | change))


def test_versions_are_ordered_only_within_a_run():
    assert Version("a", 2, 0).reaches(Version("a", 1, 99))
    assert not Version("a", 1, 4).reaches(Version("a", 1, 5))
    assert not Version("b", 9, 9).reaches(Version("a", 1, 0))
