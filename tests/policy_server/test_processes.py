"""`serve --processes`."""

import json
import os
import signal
import urllib.error

import numpy as np
import psutil
import pytest

from playfield import PolicyClient
from playfield.errors import Unavailable
from tests.support.metrics import fetch, samples, total
from tests.support.policies import fixed_policy
from tests.support.processes import alive, refusal, wait_for

OBSERVATION = np.full((1, 4, 84, 84), 7, np.uint8)


@pytest.fixture
def policy(tmp_path):
    (tmp_path / "echo.onnx").write_bytes(fixed_policy())
    return tmp_path / "echo.onnx"


def who_answers(address):
    """Each client has a connection of its own."""
    with PolicyClient(address) as client:
        reply = client.act(OBSERVATION)
    assert reply.values.tolist() == [7]
    return reply.replica


def hear_from_both(address):
    heard = []
    wait_for(lambda: heard.append(who_answers(address)) or len(set(heard)) == 2)
    return heard


def test_processes_share_the_ports_the_probes_and_the_end(playfield, policy):
    ports = ["--http=127.0.0.1:0", "--web=127.0.0.1:0"]
    server = playfield.serve(policy, "--processes=2", "--replica=pair", *ports, "--drain-seconds=1.5")
    heard = hear_from_both(server.address)
    assert set(heard) == {"pair/0", "pair/1"}
    assert {sample.labels["process"] for sample in samples(server, "playfield_ready")} == {"0", "1"}
    assert total([server], "playfield_calls_total", method="ActStream") == len(heard)
    assert json.loads(fetch(server.expect(r"can use (\S+)")[1] + "/v2/models/echo"))["name"] == "echo"
    assert "Address already in use" in refusal("serve", policy, "--processes=2", "--listen", server.address)

    os.kill(psutil.Process(server.popen.pid).children()[1].pid, signal.SIGKILL)
    server.expect("killed by signal 9; restarting")
    hear_from_both(server.address)

    children = [child.pid for child in psutil.Process(server.popen.pid).children()]
    assert fetch(server.http + "/readyz") == "ok\n"
    server.signal(signal.SIGTERM)
    server.expect("draining")
    with pytest.raises(urllib.error.HTTPError, match="503"):
        fetch(server.http + "/readyz")
    who_answers(server.address)
    assert server.wait() == 0
    assert not any(map(alive, children))
    with pytest.raises(Unavailable), PolicyClient(server.address, retries=0) as client:
        client.act(OBSERVATION)


def test_what_one_process_would_refuse_is_refused_in_one_line(policy):
    missing = policy.with_name("missing.onnx")
    assert "missing.onnx" in refusal("serve", missing, "--processes=2", "--listen=127.0.0.1:0")
    assert "standard output" in refusal("serve", policy, "--processes=2", "--access-log=-")
