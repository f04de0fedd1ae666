"""A run whose processes die, stall or fill the disk."""

import os
import re
import signal
import socket
from pathlib import Path

import pytest

import playfield as api
from playfield_trainer.run.stored import Run
from tests.support.faulty import FAULTY
from tests.support.processes import TOY, alive, free_address, refusal, run, summary, wait_for

pytestmark = pytest.mark.slow

LAST_WRITES = ["2048.onnx", "best.onnx", "step-000000000002048.npz", "policy.onnx", "summary.json"]


@pytest.fixture
def orders(tmp_path, monkeypatch):
    (folder := tmp_path / "orders").mkdir()
    monkeypatch.setenv("ORDERS", str(folder))
    return folder


@pytest.fixture
def train(tmp_path):
    return ["train", FAULTY, *TOY[1:], "--run-dir", tmp_path / "run"]


def is_whole(folder):
    stored = Run(folder)
    return stored.finished and [api.load(path).spec().steps for path in (folder, folder / "policy.onnx")] == [2048] * 2


def advance(folder):
    steps = summary(folder)["steps"]
    wait_for(lambda: summary(folder)["steps"] > steps + 1024)


@pytest.mark.soak
def test_a_trainer_that_is_killed_at_each_last_write_still_finishes_whole(orders, train, tmp_path):
    for order in [
        *(f"kill {name}" for name in LAST_WRITES[1:]),
        "kill after summary.json",
        "kill the others at 2048.onnx",
    ]:
        (orders / order).touch()
    assert "Finished" in run(*train, "--steps=2048").stdout
    assert not list(orders.iterdir())
    assert is_whole(tmp_path / "run")


@pytest.mark.soak
def test_a_disk_that_fills_at_each_last_write_is_told_and_the_run_resumes(orders, train, tmp_path):
    for name in LAST_WRITES:
        (orders / f"fill {name}").touch()
    for name in LAST_WRITES:
        assert refusal(*train, "--steps=2048").endswith(f"{name}: No space left on device")
        assert not Run(tmp_path / "run").finished
    run(*train, "--steps=2048")
    assert is_whole(tmp_path / "run")


def test_what_is_stuck_is_named_and_restarted_and_its_port_is_held_meanwhile(playfield, orders, train, tmp_path):
    launcher = playfield(*train, "--stall-seconds=4")
    advance(tmp_path / "run")
    (orders / "block").touch()
    launcher.expect(r"(?s)the game has been stuck for 4 s, at \S+faulty.py, line.*the env client was stuck; restarting")
    for name, command in [("policy server", "serve"), ("trainer", "trainer")]:
        advance(tmp_path / "run")
        pid = launcher.children()[command]
        port = int(re.search(r"--listen=[\d.]+:(\d+)", Path(f"/proc/{pid}/cmdline").read_text())[1])
        os.kill(pid, signal.SIGSTOP)
        launcher.expect(f"(?s)the {name} has been silent.*the {name} was stuck; restarting")
        with pytest.raises(OSError, match="in use"):
            socket.create_server(("127.0.0.1", port))
    launcher.expect("resuming")
    advance(tmp_path / "run")


def test_ctrl_c_ends_a_run_with_a_frozen_trainer_and_a_blocked_game(playfield, orders, train, tmp_path):
    launcher = playfield(*train)
    advance(tmp_path / "run")
    (orders / "block").touch()
    wait_for((orders / "blocked").exists)
    children = launcher.children()
    os.kill(children["trainer"], signal.SIGSTOP)
    launcher.signal(signal.SIGINT)
    assert launcher.wait(15) == 130
    assert not any(map(alive, children.values()))


def test_a_game_that_floods_its_output_or_fails_once_does_not_stop_the_run(orders, train):
    (orders / "print always").touch()
    (orders / "raise").touch()
    output = run(*train, "--steps=1024").stdout
    assert re.search(r"the level is missing \(\S+faulty.py, line \d+\)\); restarting", output)
    assert "lines left out" in output
    assert "\x1b" not in output
    assert len(output) < 2_000_000


def test_services_that_are_stopped_unfinished_say_so_in_their_status(playfield, orders, tmp_path):
    at, policy = free_address(), free_address()
    trainer = playfield("trainer", FAULTY, *TOY[1:], "--listen", at, "--run-dir", tmp_path / "run")
    server = playfield.serve("--trainer", at, listen=policy)
    client = playfield("env", "--trainer", at, "--policy", policy, "--import=tests.support.faulty", "--processes=1")
    advance(tmp_path / "run")
    (orders / "block").touch()
    wait_for((orders / "blocked").exists)
    for process, number in [(client, signal.SIGTERM), (trainer, signal.SIGTERM), (server, signal.SIGHUP)]:
        process.signal(number)
    assert [process.wait(15) for process in (client, trainer, server)] == [143, 143, 0]
    assert "draining" in server.output
    assert not Run(tmp_path / "run").finished


def test_clients_hear_of_the_end_from_a_trainer_that_died_as_it_finished(playfield, orders, tmp_path):
    at, policy = free_address(), free_address()
    command = ["trainer", FAULTY, *TOY[1:], "--steps=2048", "--listen", at, "--run-dir", tmp_path / "run"]
    (orders / "kill policy.onnx").touch()
    playfield.serve("--trainer", at, listen=policy)
    client = playfield("env", "--trainer", at, "--policy", policy, "--import=tests.support.faulty", "--processes=1")
    assert playfield(*command).wait() == -signal.SIGKILL
    assert (playfield(*command).wait(), client.wait(15)) == (0, 0)
    assert is_whole(tmp_path / "run")
