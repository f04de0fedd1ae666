import json
import os
import re
import signal
import time
import urllib.request

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.chaos import train_in_chaos
from tests.support.hosts import SpreadRun
from tests.support.processes import TOY, free_address, rows, run, summary, wait_for

pytestmark = pytest.mark.slow


def advance(folder, steps=2000):
    goal = summary(folder)["steps"] + steps
    wait_for(lambda: summary(folder)["steps"] > goal)


@pytest.mark.soak
def test_training_across_hosts_learns_and_heals(playfield, tmp_path):
    spread = SpreadRun(playfield, tmp_path, *TOY)
    spread.start_client("--import=tests.support.toys", "--processes=1")
    wait_for(lambda: (summary(spread.folder)["score"] or 0) > 7)
    for host in ("env", "policy", "trainer"):
        spread.hosts.plug(host, False)
        time.sleep(2)
        stalled_at = summary(spread.folder)["steps"]
        # Long enough for every connection to be given up.
        time.sleep(4)
        assert summary(spread.folder)["steps"] == stalled_at
        spread.hosts.plug(host, True)
        advance(spread.folder)
    assert summary(spread.folder)["score"] > 7


@pytest.mark.soak
def test_chaos(playfield, tmp_path):
    training = ["tests.support.toys:Tagged-v0", *TOY[1:], "--steps=30000", "--envs=16"]
    kills, most_lost = train_in_chaos(playfield, tmp_path, training, ["--import=tests.support.toys"], 22, 3000, 1)
    assert kills.keys() == {"client", "replica", "trainer", "trainer in a checkpoint"}
    assert most_lost <= 30
    assert summary(tmp_path)["score"] > 7
    scores = [row["score"] for row in rows(tmp_path / "episodes.jsonl") if row["score"]]
    assert len(set(scores)) == len(scores) > 2000


def test_clients_come_freeze_and_go_and_every_step_is_accounted_for(playfield, tmp_path):
    at, policy = free_address(), free_address()
    trainer = playfield(
        "trainer", *TOY, "--max-lag=0", "--threads=1", "--listen", at, "--http=127.0.0.1:0", "--run-dir", tmp_path
    )
    playfield.serve("--trainer", at, listen=policy)
    command = ["env", "--trainer", at, "--policy", policy, "--import=tests.support.toys"]
    pair, single = playfield(*command, "--processes=2", "--envs=16"), playfield(*command, "--processes=1", "--envs=8")
    trainer.expect(r"(?s)(joined.*){3}")
    advance(tmp_path)
    single.signal(signal.SIGSTOP)
    advance(tmp_path)
    single.signal(signal.SIGCONT)
    os.kill(pair.children()["env"], signal.SIGSEGV)
    trainer.expect(r"(?s)(joined.*){4}")
    advance(tmp_path, 4000)

    status = json.loads(run("status", "--trainer", at, "--json").stdout)
    for counts in (*status["clients"], status["totals"]):
        assert (
            counts["sent"] == sum(counts[name] for name in ("learned", "duplicate", "stale", "rejected", "pending")) > 0
        )
    assert status["totals"]["learned"] == status["steps"] == sum(client["learned"] for client in status["clients"])
    text = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(trainer.http + "/metrics").read().decode()
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def total(name):
        return sum(sample.value for sample in samples if sample.name == name)

    assert total("playfield_steps_total") == total("playfield_client_steps_total") >= status["totals"]["learned"]
    assert total("playfield_pending_steps") == total("playfield_client_pending_steps") <= 2048
    assert "# TYPE playfield_steps_total counter" in text
    assert 'outcome="sent"' not in text
    assert len(re.findall(r"playfield_slowest_stage\S+ 1.0", text)) == 1


@pytest.mark.soak
def test_a_client_that_missed_the_end_of_its_run_hears_of_it_from_its_server(playfield, tmp_path):
    trainer = playfield("trainer", *TOY, "--steps=12000", "--listen=127.0.0.1:0", "--run-dir", tmp_path)
    server = playfield.serve("--trainer", trainer.address)
    playing = "env", "--trainer", trainer.address, "--policy", server.address, "--import=tests.support.toys"
    sleeper = playfield(*playing, "--processes=1", "--stall-seconds=0")
    wait_for(lambda: summary(tmp_path)["steps"] > 0)
    sleeper.signal(signal.SIGSTOP)
    assert playfield(*playing, "--processes=1").wait() == 0
    assert trainer.wait() == 0
    sleeper.signal(signal.SIGCONT)
    assert sleeper.wait(20) == 0
