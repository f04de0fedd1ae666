"""Other people's games, from training to serving."""

import json
import re

import numpy as np
import pytest
import tritonclient.grpc as triton

from playfield import PolicyClient, load
from playfield.errors import InvalidArgument
from playfield_trainer.run.samples import read_sample
from tests.support.processes import refusal, rows, run, summary

pytestmark = pytest.mark.slow

GAMES = "tests.support.small_games"


def test_cartpole_as_it_comes(tmp_path):
    run("train", "CartPole-v1", "--target-score=475", "--run-dir", tmp_path)
    assert summary(tmp_path)["score"] >= 475
    assert summary(tmp_path)["steps"] < 300_000
    run("export", tmp_path, "--int8", "--games=4", "--out", tmp_path / "small.onnx")


def test_a_game_of_many_parts_trains_evaluates_quantises_reports_and_serves(playfield, tmp_path):
    """The game itself fails on an illegal action."""
    folder = tmp_path / "run"
    output = run("train", f"{GAMES}:Dials-v0", "--env-arg", "turns=4", "--target-score=7.8", "--run-dir", folder).stdout
    assert "turns=4, 3 x 2 actions" in output
    assert "left out: note" in output
    evaluation = json.loads(run("eval", folder, "--json", "--greedy").stdout)
    assert evaluation["mean"] > 7
    assert set(evaluation["steps"]) == {4}

    # Another user, or another folder, has not agreed to import that module.
    assert f"--import {GAMES}" in refusal("eval", folder, env={"XDG_STATE_HOME": str(tmp_path)})
    assert f"--import {GAMES}" in refusal("eval", folder, cwd=tmp_path)

    run("export", folder, "--int8", "--games=4", "--out", tmp_path / "small.onnx")
    run("report", folder, "--out", tmp_path / "report.html", "--video-seconds=1")
    page = (tmp_path / "report.html").read_text()
    assert "Human-normalised" not in page
    assert "<video" in page
    assert 3 < float(re.search(r"(?s)Random play</th>.*?<tr>(?:<td>[^<]*</td>){3}<td>([^<]*)", page)[1]) < 5

    rng, address = np.random.default_rng(0), playfield.serve(tmp_path / "small.onnx").address
    seen = rng.integers(256, size=(40, *load(folder).spec().game.observation_shape), dtype=np.uint8)
    state = {
        "features": np.float32(rng.normal(size=(40, 5))),
        "legal": np.tile([False, False, True, True, True], (40, 1)),
    }
    with PolicyClient(address) as client:
        served = client.act(seen, **state, greedy=True).actions
        with pytest.raises(InvalidArgument, match="features: expected 5 for each of 40 observations, got 0"):
            client.act(seen)
        with pytest.raises(InvalidArgument, match="at least one legal action in each branch"):
            client.act(seen, features=state["features"], legal=~state["legal"])
    assert served.shape == (40, 2)
    assert (served[:, 0] == 2).all()
    np.testing.assert_array_equal(load(tmp_path / "small.onnx").act(seen, **state, greedy=True).actions, served)
    inputs = [
        triton.InferInput(name, array.shape, kind).set_data_from_numpy(array)
        for (name, array), kind in zip({**state, "observations": seen}.items(), ["FP32", "BOOL", "UINT8"], strict=True)
    ]
    with triton.InferenceServerClient(address) as client:
        np.testing.assert_array_equal(client.infer("", inputs, parameters={"greedy": True}).as_numpy("actions"), served)


def test_an_env_that_a_process_can_make_once_gets_a_process_each(tmp_path):
    run("train", f"{GAMES}:Lone-v0", "--env-processes=2", "--steps=1024", "--run-dir", tmp_path)
    assert len({row["info/process"] for row in rows(tmp_path / "episodes.jsonl")}) == 2
    assert json.loads(run("eval", tmp_path, "--json", "--games=3").stdout)["games"] == 3


def test_a_harness_with_no_screen_is_learned_from_what_it_really_played(playfield, tmp_path):
    """Its game plays the opposite of the first choice. Were that not told, the opposite would be learned."""
    settings = ["--no-screen", "--features=2", "--batch-rollouts=8", "--rollout-steps=16", "--steps=1536"]
    command = ["train", "swap", "--actions=a,b,never; x,y", *settings, "--listen=127.0.0.1:0", "--run-dir", tmp_path]
    launcher, rng = playfield(*command), np.random.default_rng(0)
    with PolicyClient(launcher.expect(r"connect to (\S+)")[1]) as client, client.play() as session:
        while not session.training_finished:
            report = {"new_game": True}
            for _ in range(4):
                wanted = rng.integers(2, size=2)
                action = session.step(features=100.0 * wanted, legal=[1, 1, 0, 1, 1], **report)
                assert action.names[0] != "never"
                played = [1 - action.indices[0], action.indices[1]]
                report = {"reward": float((played == wanted).sum()), "played": played}
            session.end_game(**report)
    assert launcher.wait() == 0
    chosen = load(tmp_path).act(features=[[0, 100], [100, 0]], greedy=True, legal=[[1, 1, 0, 1, 1]] * 2)
    assert chosen.actions.tolist() == [[0, 1], [1, 0]]

    assert set(read_sample(tmp_path).state.features.ravel()) == {0, 100}
    assert "no games were played" in run("export", tmp_path, "--int8", "--out", tmp_path / "small.onnx").stdout
    run("report", tmp_path, "--out", tmp_path / "report.html", "--video-seconds=1")
    assert "<video" in (tmp_path / "report.html").read_text()
