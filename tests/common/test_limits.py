import asyncio
import socket
import subprocess
import sys
import urllib.parse

import grpc
import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client import CollectorRegistry

from playfield import cgroups, cores
from playfield.errors import InvalidArgument, Unavailable
from playfield.rpc.budget import MIB, Account, Budget
from playfield.rpc.callers import Caller
from playfield.rpc.calls import status_text
from playfield.rpc.listening import listen
from playfield.rpc.probes import serve_probes
from playfield.rpc.security import Address, ServerSecurity
from playfield.rpc.sockets import accepted_on
from playfield.v1 import trainer_pb2 as pb
from playfield.v1.spec_pb2 import Images
from playfield.v1.trainer_pb2_grpc import (
    TrainerServiceServicer,
    TrainerServiceStub,
    add_TrainerServiceServicer_to_server,
)


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(2, 200)), max_size=60))
def test_no_greed_overdraws_the_budget_or_shuts_out_a_modest_caller(requests):
    budget, callers, accounts = Budget(192 * MIB), [Caller(0, True) for _ in range(21)], []
    for caller, megabytes in requests:
        accounts.append(Account(budget, callers[caller]))
        try:
            accounts[-1].charge(megabytes * MIB)
        except InvalidArgument:
            assert megabytes > 144
        except Unavailable:
            assert budget.free < 192 * MIB
    accounts.append(Account(budget, Caller(0, True)))
    accounts[-1].charge(MIB // 2)
    assert budget.free > 0
    for account in accounts:
        account.settle()
    assert budget.free == 192 * MIB


@given(st.text(st.characters() | st.sampled_from("\udcff\n漢%"), max_size=9), st.integers(1, 2000))
def test_a_status_is_short_printable_text(text, times):
    status = status_text(text * times)
    assert status.isprintable()
    assert len(urllib.parse.quote(status)) <= 2400


def test_the_trainer_takes_a_submission_too_large_for_a_policy_server():
    class Counting(TrainerServiceServicer):
        async def SubmitRollouts(self, request, context):
            return pb.SubmitRolloutsResponse(finished=len(request.rollouts) == 128)

    rollout = pb.Rollout(frames=Images(data=bytes(MIB // 2)), actions=[1] * 128, rewards=[1] * 128)

    async def submit(service):
        server, address, _ = listen("127.0.0.1:0", service, ServerSecurity())
        add_TrainerServiceServicer_to_server(Counting(), server)
        await server.start()
        try:
            async with grpc.aio.insecure_channel(str(address)) as channel:
                call = TrainerServiceStub(channel).SubmitRollouts(pb.SubmitRolloutsRequest(rollouts=[rollout] * 128))
                return (await call.code()).name
        finally:
            await server.stop(None)

    assert [asyncio.run(submit(service)) for service in ("trainer", "policy")] == ["OK", "RESOURCE_EXHAUSTED"]


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/a/b", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "max 100000"}, 3),
        ("2:cpu,cpuacct:/docker/1f", {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ("2:cpu:/a\n0::/", {"cpu/a/cpu.cfs_quota_us": "-1", "cpu/a/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_a_quota_counts_in_either_version_and_at_any_level(tmp_path, monkeypatch, membership, files, expected):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(cgroups, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(cgroups, "MOUNT", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr("os.cpu_count", lambda: 64)
    monkeypatch.delenv(cores.CORES_VARIABLE, raising=False)
    assert cores.usable_cores() == expected


@pytest.fixture
def ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("host", ["127.0.0.1", "[::1]"])
def test_a_connection_is_found_under_the_name_that_grpc_gives_it(host, request):
    if ":" in host:
        request.getfixturevalue("ipv6")
    seen = []

    class Looking(TrainerServiceServicer):
        async def Join(self, request, context):
            seen.extend((found.peer == context.peer(), found.received > 9000) for found in accepted_on(self.port))
            return pb.JoinResponse()

    async def join():
        server, address, _ = listen(f"{host}:0", "trainer", ServerSecurity())
        Looking.port = address.port
        add_TrainerServiceServicer_to_server(Looking(), server)
        await server.start()
        async with grpc.aio.insecure_channel(str(address)) as channel:
            await TrainerServiceStub(channel).Join(pb.JoinRequest(label="a" * 9000))
        await server.stop(None)

    asyncio.run(join())
    assert seen == [(True, True)]


def test_probes_on_every_address_answer_in_both_families(ipv6, caplog):
    with caplog.at_level("INFO"), serve_probes(Address("0.0.0.0", 0), lambda: True, CollectorRegistry()):
        for host in ("127.0.0.1", "::1"):
            with socket.create_connection((host, int(caplog.messages[0].rpartition(":")[2])), 5) as connection:
                connection.sendall(b"GET /readyz HTTP/1.0\r\n\r\n")
                assert connection.recv(100).startswith(b"HTTP/1.0 200")


FORK = """
import multiprocessing, playfield
inherited = playfield.PolicyClient("127.0.0.1:1")
def work():
    for use in (lambda: playfield.PolicyClient("127.0.0.1:1"), inherited.describe):
        try:
            use()
        except playfield.PlayfieldError as error:
            print(error, flush=True)
child = multiprocessing.get_context("fork").Process(target=work)
child.start()
child.join(20)
child.kill()
"""


@pytest.mark.slow
def test_a_client_in_a_forked_child_fails_at_once():
    assert subprocess.check_output([sys.executable, "-c", FORK], text=True, timeout=60).count('"spawn"') == 2
