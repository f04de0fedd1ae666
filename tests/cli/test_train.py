import json
import os
import pty
import re
import resource
import shutil
import signal
import subprocess
import sys
import tomllib

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from playfield_trainer.run.checkpoints import load_checkpoint
from tests.support.processes import PLAYFIELD, ROOT, TOY, alive, flags, refusal, rows, run, soak, summary, wait_for
from tests.support.toys import QUICK, SMALL

pytestmark = pytest.mark.slow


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


@pytest.mark.parametrize("algo", ["ppo", *soak("dqn", "ppo --rnd", "a2c", "a3c", "pg")])
def test_every_algorithm_learns_exports_and_evaluates(algo, tmp_path):
    run(
        "train",
        *TOY,
        "--algo",
        *algo.split(),
        *flags(QUICK.get(algo, {})),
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


@pytest.mark.soak
def test_a_run_of_several_servers_and_clients_outlives_one_of_each(playfield, tmp_path):
    sizes = ["--policy-servers=2", "--env-processes=3", "--batch-scale=2", "--steps=100M"]
    launcher = playfield("train", *TOY, *sizes, "--run-dir", tmp_path)
    launcher.expect("64 envs in 3 processes, 2 policy servers")
    wait_for(lambda: summary(tmp_path)["steps"] > 0)
    assert sorted(name for name, _ in launcher.all_children()) == [*["env"] * 3, *["serve"] * 2, "trainer"]
    for name in ("serve", "env"):
        os.kill(launcher.children()[name], signal.SIGKILL)
    launcher.expect("policy server was killed")
    launcher.expect("env client was killed")
    steps = summary(tmp_path)["steps"]
    wait_for(lambda: summary(tmp_path)["steps"] > steps + 4096)
    assert len(launcher.all_children()) == 6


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
    assert {game["episode_length"] for game in games} == {8}
    assert sorted(path.name for path in (finished / "policies").iterdir()) == [
        f"{steps}.onnx" for steps in (1024, 2048, 3072, 4096)
    ]
    assert json.loads(run("inspect", finished / "best.onnx", "--json").stdout)["steps"] == facts["best_steps"]
    assert json.loads(run("inspect", finished / "policy.onnx", "--json").stdout)["steps"] == 4096


def test_a_synchronous_run_repeats_exactly_from_its_own_config(finished, tmp_path):
    run("train", "--config", finished / "config.toml", "--run-dir", tmp_path)
    np.testing.assert_equal(load_checkpoint(tmp_path).arrays, load_checkpoint(finished).arrays)


def test_a_finished_run_is_left_alone_and_changes_are_refused(copy):
    kept = files(copy)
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


@pytest.mark.parametrize("name", ["policy.onnx", "config.toml", "best.onnx", "run.json"])
def test_a_directory_that_is_not_a_run_is_not_overwritten(tmp_path, name):
    (tmp_path / name).write_text("{}")
    assert "is not a run" in refusal("train", *TOY, "--run-dir", tmp_path)
    assert files(tmp_path) == {tmp_path / name: b"{}"}


def test_a_checkpoint_that_the_user_kept_is_left_alone_and_a_copy_goes_its_own_way(finished, copy):
    kept = shutil.copy(min((copy / "checkpoints").iterdir()), copy / "checkpoints" / "step-best.npz")
    assert "resuming from step 4,096" in run("train", *TOY, "--steps=5120", "--run-dir", copy).stdout
    assert kept.exists()
    assert not list(copy.rglob("*.corrupt"))
    assert len({json.loads((folder / "run.json").read_text())["run"] for folder in (finished, copy)}) == 2


def test_a_run_that_reached_its_target_stays_finished_until_it_is_made_longer(tmp_path):
    command = ["train", *TOY, "--run-dir", tmp_path]
    run(*command, "--target-score=1", "--steps=3072")
    assert "a higher --target-score extends" in run(*command).stdout
    assert summary(tmp_path)["steps"] == 1024
    run(*command, "--steps=4096")
    assert summary(tmp_path)["steps"] == 4096


def test_dqn_learns_in_a_short_run_and_keeps_its_replay_over_a_resume(tmp_path):
    command = ["train", *TOY, "--algo=dqn", "--replay-start=10000", "--run-dir", tmp_path]
    assert "learning starts at 1,280 steps" in run(*command, "--steps=2048").stdout
    assert "learning starts at 2,304 steps" in run(*command, "--steps=3072").stdout
    assert ["loss" in row for row in rows(tmp_path / "metrics.jsonl")] == [False, True, True]


def test_weights_that_a_server_would_refuse_stop_the_run_and_are_never_stored(tmp_path):
    wild = {"algo": "a2c", "network": "nature", "learning_rate": 1, "max_grad_norm": 0, "square_decay": 0}
    wild |= {"optimizer": "centered-rmsprop", "optimizer_epsilon": 1e-12, "steps": 256}
    raw = ["--no-whiten", "--no-scale-rewards"]
    assert "diverged" in refusal(
        "train", "tests.support.toys:HugeGamble-v0", *TOY[1:], *flags(wild), *raw, "--run-dir", tmp_path
    )
    assert json.loads(run("inspect", tmp_path, "--json").stdout)["steps"] == 0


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
        wait_for(lambda steps=steps: summary(tmp_path)["steps"] > steps + 1000)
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


HARNESS = """
import itertools, os, pathlib, sys
import numpy as np
from playfield import PolicyClient

starts = pathlib.Path(sys.argv[2])
with starts.open("a") as file:
    print(os.getpid(), file=file)
if len(starts.read_text().split()) == 1:
    sys.exit("my first start fails")
assert sys.argv[1] == os.environ["PLAYFIELD_ADDRESS"]
screen = np.zeros((8, 8), np.uint8)
with PolicyClient(sys.argv[1], retries=0) as client, client.play() as session:
    while True:
        session.end_game(screen, reward=session.step(screen, new_game=True).index)
"""


def test_a_harness_is_started_when_the_server_is_ready_restarted_and_never_left_behind(playfield, tmp_path):
    starts, folder = tmp_path / "starts", tmp_path / "run"
    command = ["train", "coin", "--actions=tails,heads", *flags(SMALL), "--batch-rollouts=2", "--listen=127.0.0.1:0"]
    harness = ["--run-dir", folder, "--", sys.executable, "-c", HARNESS, "{address}", starts]
    output = run(*command, "--steps=256", *harness).stdout
    assert "harness: my first start fails\nthe harness exited with status 1; restarting it" in output
    assert re.search(r"harnesses can connect to 127.0.0.1:\d+", output)
    assert summary(folder)["finished"]
    assert summary(folder)["games"] >= 255

    launcher = playfield(*command, "--steps=1M", *harness)
    wait_for(lambda: summary(folder)["steps"] > 256)
    launcher.signal(signal.SIGKILL)
    wait_for(lambda: not any(map(alive, starts.read_text().split())), 10)


def test_a_run_lasts_its_cpu_seconds_with_its_schedules_following_and_can_be_given_more(tmp_path):
    command = ["train", *TOY, "--run-dir", tmp_path]
    run(*command, "--cpu-seconds=15")
    first, rates = summary(tmp_path), [row["learning_rate"] for row in rows(tmp_path / "metrics.jsonl")]
    assert (first["finished"], first["total_steps"], first["share_done"]) == (True, None, 1)
    assert rows(tmp_path / "metrics.jsonl")[-2]["cpu_seconds"] < 15 <= first["cpu_seconds"]
    assert rates == sorted(rates, reverse=True)
    assert rates[-1] < rates[0] / 3
    assert "a larger --cpu-seconds extends" in run(*command).stdout
    run(*command, f"--steps={first['steps'] + 1}")
    assert summary(tmp_path)["steps"] > first["steps"]
    assert summary(tmp_path)["cpu_seconds"] > first["cpu_seconds"]
