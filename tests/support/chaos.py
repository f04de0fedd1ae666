"""Training while its processes are killed, with a check on every policy that it publishes."""

import contextlib
import hashlib
import json
import os
import random
import threading
from collections import Counter

import grpc
import onnx

from playfield.v1.trainer_pb2 import WatchPoliciesRequest
from playfield.v1.trainer_pb2_grpc import TrainerServiceStub
from playfield_trainer.run.checkpoints import load_checkpoint
from tests.support.processes import free_address, rows, summary, wait_for


def _watch(address, published, done):
    while not done.wait(0.1):
        with grpc.insecure_channel(address) as channel, contextlib.suppress(grpc.RpcError):
            data = b""
            for chunk in TrainerServiceStub(channel).WatchPolicies(WatchPoliciesRequest()):
                data += chunk.data
                if chunk.sha256:
                    model, data = onnx.load_from_string(data), b""
                    version = tuple(json.loads(model.metadata_props[0].value)["version"].values())
                    published.append((version, hashlib.sha256(model.graph.SerializeToString()).hexdigest()))


def train_in_chaos(processes, folder, training, client_options, seed, steps_between_kills, rounds):
    """Each round kills every process once, in shuffled order. Returns the kills, and the most seconds that one lost."""
    trainer, policies = free_address(), [free_address(), free_address()]
    client = ["env", "--trainer", trainer, "--policy", ",".join(policies), "--processes=1", *client_options]
    commands = {
        "trainer": ["trainer", *training, "--listen", trainer, "--run-dir", folder, "--threads=1"],
        **{
            f"replica {index}": ["serve", "--trainer", trainer, "--listen", at, "--threads=1"]
            for index, at in enumerate(policies)
        },
        **{f"client {index}": client for index in range(2)},
    }
    running = {name: processes(*command) for name, command in commands.items()}
    published, done = [], threading.Event()
    threading.Thread(target=_watch, args=(trainer, published, done), daemon=True).start()
    processes.callback(done.set)
    rng, kills, most_lost = random.Random(seed), Counter(), 0.0
    victims = [name for _ in range(rounds) for name in rng.sample(list(commands), len(commands))]

    def kill(name, label):
        running[name].popen.kill()
        running[name].wait()
        kills[label] += 1

    def kill_in_a_checkpoint(steps):
        """A trainer checkpoints as it starts. A pipe in the place of that file holds it half-way through."""
        partial = folder / "checkpoints" / f".step-{steps:015d}.npz.partial"
        partial.unlink(missing_ok=True)
        os.mkfifo(partial)
        with os.fdopen(os.open(partial, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as pipe:
            trainer = running["trainer"] = processes(*commands["trainer"])
            written = wait_for(lambda: pipe.read(4096) or (trainer.popen.poll() is not None and b"finished"))
            kill("trainer", "trainer in a checkpoint")
        partial.unlink()
        partial.write_bytes(written)

    while True:
        goal = summary(folder)["steps"] + steps_between_kills
        if (
            wait_for(lambda goal=goal: (now := summary(folder)).get("finished") or (now["steps"] >= goal and "on"), 300)
            is True
        ):
            break
        if not victims:
            continue
        name = victims.pop()
        kill(name, name.split()[0])
        if name == "trainer":
            saved = load_checkpoint(folder).progress
            most_lost = max(most_lost, summary(folder)["wall_seconds"] - saved.wall_seconds)
            if summary(folder)["finished"]:
                break
            kill_in_a_checkpoint(saved.steps)
            (folder / "summary.json").unlink()
        running[name] = processes(*commands[name])

    weights_named = Counter(version for version, _ in set(published.copy()))
    assert len(weights_named) > 10
    assert max(weights_named.values()) == 1, f"a version names two sets of weights: {weights_named.most_common(3)}"
    steps = [row["step"] for row in rows(folder / "metrics.jsonl")]
    assert steps == sorted(set(steps)), "the log holds a stretch of steps twice"
    return kills, most_lost
