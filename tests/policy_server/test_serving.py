import asyncio
import json
import signal
import subprocess
import time
import urllib.error
import urllib.request

import grpc
import lz4.block
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from playfield import AsyncPolicyClient, PolicyClient
from playfield.data.images import encode_images
from playfield.errors import InvalidArgument, Unavailable
from playfield.spec import Version
from playfield.v1 import policy_pb2 as pb
from playfield.v1.policy_pb2_grpc import PolicyServiceStub
from playfield.v1.spec_pb2 import COMPRESSION_LZ4, Images
from tests.support.balancers import BALANCERS_FOR_LONG_TESTS, Fleet
from tests.support.policies import fixed_policy, observations
from tests.support.processes import PONG, cpu_seconds, free_address, refusal, run, wait_for

SERVING, NOT_SERVING = health_pb2.HealthCheckResponse.SERVING, health_pb2.HealthCheckResponse.NOT_SERVING


@pytest.fixture(scope="module")
def server(shared_playfield, tmp_path_factory):
    path = tmp_path_factory.mktemp("policies") / "echo.onnx"
    path.write_bytes(fixed_policy(logits=np.log([0.1, 0.1, 0.5, 0.1, 0.1, 0.1]), update=5))
    return shared_playfield.serve(path, "--http=127.0.0.1:0", "--replica=one", "--log-format=json")


def get(url):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=5) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, ""


def health(channel, service=""):
    return health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=service), timeout=5).status


def marked(values):
    batch = np.zeros((len(values), 4, 84, 84), np.uint8)
    batch[:, 0, 0, 0] = values
    return batch


@pytest.mark.parametrize("streams", [True, False])
def test_a_reply_says_what_computed_it(server, streams):
    with PolicyClient(server.address, streams=streams) as client:
        reply = client.act(observations(1024), greedy=True, logits=True)
        assert (reply.policy, reply.version, reply.replica) == ("echo", Version("run", 1, 5), "one")
        assert reply.revision == client.describe()["echo"].revision
        assert reply.actions.tolist() == [2] * 1024
        np.testing.assert_allclose(np.exp([reply.log_probs, reply.logits[:, 2]]), 0.5, atol=1e-6)
        drawn = client.act(observations(40), seeds=range(40)).actions.tolist()
        assert drawn[7:9] == client.act(observations(2), seeds=[7, 8]).actions.tolist()
        assert len(set(drawn)) > 3


def test_merged_calls_get_what_they_would_alone(server):
    frames = observations(40).copy()
    frames[:, 0, 0, 0] = np.arange(40)
    parts = np.split(np.arange(40), [1, 2, 4, 5, 8, 9, 10, 20, 21, 22, 23, 25])

    async def ask(merge):
        async with AsyncPolicyClient(server.address, merge=merge) as client:
            replies = await asyncio.gather(*(client.act(frames[rows], seeds=rows, logits=True) for rows in parts))
        return [(reply.actions, reply.log_probs, reply.values, reply.logits) for reply in replies]

    def messages():
        return float(get(server.http + "/metrics")[1].split('method="ActStream",outcome="OK"} ')[1].split()[0])

    alone, before = asyncio.run(ask(False)), messages()
    np.testing.assert_equal(asyncio.run(ask(True)), alone)
    assert messages() - before < len(parts) / 2


def test_a_replica_that_is_behind_says_so(server):
    with PolicyClient(server.address, retries=0) as client:
        assert client.act(observations(1), min_version=Version("run", 1, 5)).version.update == 5
        with pytest.raises(Unavailable, match=r"has version run\.1\.5, and the call needs run\.1\.6"):
            client.act(observations(1), min_version=Version("run", 1, 6))


def test_malformed_requests_are_explained_and_harm_nobody(server):
    bomb = lz4.block.compress(bytes(10**8), store_size=False)
    with grpc.insecure_channel(server.address) as channel, PolicyClient(server.address, retries=0) as bystander:
        stub = PolicyServiceStub(channel)
        for request, complaint in [
            (pb.ActRequest(), "expected 1 to 4096 in one call, got 0"),
            (pb.ActRequest(observations=Images(count=4097)), "expected 1 to 4096 in one call, got 4097"),
            (
                pb.ActRequest(observations=Images(count=1, data=b"abc")),
                "expected 28224 bytes (1 of shape [4, 84, 84]), got 3",
            ),
            (pb.ActRequest(observations=Images(count=1, data=bomb, compression=COMPRESSION_LZ4)), "expands past"),
            (pb.ActRequest(observations=encode_images(observations(2)), seeds=[1]), "seeds: expected none or 2"),
        ]:
            for send in (stub.Act, lambda request: next(stub.ActStream(iter([request])))):
                with pytest.raises(grpc.RpcError) as caught:
                    send(request)
                assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT
                assert complaint in caught.value.details()
                assert bystander.act(marked([9])).values.tolist() == [9]
        with pytest.raises(InvalidArgument, match=r"expected shape \[N, 4, 84, 84\], got \[2, 84, 84, 4\]"):
            bystander.act(observations(2).transpose(0, 2, 3, 1))
        with pytest.raises(InvalidArgument, match="unscaled uint8 pixels, got float64"):
            bystander.act(observations(2) / 255)


def test_health_reflection_metrics_and_json_logs(server):
    with grpc.insecure_channel(server.address) as channel:
        assert health(channel) == health(channel, "playfield.v1.PolicyService") == SERVING
        assert "playfield.v1.PolicyService" in ProtoReflectionDescriptorDatabase(channel).get_services()
        PolicyServiceStub(channel).Act(pb.ActRequest(observations=encode_images(observations(3))))
    assert [get(server.http + path)[0] for path in ("/livez", "/readyz", "/other")] == [200, 200, 404]
    metrics = get(server.http + "/metrics")[1]
    for name in (
        'calls_total{method="Act",outcome="OK"}',
        "queue_seconds_count",
        "compute_seconds_count",
        "batch_size_sum",
    ):
        assert float(metrics.split(f"\nplayfield_{name} ")[1].split()[0]) > 0
    assert 'playfield_policy_steps{policy="echo",revision="' in metrics
    assert {json.loads(line)["level"] for line in server.output.splitlines()} == {"info"}


def test_a_taken_port_is_refused(server):
    assert f"cannot listen on {server.address}: Address already in use" in refusal(
        "serve", PONG, "--listen", server.address
    )
    assert "already in use" in refusal("serve", PONG, "--listen=127.0.0.1:0", "--http", server.address)


@pytest.mark.parametrize("mode", ["--callers=4", "--rate=200"])
def test_loadtest(server, mode):
    report = json.loads(
        run("loadtest", "--policy", server.address, mode, "--batch=3", "--seconds=0.5", "--json").stdout
    )
    assert report["replicas"] == {"one": report["calls"]}
    assert report["actions_per_second"] == pytest.approx(3 * report["calls_per_second"])
    assert report["failed"] == 0 < report["p50_ms"] <= report["p99_ms"]


def test_not_ready_until_a_policy_is_loaded(playfield):
    server = playfield.serve("--trainer", free_address(), "--http=127.0.0.1:0")
    with grpc.insecure_channel(server.address) as channel:
        assert (health(channel), health(channel, "liveness")) == (NOT_SERVING, SERVING)
    assert [get(server.http + path)[0] for path in ("/livez", "/readyz")] == [200, 503]


def test_sigterm_fails_readiness_keeps_answering_and_exits_cleanly(playfield):
    server = playfield.serve(PONG, "--http=127.0.0.1:0", "--drain-seconds=2")
    with grpc.insecure_channel(server.address) as channel, PolicyClient(server.address, retries=0) as client:
        watch = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
        assert next(watch).status == SERVING
        server.signal(signal.SIGTERM)
        assert next(watch).status == NOT_SERVING
        assert (get(server.http + "/readyz")[0], health(channel, "liveness")) == (503, SERVING)
        assert len(client.act(observations(3)).actions) == 3
        assert server.wait(15) == 0
    assert "Traceback" not in server.output


def test_streams_age_between_messages(playfield):
    server, request = (
        playfield.serve(PONG, "--max-age-seconds=0.3"),
        pb.ActRequest(observations=encode_images(observations(1))),
    )

    def requests():
        for _ in range(400):
            yield request
            time.sleep(0.01)

    with grpc.insecure_channel(server.address) as channel, pytest.raises(grpc.RpcError, match="age limit") as caught:
        list(PolicyServiceStub(channel).ActStream(requests()))
    assert caught.value.code() == grpc.StatusCode.UNAVAILABLE
    with PolicyClient(server.address) as client:
        assert all(len(client.act(observations(1)).actions) for _ in requests())


def test_an_idle_server_is_small_and_uses_no_cpu(playfield):
    server = playfield.serve(PONG, "--http=127.0.0.1:0")
    with PolicyClient(server.address) as client:
        client.act(observations(256))
    if subprocess.getoutput("uname") != "Linux":
        pytest.skip("reads /proc")

    def is_quiet():
        before = cpu_seconds(server.popen.pid)
        time.sleep(2)
        return cpu_seconds(server.popen.pid) - before < 0.05

    # It may still be tidying up after that call. A thread that spins would never stop.
    wait_for(is_quiet, 10)
    assert server.megabytes < 200


@pytest.mark.parametrize("balancer", BALANCERS_FOR_LONG_TESTS)
def test_waves_of_overload_are_refused_and_then_forgotten(playfield, balancer):
    fleet = Fleet(playfield, balancer, PONG, "--max-queue=128", "--threads=1")

    async def wave(client):
        finished = []

        async def call():
            try:
                finished.append(len((await client.act(observations(256))).actions))
            except Unavailable as error:
                finished.append(str(error))

        probes = asyncio.gather(*(asyncio.to_thread(get, server.http + "/readyz") for server in fleet.replicas))
        await asyncio.gather(*(call() for _ in range(60)))
        assert [status for status, _ in await probes] == [200] * 3
        refused = [index for index, outcome in enumerate(finished) if outcome != 256]
        assert all("overloaded" in finished[index] for index in refused)
        assert 0 < len(refused) < 60
        # Prompt: refusals do not queue behind the work that was let in.
        assert 256 in finished[refused[0] :]
        assert len((await client.act(observations(1024))).actions) == 1024

    async def check():
        async with AsyncPolicyClient(fleet.address, retries=0, streams=False, **fleet.options) as client:
            for _ in range(3):
                await wave(client)

    asyncio.run(check())
    wait_for(lambda: all("queued_observations 0.0" in get(server.http + "/metrics")[1] for server in fleet.replicas))
