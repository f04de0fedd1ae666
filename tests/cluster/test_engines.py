"""Ray and torch.distributed listen on every interface, so they run on hosts of their own."""

import secrets
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

from playfield_trainer.run.checkpoints import load_checkpoint
from tests.support.hosts import Hosts
from tests.support.processes import PLAYFIELD, TOY, free_address, refusal, soak, summary, wait_for
from tests.support.toys import toy_study

BIN = Path(sys.executable).parent
pytestmark = pytest.mark.slow

ONE_UPDATE = """
import os, sys, numpy
from playfield_trainer.learning import ranks
from playfield_trainer.learning import team
from playfield_trainer.config.resolve import new_config
from tests.support.policies import game, noise_rollouts
from tests.support.toys import SMALL

if "RANK" in os.environ:
    team.join_team()
if int(os.getenv("RANK", "0")):
    ranks.follow()
    sys.exit(ranks.part())
given = {"ppo": {"rnd": True, "minibatch": 7}, "dqn": {"replay_start": 0, "replay_batch": 9}}[sys.argv[1]]
given["learning_rate"] = 0.5 if sys.argv[1] == "dqn" else 0.01
# RMSprop starts out proportional to the gradient. Adam would hide a gradient of the wrong size.
given |= {"game": "pong", "rollout_steps": 7, "device": os.getenv("DEVICE", "cpu")}
config = new_config({"algo": sys.argv[1], "precision": "float32", "device": "cpu", "optimizer": "rmsprop", **given})
learner = ranks.lead(game(**SMALL), config, None)
before = {name: array.copy() for name, array in learner.arrays().items()}
learner.update(noise_rollouts(game(**SMALL), 3, 7), 0)
numpy.savez(sys.argv[2], **{name: array - before[name] for name, array in learner.arrays().items()})
if team.in_team():
    ranks.part()
"""
TORCHRUN = [BIN / "torchrun", "--nproc-per-node=2", "--master-addr=127.0.0.1", "--no-python"]


@pytest.mark.parametrize("algo", ["ppo", *soak("dqn")])
def test_ranks_on_two_hosts_give_the_update_of_one(playfield, tmp_path, algo):
    hosts = Hosts(playfield, "first", "second")
    team = {"WORLD_SIZE": "2", "MASTER_ADDR": hosts.addresses["first"], "MASTER_PORT": "29500"}
    runs = [
        hosts.start(host, sys.executable, "-c", ONE_UPDATE, algo, tmp_path / name, env=variables)
        for host, name, variables in [
            ("first", "one.npz", {}),
            ("first", "two.npz", team | {"RANK": "0"}),
            ("second", "two.npz", team | {"RANK": "1"}),
        ]
    ]
    assert [process.wait() for process in runs] == [0, 0, 0]
    one, two = np.load(tmp_path / "one.npz"), np.load(tmp_path / "two.npz")
    assert np.abs(one["objective.network.torso.0.weight"]).max() > 1e-5
    for name in one:
        np.testing.assert_allclose(two[name], one[name], atol=2e-7 + 0.002 * np.abs(one[name]).max(), err_msg=name)


@pytest.mark.parametrize(("rank", "number"), [("0", signal.SIGINT), ("1", signal.SIGTERM)])
def test_a_rank_that_waits_for_its_team_can_be_stopped(playfield, tmp_path, rank, number):
    team = {"WORLD_SIZE": "2", "RANK": rank, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}
    alone = Hosts(playfield, "host").playfield("host", "trainer", *TOY, "--run-dir", tmp_path, env=team)
    alone.expect("waiting for all 2 learners")
    alone.signal(number)
    assert alone.wait(20) == -number


def test_a_team_with_no_meeting_place_is_refused(tmp_path):
    team = {"WORLD_SIZE": "2", "RANK": "0", "MASTER_ADDR": "", "MASTER_PORT": ""}
    assert "also needs MASTER_ADDR, MASTER_PORT" in refusal("trainer", *TOY, "--run-dir", tmp_path, env=team)


@pytest.mark.soak
def test_a_trainer_under_torchrun(playfield, tmp_path):
    hosts = Hosts(playfield, "host")
    command = [*TORCHRUN, PLAYFIELD, "trainer", *TOY, "--target-score=7", "--run-dir", tmp_path]
    trainer = hosts.start("host", *command)
    hosts.playfield("host", "serve", "--trainer=127.0.0.1:50050")
    client = hosts.playfield(
        "host", "env", "--trainer=127.0.0.1:50050", "--policy=127.0.0.1:50051", "--import=tests.support.toys"
    )
    assert (trainer.wait(), client.wait()) == (0, 0), trainer.output
    assert summary(tmp_path)["score"] >= 7

    again = hosts.start("host", *command)
    assert again.wait() == 0
    assert "already finished" in again.output


@pytest.mark.soak
def test_a_ray_cluster_runs_a_study_and_outlasts_its_worker_node(playfield, tmp_path):
    hosts, scratch = Hosts(playfield, "head", "worker"), tempfile.mkdtemp()
    playfield.callback(shutil.rmtree, scratch, ignore_errors=True)
    address = f"{hosts.addresses['head']}:6379"
    quick = {"RAY_health_check_initial_delay_ms": "0", "RAY_health_check_period_ms": "500", "RAY_TMPDIR": scratch}
    quick["RAY_AUTH_TOKEN"] = secrets.token_hex()

    def node(name, *options):
        fixed = ["--block", "--disable-usage-stats", "--object-store-memory=100000000", "--num-cpus=6"]
        hosts.start(
            name, BIN / "ray", "start", *fixed, "--node-ip-address", hosts.addresses[name], *options, env=quick
        ).expect("Ray runtime started")

    def train(*options):
        return hosts.playfield("head", "train", *TOY, "--ray", address, "--run-dir", tmp_path, *options, env=quick)

    node("head", "--head", "--include-dashboard=false")
    node("worker", "--address", address)
    too_large = train("--env-clients=20")
    assert too_large.wait() == 2
    assert "has 12 CPUs free, and this run needs 22" in too_large.output

    runs = Path(scratch, "study")
    toy = toy_study(Path(scratch), frames=1024, seeds=[0, 1, 2], eval_games=1)
    study = hosts.playfield("head", "study", toy, "--ray", address, "--run-dir", runs, env=quick)
    assert study.wait() == 0, study.output
    assert [load_checkpoint(run).progress.steps for run in runs.glob("match-*")] == [1024] * 3
    assert len(list(runs.glob("*/evaluation.json"))) == 3

    carried = hosts.bytes_carried("worker")
    # Ray spreads the two learners besides the trainer, so one of them is on the worker.
    launcher = train("--env-clients=2", "--learners=3", "--steps=24000")
    wait_for(lambda: summary(tmp_path)["steps"] > 2000 or launcher.popen.poll(), 120)
    assert hosts.bytes_carried("worker") > carried + 200_000, launcher.output
    hosts.kill("worker")
    assert launcher.wait() == 0, launcher.output
    assert "Ray has restarted the" in launcher.output
    assert summary(tmp_path)["score"] > 5
    assert load_checkpoint(tmp_path).progress.updates == -(-24000 // (2 * 32 * 32))
    wait_for(lambda: hosts.start("head", "pgrep", "-f", f"run-dir={tmp_path}").wait() == 1)


def test_cluster_settings_need_a_cluster(tmp_path):
    assert "env_clients is not used without --ray" in refusal("train", "pong", "--env-clients=2", cwd=tmp_path)
    assert "no Ray cluster answers" in refusal("train", "pong", "--ray", free_address(), cwd=tmp_path)
