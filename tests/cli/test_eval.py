import dataclasses
import json
import logging
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import av
import numpy as np
import pytest

from playfield import PlayfieldError, PolicyClient
from playfield.spec import NOT_ATARI, Action
from playfield_lab import api
from playfield_lab.int8 import clearly_worse
from playfield_policy_server.inference.model import load_model
from tests.support.policies import always, game, observations
from tests.support.processes import PONG, refusal, run, wait_for
from tests.support.toys import SMALL, Delay

pytestmark = pytest.mark.slow

PLAIN = """
import sys, ale_py.vector_env, onnxruntime
session, env = onnxruntime.InferenceSession(sys.argv[1]), ale_py.vector_env.AtariVectorEnv("pong", 1)
observations, score, ended = env.reset(seed=0)[0], 0, False
while not ended:
    actions = session.run(["logits"], {"observations": observations})[0].argmax(1)
    observations, reward, terminated, truncated, _ = env.step(actions)
    score, ended = score + reward[0], terminated[0] or truncated[0]
assert not any(name.startswith("playfield") for name in sys.modules)
print(score)
"""


def evaluate(*arguments):
    return json.loads(run("eval", *arguments, "--json").stdout)


def test_the_example_wins_with_no_playfield_code():
    assert PONG.stat().st_size < 2_000_000
    assert int(subprocess.check_output([sys.executable, "-c", PLAIN, PONG])) > 0


@pytest.mark.soak
def test_the_example_scores_18_without_sticky_actions():
    report = evaluate(PONG, "--sticky=0", "--games=8")
    assert report["policy"]["sticky"] == 0.25
    assert 18 <= report["mean"] == np.mean(report["scores"])
    assert report["interval"][0] <= report["mean"] <= report["interval"][1]
    assert report["human_normalized"] == pytest.approx((report["mean"] + 20.7) / (14.6 + 20.7))


def test_a_live_server_plays_the_same_games_as_the_file(playfield):
    address = playfield.serve(PONG).address
    live, local = (
        evaluate("--policy", address, "--games=5", "--max-frames=1000"),
        evaluate(PONG, "--games=3", "--max-frames=1000"),
    )
    assert (live["scores"][:3], live["capped"]) == (local["scores"], [True] * 5)


def test_a_policy_that_does_nothing_finishes_and_its_games_are_marked(tmp_path):
    (tmp_path / "idle.onnx").write_bytes(always(0, game("breakout")))
    output = run("eval", tmp_path / "idle.onnx", "--games=2", "--max-frames=2000").stdout
    assert "scores: 0* 0*\n* cut off at the frame cap: 2 of 2" in output
    assert "human" not in output


def test_a_game_that_ends_itself_is_not_called_capped_and_a_small_score_shows(tmp_path):
    for toy, expected in {"Annuity": "scores: 0.5 0.5\nmean", "TinyToll": "mean: -0.0003 "}.items():
        (tmp_path / "toy.onnx").write_bytes(always(1, game(f"tests.support.toys:{toy}-v0", **SMALL, **NOT_ATARI)))
        assert expected in run("eval", tmp_path / "toy.onnx", "--games=2", "--import=tests.support.toys").stdout


def test_scores_are_of_one_revision_whatever_the_server_goes_on_to(playfield, tmp_path):
    spec, folder = game("tests.support.toys:Delay-v0", **SMALL, **NOT_ATARI), tmp_path / "delay"
    folder.mkdir()
    (folder / "1.onnx").write_bytes(always(0, spec))
    address = playfield.serve(tmp_path, "--poll-seconds=0.02").address

    def evaluate_across(change):
        """The change is made, and served, as the first game begins."""
        changes = [change]

        def make():
            with PolicyClient(address) as client:
                while changes:
                    before = client.spec().version
                    changes.pop()()
                    wait_for(lambda before=before: client.spec().version != before)
            return Delay()

        return api.evaluate(address, env=make, games=3)

    assert evaluate_across(lambda: (folder / "2.onnx").write_bytes(always(1, spec, update=2))).scores == [0.3] * 3
    with pytest.raises(PlayfieldError, match="changed during the evaluation"):
        evaluate_across(lambda: (folder / "2.onnx").unlink())


@pytest.mark.parametrize(("name", "size"), [("game.gif", (210, 160)), ("new folder/game.MP4", (420, 320))])
def test_video(name, size, tmp_path):
    report = evaluate(PONG, "--games=1", "--max-frames=400", "--video", tmp_path / name)
    with av.open(tmp_path / name) as video:
        frames = [frame.to_ndarray(format="rgb24").astype(int) for frame in video.decode(video=0)]
    assert (len(frames), frames[0].shape[:2]) == (report["steps"][0] + 1, size)
    np.testing.assert_allclose(frames[-1][size[0] // 2, 2], (144, 72, 17), atol=6)
    assert np.abs(frames[-1] - frames[50]).max() > 50


def test_mistakes(tmp_path):
    assert ".gif or .mp4" in refusal("eval", PONG, "--video=game.avi")
    assert "either" in refusal("eval")
    assert "not a run directory" in refusal("export", tmp_path, "--out", tmp_path / "x.onnx")
    assert "would overwrite" in refusal("export", PONG, "--out", PONG)
    assert "cannot end in .pt" in refusal("export", PONG, "--out", tmp_path / "b.pt")


def test_out_follows_a_link_keeps_a_mode_and_writes_into_a_pipe(tmp_path):
    (tmp_path / "small.onnx").write_bytes(policy := always(0))
    real, link, pipe = (tmp_path / name for name in ("real.onnx", "link.onnx", "pipe"))
    real.touch(0o600)
    link.symlink_to(real.name)
    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        for out in (link, pipe):
            run("export", tmp_path / "small.onnx", "--out", out)
        assert reader.read() == real.read_bytes() == policy
    assert (link.is_symlink(), pipe.is_fifo(), real.stat().st_mode & 0o777) == (True, True, 0o600)


def test_names_reach_the_terminal_and_the_log_as_text(playfield, tmp_path):
    path = tmp_path / "a\nplayfield: error: forged.onnx"
    path.write_bytes(always(0, dataclasses.replace(game(), actions=(Action("\x1b[2J"), Action("b")))))
    assert "\x1b" not in run("inspect", path).stdout
    assert "a\\nplayfield" in refusal("export", path, "--out", path)


@pytest.mark.parametrize("library", ["onnxruntime_pybind11_state", "onnx_cpp2py_export"])
def test_ctrl_c_during_an_import_is_quiet(playfield, library):
    process = playfield("eval", PONG, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    while library not in Path(f"/proc/{process.popen.pid}/maps").read_text():
        assert process.popen.poll() is None
    process.signal(signal.SIGINT)
    assert (process.wait(), process.output) == (130, "")


@pytest.mark.soak
def test_int8_plays_like_the_original_whatever_its_batch_mates(tmp_path):
    output = run("export", PONG, "--int8", "--games=4", "--out", tmp_path / "small.onnx").stdout
    assert "same greedy action on" in output
    small, original = load_model((tmp_path / "small.onnx").read_bytes()), load_model(PONG.read_bytes())
    assert (tmp_path / "small.onnx").stat().st_size < PONG.stat().st_size / 2
    assert (small.spec.game, small.spec.version.run) == (original.spec.game, original.spec.version.run + "-int8")
    frames = observations(64)
    assert (small.run(frames)[0].argmax(1) == original.run(frames)[0].argmax(1)).mean() > 0.7
    np.testing.assert_allclose(small.run(frames)[0][:1], small.run(frames[:1])[0], atol=1e-4)


def test_a_clearly_worse_int8_policy_is_not_written(tmp_path, monkeypatch, capsys):
    from playfield_cli import main
    from playfield_lab import int8

    spec, original = game("tests.support.toys:Delay-v0", **SMALL, **NOT_ATARI), tmp_path / "patient.onnx"
    original.write_bytes(always(1, spec))
    monkeypatch.setattr(int8, "quantize", lambda data, *seen: always(0, spec))
    options = ["--int8", "--games=4", "--import=tests.support.toys", "--out", str(tmp_path / "small.onnx")]
    assert main.run(["export", str(original), *options]) == 2
    assert re.search(r"clearly worse.*mean score 0\.30? against 1", capsys.readouterr().err)
    assert list(tmp_path.iterdir()) == [original]
    assert logging.getLogger().isEnabledFor(logging.WARNING)
    assert clearly_worse([20, 21, 19, 20], [10, 12, 15, 9])
    assert not clearly_worse([20, 5, 19, 20], [5, 21, 19, 10])
    assert not clearly_worse([100] * 4, [99] * 4)
