import json
import os
import pty
import re
import resource
import shutil
import signal
import subprocess
import tomllib

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from playfield_trainer.run.checkpoints import load_checkpoint
from tests.support.processes import PLAYFIELD, ROOT, TOY, refusal, rows, run, summary, wait_for

QUICK = {
    "ppo": [],
    "ppo --rnd": [],
    "a2c": [],
    "a3c": [],
    "pg": ["--rollout-steps=16", "--batch-rollouts=16"],
    "dqn": ["--replay-start=500", "--epsilon-steps=2000", "--target-interval=500", "--n-step=1"],
}


def alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return state and not state.startswith("Z")


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    run("train", *TOY, "--steps=4096", "--max-lag=0", "--run-dir", folder)
    return folder


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "copy")


@pytest.mark.parametrize("algo", QUICK)
def test_every_algorithm_learns_exports_and_evaluates(algo, tmp_path):
    run(
        "train",
        *TOY,
        "--algo",
        *algo.split(),
        *QUICK[algo],
        "--target-score=7.5",
        "--steps=100k",
        "--run-dir",
        tmp_path,
    )
    assert summary(tmp_path)["score"] >= 7.5
    assert summary(tmp_path)["steps"] < 100_000
    run("export", tmp_path, "--out", tmp_path / "out" / "toy.onnx")
    report = json.loads(
        run("eval", tmp_path / "out" / "toy.onnx", "--import=tests.support.toys", "--greedy", "--json").stdout
    )
    assert report["mean"] == 8
    assert report["policy"]["algorithm"] == algo.replace(" --", "-")


def test_the_run_directory(finished):
    games, facts = rows(finished / "episodes.jsonl"), summary(finished)
    assert len(games) == facts["games"] == 4096 / 8
    assert facts["score"] == pytest.approx(np.mean([game["score"] for game in games[-20:]]))
    assert facts["steps_per_second"] == pytest.approx(4096 / facts["wall_seconds"], rel=0.01)
    assert [row["policy_lag"] for row in rows(finished / "metrics.jsonl")] == [0] * 4
    assert [event.step for event in EventAccumulator(str(finished)).Reload().Scalars("score")] == [
        1024,
        2048,
        3072,
        4096,
    ]
    assert json.loads(run("inspect", finished / "policy.onnx", "--json").stdout)["steps"] == 4096


def test_a_synchronous_run_repeats_exactly_from_its_own_config(finished, tmp_path):
    run("train", "--config", finished / "config.toml", "--run-dir", tmp_path)
    np.testing.assert_equal(load_checkpoint(tmp_path).arrays, load_checkpoint(finished).arrays)


def test_a_finished_run_is_left_alone_and_changes_are_refused(copy):
    kept = {path: data for path, data in files(copy).items() if path.name != "summary.json"}
    assert "already finished" in run("train", *TOY, "--steps=4096", "--run-dir", copy).stdout
    assert re.search("game = tests.support.toys:Match-v0, not pong", refusal("train", "pong", "--run-dir", copy))
    assert "gamma = 0.99, not 0.5" in refusal("train", *TOY, "--gamma=0.5", "--run-dir", copy)
    assert kept.items() <= files(copy).items()


def test_more_steps_extend_a_run_from_where_its_logs_were(copy):
    before = (copy / "episodes.jsonl").read_text()
    with (copy / "episodes.jsonl").open("a") as file:
        file.write('{"step": 5000, "score": 99}\n{"step": 51')
    assert "resuming from step 4,096" in run("train", *TOY, "--steps=6144", "--run-dir", copy).stdout
    assert (copy / "episodes.jsonl").read_text().startswith(before)
    assert len(rows(copy / "episodes.jsonl")) == 6144 / 8
    metrics, config = rows(copy / "metrics.jsonl"), tomllib.loads((copy / "config.toml").read_text())
    assert [row["update"] for row in metrics] == [1, 2, 3, 4, 5, 6]
    assert metrics[4]["learning_rate"] == pytest.approx(config["learning_rate"] / 3)
    assert metrics[4]["wall_seconds"] > metrics[3]["wall_seconds"]
    assert (config["steps"], config["max_lag"]) == (6144, 0)


def test_a_corrupt_checkpoint_falls_back_and_never_starts_afresh(copy):
    older, newest = sorted((copy / "checkpoints").iterdir())
    data = bytearray(newest.read_bytes())
    data[len(data) // 2] ^= 1
    newest.write_bytes(data)
    output = run("train", *TOY, "--steps=2048", "--run-dir", copy).stdout
    assert re.search(f"corrupt checkpoint {newest.name}.* falling back to {older.name}", output)
    assert [row["step"] for row in rows(copy / "metrics.jsonl")] == [1024, 2048]

    for path in (copy / "checkpoints").glob("*.npz"):
        path.write_bytes(path.read_bytes()[:999])
    kept = files(copy)
    assert "every checkpoint" in refusal("train", *TOY, "--run-dir", copy)
    assert files(copy) == kept
    shutil.rmtree(copy / "checkpoints")
    assert "lost its checkpoints" in refusal("train", *TOY, "--run-dir", copy)


def test_a_directory_that_is_not_a_run_is_not_overwritten(tmp_path):
    (tmp_path / "policy.onnx").write_text("precious")
    assert "is not a run" in refusal("train", *TOY, "--run-dir", tmp_path)
    assert (tmp_path / "policy.onnx").read_text() == "precious"


def test_a_write_that_fails_loses_nothing(copy):
    """A limit on file size fails a write part of the way through, as a full disk does."""
    kept = files(copy / "checkpoints")
    done = subprocess.run(
        [PLAYFIELD, "train", *TOY, "--steps=8192", "--run-dir", copy],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000)),
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2
    assert re.fullmatch(r"playfield: error: \S+\.npz: File too large\n", done.stderr)
    assert files(copy / "checkpoints") == kept


def test_ctrl_c_checkpoints_under_the_live_view(playfield, tmp_path):
    screen, terminal = pty.openpty()
    launcher = playfield(
        "train", *TOY, "--run-dir", tmp_path, stdout=terminal, env={"TERM": "xterm", "PYTHONUTF8": "1"}
    )
    shown = b""
    while b"slowest stage" not in shown:
        shown += os.read(screen, 65536)
    assert re.search(r"step [\d,]+ of 1,000,000, score .* left", shown.decode(errors="replace"))
    assert "▁".encode() in shown
    children = launcher.children()
    launcher.signal(signal.SIGINT)
    while b"same command resumes" not in shown:
        shown += os.read(screen, 65536)
    assert launcher.wait() == 130
    assert load_checkpoint(tmp_path).progress.steps == summary(tmp_path)["steps"] > 0
    assert not any(map(alive, children.values()))


def test_dead_children_are_restarted_and_none_outlives_a_killed_launcher(playfield, tmp_path):
    launcher = playfield("train", *TOY, "--run-dir", tmp_path)
    for victim in ("env", "serve", "trainer"):
        steps = summary(tmp_path)["steps"]
        wait_for(lambda steps=steps: summary(tmp_path)["steps"] > steps + 3000)
        os.kill(launcher.children()[victim], signal.SIGKILL)
    launcher.expect(r"(?s)(was killed by signal 9; restarting it.*){3}resuming")
    steps = summary(tmp_path)["steps"]
    wait_for(lambda: summary(tmp_path)["steps"] > steps + 1000)
    children = launcher.children()
    assert len(children) == 3
    launcher.signal(signal.SIGKILL)
    wait_for(lambda: not any(map(alive, children.values())), 15)
    assert load_checkpoint(tmp_path).progress.steps > steps


def test_restarts_are_bounded(playfield, tmp_path):
    launcher, killed = playfield("train", *TOY, "--run-dir", tmp_path), {None}
    for _ in range(6):
        pid = wait_for(lambda: (pid := launcher.children().get("env")) not in killed and pid)
        killed.add(pid)
        os.kill(pid, signal.SIGKILL)
    assert launcher.wait() == 2
    assert "after 5 restarts" in launcher.output
