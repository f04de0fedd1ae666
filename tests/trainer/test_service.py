import json
import signal

import grpc
import lz4.block
import pytest

from playfield import PolicyClient
from playfield.spec import GameSpec
from playfield.v1 import trainer_pb2 as pb
from playfield.v1.trainer_pb2_grpc import TrainerServiceStub
from tests.support.policies import blank_rollout
from tests.support.processes import TOY, free_address, refusal, run, summary, wait_for

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def trainer(shared_playfield, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    process = shared_playfield(
        "trainer", *TOY, "--rollout-steps=4", "--batch-rollouts=8", "--listen=127.0.0.1:0", "--run-dir", folder
    )
    with grpc.insecure_channel(process.address) as channel:
        yield TrainerServiceStub(channel), process.address, folder


def submission(stub):
    joined = stub.Join(pb.JoinRequest(protocol=1))
    rollout = blank_rollout(GameSpec.from_proto(joined.game), joined.rollout_steps)
    return pb.SubmitRolloutsRequest(client_id=joined.client_id, sequence=1, rollouts=[rollout])


def counts(stub, client_id):
    return next(
        client.steps for client in stub.GetStatus(pb.GetStatusRequest()).clients if client.client_id == client_id
    )


def test_a_resent_rollout_is_stored_once(trainer):
    stub, address, _ = trainer
    request = submission(stub)
    assert [stub.SubmitRollouts(request).duplicate for _ in range(3)] == [False, True, True]
    assert counts(stub, request.client_id) == pb.StepCounts(sent=12, pending=4, duplicate=8)
    assert json.loads(run("status", "--trainer", address, "--json").stdout)["totals"]["duplicate"] == 8
    assert request.client_id in run("status", "--trainer", address).stdout


def test_malformed_rollouts_are_refused_whole_and_harm_nobody(trainer):
    stub = trainer[0]
    request = submission(stub)
    bomb = lz4.block.compress(bytes(50_000_000), store_size=False)
    for spoil, complaint in [
        (lambda rollout: rollout.actions.__setitem__(0, 3), "actions: expected 0 to 2, got 3"),
        (lambda rollout: rollout.rewards.__setitem__(0, float("nan")), "rewards: expected finite numbers, got nan"),
        (lambda rollout: rollout.rewards.pop(), "rewards: expected 4 entries, got 3"),
        (lambda rollout: rollout.updates.__setitem__(0, 2**64 - 1), "updates: expected at most 0"),
        (lambda rollout: setattr(rollout.frames, "count", 4), "frames: expected 5"),
        (lambda rollout: setattr(rollout.frames, "data", bomb), "frames: expected 6480 bytes, got an LZ4 block"),
    ]:
        bad = pb.SubmitRolloutsRequest(client_id=request.client_id, sequence=1, rollouts=[request.rollouts[0]] * 2)
        spoil(bad.rollouts[1])
        with pytest.raises(grpc.RpcError) as caught:
            stub.SubmitRollouts(bad)
        assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT
        assert f"rollouts[1].{complaint}" in caught.value.details()
    assert not stub.SubmitRollouts(request).duplicate
    assert counts(stub, request.client_id) == pb.StepCounts(sent=52, pending=4, rejected=48)


def test_strangers_are_told_what_to_do(trainer):
    with pytest.raises(grpc.RpcError, match="speaks protocol 7 and the trainer 1"):
        trainer[0].Join(pb.JoinRequest(protocol=7))
    with pytest.raises(grpc.RpcError, match="join again"):
        trainer[0].AcquirePermit(pb.AcquirePermitRequest(client_id="old", rollouts=1))


def test_a_taken_port_and_a_run_in_use(trainer, tmp_path):
    _, address, folder = trainer
    assert "already in use" in refusal("trainer", "pong", "--listen", address, "--run-dir", tmp_path / "other")
    assert not (tmp_path / "other").exists()
    assert "in use by another trainer" in refusal("train", *TOY, "--run-dir", folder)


def test_services_start_in_any_order_and_outlast_the_trainer(playfield, tmp_path):
    at, policy = free_address(), free_address()
    clients = [
        playfield("env", "--trainer", at, "--policy", policy, "--import=tests.support.toys", "--envs=16")
        for _ in range(2)
    ]
    server = playfield.serve("--trainer", at, listen=policy)
    command = ["trainer", *TOY, "--listen", at, "--run-dir", tmp_path]
    trainer = playfield(*command)
    wait_for(lambda: summary(tmp_path)["steps"] > 2000)
    assert "pass --import tests.support.toys" in run("env", "--trainer", at, "--policy", policy, status=2).stderr
    trainer.signal(signal.SIGTERM)
    assert trainer.wait() == 143
    steps = summary(tmp_path)["steps"]

    assert playfield(*command, f"--steps={steps + 8192}").wait() == 0
    assert [client.wait() for client in clients] == [0, 0]
    with PolicyClient(server.address) as client:
        wait_for(lambda: client.spec().steps == steps + 8192)
        assert client.spec().version.incarnation == 2
