import asyncio
import contextlib
import resource
import signal
import socket
import sys
from collections import Counter
from pathlib import Path

import grpc
import numpy as np
import pytest

from playfield import AsyncPolicyClient, PolicyClient
from playfield.errors import NotFound, PlayfieldError
from playfield.rpc import probes
from tests.policy_server import greedy
from tests.policy_server.greedy import CHECK, INFER, MIB, POLICY, WATCH, act, as_png, field, play, png
from tests.policy_server.test_serving import get
from tests.support.balancers import Fleet
from tests.support.policies import fixed_policy

pytestmark = pytest.mark.slow
linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells what a connection holds")

ONE = np.zeros((1, 4, 84, 84), np.uint8)


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    path = tmp_path_factory.mktemp("policies") / "pong.onnx"
    path.write_bytes(fixed_policy())
    return path


@pytest.fixture(scope="module")
def server(shared_playfield, policy):
    return shared_playfield.serve(policy, "--http=127.0.0.1:0")


def peak_megabytes(server):
    return int(Path(f"/proc/{server.popen.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def outcome(server, method, message, **options):
    with grpc.insecure_channel(server.address, greedy.OWN_CONNECTION) as channel:
        call = channel.stream_stream(method)(iter([message]), timeout=60, **options)
        with contextlib.suppress(grpc.RpcError):
            list(call)
        return f"{call.code().name}: {call.details()}"


GARBAGE = "INVALID_ARGUMENT: expected a playfield.v1."
ONCE = POLICY + "PlayOnce"
REQUESTS = {
    **{f"garbage to {name}": (POLICY + name, lambda: b"\xff" * 50, GARBAGE) for name in ("Act", "ActStream", "Play")},
    "long garbage": (INFER, lambda: b"\xff" * 50_000, GARBAGE),
    "a name that is not UTF-8": (POLICY + "Describe", lambda: field(1, b"\xff"), GARBAGE),
    "oversized": (POLICY + "Act", lambda: bytes(33 * MIB), "RESOURCE_EXHAUSTED"),
    "a long name": (POLICY + "Act", lambda: field(4, b"a" * MIB), "policy: expected at most 16384 bytes"),
    "a long health name": (WATCH, lambda: field(1, b"a" * MIB), "of at most 1024 bytes"),
    "empty history entries": (ONCE, lambda: b"\x22\x00" * MIB, "of at most 131072 fields"),
    "typed contents": (INFER, lambda: greedy.typed_contents(30 * MIB), "needs at most 144 MiB once decoded"),
    "padded screens": (ONCE, lambda: play(greedy.padded_pixel(30 * MIB), history=4), "268435456 bytes in all"),
    "one padded screen": (ONCE, lambda: play(greedy.padded_pixel(100 * MIB)), "needs at most 144 MiB"),
    "spare PNG rows": (ONCE, lambda: play(as_png(png(spare_rows=MIB))), "expands past its own size"),
    "empty PNG chunks": (
        ONCE,
        lambda: play(as_png(png(extra=greedy.chunk(b"abCd", b"") * 20_000))),
        "at most 1961 chunks",
    ),
    "a last PNG chunk of 2 GiB": (ONCE, lambda: play(as_png(png()[:-12] + b"\x7f\xff\xff\xffIEND")), "cut short"),
    "the most observations": (POLICY + "Act", lambda: act(4096), "OK"),
    "the largest PNG": (ONCE, lambda: play(as_png(png(4096, 4096))), "OK"),
}


@pytest.mark.parametrize("name", REQUESTS)
def test_a_request_gets_its_due(server, name):
    method, message, expected = REQUESTS[name]
    assert expected in outcome(server, method, message())
    assert sys.platform != "linux" or peak_megabytes(server) < 700
    assert "Traceback" not in server.output


@pytest.mark.parametrize("compression", [grpc.Compression.Gzip, grpc.Compression.Deflate])
def test_grpcs_own_compression_works_within_the_same_limit(server, compression):
    assert "OK" in outcome(server, POLICY + "Act", act(100, compressed=False), compression=compression)
    assert "at most 33554432 bytes" in outcome(server, POLICY + "Act", bytes(40 * MIB), compression=compression)


@pytest.mark.parametrize(("count", "top"), [(4096, 1), (1300, 256)])
def test_the_client_splits_only_what_one_message_cannot_hold(server, count, top):
    frames = np.tile(np.random.default_rng(0).integers(top, size=(4, 4, 84, 84), dtype=np.uint8), (count // 4, 1, 1, 1))
    frames[:, 0, 0, 0] = np.arange(count) % 251
    with PolicyClient(server.address) as client:
        reply = client.act(frames, seeds=range(count), logits=True)
        assert reply.actions[-9:].tolist() == client.act(frames[-9:], seeds=range(count - 9, count)).actions.tolist()
    assert reply.values.tolist() == frames[:, 0, 0, 0].tolist()
    assert reply.logits.shape == (count, 6)


@linux
def test_every_flood_at_once_within_a_gigabyte_and_ctrl_c_in_its_midst(playfield, policy):
    server, outcomes = playfield.serve(policy), Counter()
    address, names = server.address, greedy.floods()
    resource.prlimit(server.popen.pid, resource.RLIMIT_DATA, (1 << 30, 1 << 30))

    async def check():
        floods = [asyncio.create_task(greedy.flood(address, name, outcomes)) for name in names]
        async with AsyncPolicyClient(address, retries=0) as bystander, asyncio.timeout(120):
            while {name for name, _ in outcomes} != names.keys():
                assert len((await bystander.act(ONE)).actions) == 1
                await asyncio.sleep(0.02)
        assert peak_megabytes(server) < 800
        server.signal(signal.SIGINT)
        assert await asyncio.to_thread(server.wait, 10) == 0
        for flood in floods:
            flood.cancel()
        await asyncio.wait(floods)

    asyncio.run(check())
    assert outcomes["lz4", "UNAVAILABLE"] and outcomes["small", "OK"]
    assert "Traceback" not in server.output


@linux
def test_a_connection_that_hoards_is_closed_and_no_other(playfield, policy):
    server = playfield.serve(policy, "--request-megabytes=64")
    with PolicyClient(server.address, retries=0) as client, client.play() as session:
        session.step(ONE[0, 0])
        assert greedy.calls_until_hung_up(server.address, POLICY + "Act", bytes(4 * MIB), missing=1, most=100) < 100
        assert session.step(ONE[0, 0]).repeat == 4
    server.expect("connections hold too much")


@linux
def test_replies_that_nobody_reads_are_bounded_and_do_not_delay_ctrl_c(playfield, policy):
    server, request = playfield.serve(policy), play(as_png(png()), return_observation=True)
    with contextlib.ExitStack() as stack:
        for _ in range(3):
            connection = stack.enter_context(contextlib.closing(greedy.RawConnection(server.address)))
            for _ in range(400):
                connection.call(POLICY + "Play", request)
        server.expect("connections hold too much, so 1 were closed")
        server.signal(signal.SIGINT)
        assert server.wait(10) == 0


@linux
def test_callers_without_the_token_get_only_a_small_share(playfield, policy):
    server = playfield.serve(policy, "--request-megabytes=4000", env={"PLAYFIELD_POLICY_TOKEN": "may-act"})
    assert greedy.calls_until_hung_up(server.address, CHECK, bytes(4 * MIB), missing=1, most=100) < 100
    with PolicyClient(server.address, token="may-act", retries=0) as client:
        assert len(client.act(ONE).actions) == 1


@linux
def test_idle_connections_cannot_use_up_the_descriptors(playfield, policy):
    server = playfield.serve(policy, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200)))
    with contextlib.ExitStack() as stack:
        for _ in range(250):
            with contextlib.suppress(ConnectionError):
                stack.enter_context(contextlib.closing(greedy.RawConnection(server.address)))
        with PolicyClient(server.address, retries=20) as client:
            assert len(client.act(ONE).actions) == 1


def test_idle_and_endless_probes_keep_no_probe_out(server):
    host, port = server.http.removeprefix("http://").split(":")
    with contextlib.ExitStack() as stack:
        idle = [
            stack.enter_context(socket.create_connection((host, port), 5)) for _ in range(probes.MOST_CONNECTIONS + 9)
        ]
        assert get(server.http + "/readyz") == (200, "ok\n")
        assert idle[0].recv(1) == b""
        with pytest.raises(ConnectionError):
            for _ in range(2000):
                idle[-1].sendall(b"header: " + b"a" * 8000 + b"\r\n")
    assert "Traceback" not in server.output


def test_a_long_status_ejects_no_replica_from_nginx(playfield, policy):
    fleet, name = Fleet(playfield, "nginx", policy, running=1), "漢" * 500
    with PolicyClient(fleet.address, **fleet.options) as client:
        client.act(ONE)
        with pytest.raises(PlayfieldError, match=r"this harness plays .漢+$"):
            client.play(name).step(ONE[0, 0])
    with PolicyClient(fleet.address, policy=name, **fleet.options) as client, pytest.raises(NotFound):
        client.act(ONE)
    assert "too big header" not in fleet.proxy.output
