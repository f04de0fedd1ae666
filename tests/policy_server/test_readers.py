"""Whatever the bytes, a reader gives its result or InvalidArgument."""

import asyncio
import contextlib
import os
import tempfile
from pathlib import Path

import cv2
import numpy as np
from google.protobuf.message import DecodeError
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from playfield.errors import InvalidArgument
from playfield.rpc.budget import Account, Budget
from playfield.rpc.callers import Caller
from playfield.rpc.messages import Reader
from playfield.v1 import policy_pb2 as pb
from playfield_policy_server.inference.model import load_model
from playfield_policy_server.play import png
from playfield_policy_server.play.screens import cost_of, frame_of
from playfield_policy_server.sources.layout import Layout
from tests.policy_server import greedy
from tests.support.policies import fixed_policy, game


@st.composite
def damaged(draw, data):
    data = bytearray(data)
    for _ in range(draw(st.integers(0, 3))):
        at = draw(st.integers(0, len(data)))
        data[at : at + draw(st.integers(0, 4))] = draw(st.binary(max_size=4))
    return bytes(data)


@given(damaged(greedy.play(greedy.as_png(greedy.png()), history=2, seed=1, reward=2)), st.booleans())
def test_a_request_is_read_as_protobuf_reads_it(data, long):
    data = greedy.field(99, bytes(20_000 if long else 0)) + data
    reading = Reader(pb.PlayRequest.FromString, 1 << 20).read(data, Account(Budget(1 << 30), Caller(0, True)))
    expected = got = None
    with contextlib.suppress(DecodeError):
        expected = pb.PlayRequest.FromString(data)
    with contextlib.suppress(InvalidArgument):
        got = asyncio.run(reading)
    assert got == expected


SIDES = st.integers(0, 5) | st.sampled_from([8192, 2**32 - 1])
SCREENS = st.builds(
    pb.Screen,
    data=st.integers(0, 30).map(bytes) | st.integers(0, 30).map(greedy.zeros) | damaged(greedy.png(3, 2)),
    format=st.integers(0, 7),
    width=SIDES,
    height=SIDES,
    stride=st.just(0) | SIDES,
    compression=st.integers(0, 2),
    bottom_up=st.booleans(),
)


@given(SCREENS | damaged(greedy.png(3, 2)).map(greedy.as_png), st.none() | SCREENS)
def test_any_screens_give_a_frame_or_are_refused(screen, previous):
    screens = pb.EarlierScreens(screen=screen, previous_screen=previous)
    with contextlib.suppress(InvalidArgument):
        assert cost_of([screens]).memory > 0
        assert frame_of(screens, game()).shape == game().frame_shape


@given(arrays(st.sampled_from(["u1", "u2"]), st.tuples(*[st.integers(1, 9)] * 2, st.sampled_from([1, 3, 4]))))
def test_a_sound_png_is_read_as_opencv_reads_it(picture):
    data = cv2.imencode(".png", picture)[1]
    np.testing.assert_array_equal(png.decode(data.tobytes(), "screen"), cv2.imdecode(data, cv2.IMREAD_COLOR))


@given(damaged(fixed_policy()) | st.binary())
def test_any_file_gives_a_policy_that_runs_or_is_refused(data):
    with contextlib.suppress(InvalidArgument):
        model = load_model(data)
        logits, _ = model.run(np.zeros((1, *model.spec.game.observation_shape), np.uint8))
        assert logits.shape == (1, len(model.spec.game.actions))


NAMES = st.binary(min_size=1, max_size=6).filter(lambda name: not set(name) & set(b"/\0")).map(os.fsdecode)


@given(st.lists(NAMES, min_size=1, max_size=4), st.binary(max_size=2000))
def test_any_names_can_be_put_in_a_reply(names, current):
    with tempfile.TemporaryDirectory() as root:
        (folder := Path(root, "pong")).mkdir()
        (folder / "current").write_bytes(current)
        for name in names:
            # Some file systems take only UTF-8.
            with contextlib.suppress(OSError):
                (folder / f"r{name}.onnx").touch()
        (folder / "1.onnx").touch()
        entry = Layout(Path(root)).scan()["pong"]
    described = pb.ServedPolicy(revisions=entry.files, revision=entry.choice.main)
    assert "1" in described.revisions
    assert min("".join([*described.revisions, described.revision])) >= " "
