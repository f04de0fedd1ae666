import json
import re
import shlex
import signal
import subprocess
import sys

import pytest

from tests.support.balancers import Fleet
from tests.support.processes import PONG, ROOT, needs, summary

EXAMPLES = ROOT / "examples"
RECORDED = EXAMPLES / "recorded"


@pytest.fixture(scope="module")
def address(shared_playfield):
    return shared_playfield.serve(PONG).address


@pytest.mark.soak
def test_a_gymnasium_loop_wins_pong_through_nginx_while_its_replica_is_killed(playfield, tmp_path):
    (tmp_path / "protos").symlink_to(ROOT / "protos")
    documented = re.search(r"(?s)\n(mkdir .*)\nPYTHONPATH=stubs", (EXAMPLES / "gymnasium_harness.py").read_text())[1]
    subprocess.run(["sh", "-ec", documented.replace("python -m", f"{sys.executable} -m")], cwd=tmp_path, check=True)
    fleet = Fleet(playfield, "nginx", PONG)
    command = [sys.executable, EXAMPLES / "gymnasium_harness.py", fleet.address, fleet.options["tls_ca"]]
    harness = playfield.start(command, env={"PYTHONPATH": str(tmp_path / "stubs")})
    fleet.replicas[int(harness.expect(r"replica (\d)")[1])].signal(signal.SIGKILL)
    assert harness.wait() == 0
    assert len(set(re.findall(r"replica \d", harness.output))) == 2
    assert float(harness.expect(r"score (\S+)")[1]) > 0


@pytest.mark.soak
def test_the_node_game_is_learned_through_play(playfield, tmp_path):
    subprocess.run([needs("npm"), "install", "--no-audit", "--no-fund"], cwd=EXAMPLES / "node", check=True)
    tokens = {"PLAYFIELD_POLICY_TOKEN": "may-act", "PLAYFIELD_TRAINER_TOKEN": "may-train"}
    documented = shlex.split(re.search(r"playfield (train .*)", (EXAMPLES / "node" / "catch.js").read_text())[1])
    documented[1:1] = ["--listen=127.0.0.1:0", "--run-dir", tmp_path]
    launcher = playfield(*documented, env=tokens, cwd=EXAMPLES / "node")
    assert launcher.wait(250) == 0, launcher.output
    means = [float(mean) for mean in re.findall(r"games: (\S+)", launcher.output)]
    assert means[0] < 2.5
    assert means[-1] > 3.5
    assert summary(tmp_path)["score"] >= 4.8


@pytest.mark.soak
def test_the_cpp_example_reproduces_the_recording(address, tmp_path):
    needs("grpc_cpp_plugin")
    subprocess.run(["make", "-C", EXAMPLES / "cpp", f"BUILD={tmp_path}"], check=True)
    assert subprocess.check_output([tmp_path / "replay", address, RECORDED], text=True).count("as recorded") == 6


def test_grpcurl(address):
    needs("grpcurl")
    reply = json.loads(subprocess.check_output([EXAMPLES / "grpcurl.sh", address, RECORDED / "0-screen.png"]))
    assert (reply["name"], reply["repeat"]) == ((RECORDED / "actions.txt").read_text().split()[0], 4)
