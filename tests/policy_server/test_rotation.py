import asyncio
import os
import queue
import socket
import ssl
from datetime import UTC, datetime

import grpc
import numpy as np
import pytest
import trustme

from playfield import AsyncPolicyClient, PolicyClient
from playfield.errors import InvalidArgument, Unauthenticated, Unavailable
from playfield.files import replace_file
from playfield.rpc.tokens import parse_tokens
from playfield.v1 import policy_pb2 as pb
from playfield.v1.policy_pb2_grpc import PolicyServiceStub
from playfield.v1.spec_pb2 import Images
from playfield.v1.trainer_pb2 import WatchPoliciesRequest
from playfield.v1.trainer_pb2_grpc import TrainerServiceStub
from tests.support.balancers import Fleet, write_certificates
from tests.support.metrics import total
from tests.support.policies import fixed_policy
from tests.support.processes import TOY, summary, wait_for

ONE = np.zeros((1, 4, 84, 84), np.uint8)


@pytest.fixture
def policy(tmp_path):
    (tmp_path / "pong.onnx").write_bytes(fixed_policy())
    return tmp_path / "pong.onnx"


def bearer(token):
    return [("authorization", f"Bearer {token}")]


def write(path, text):
    replace_file(path, text.encode(), durable=False)


def served_certificate(address):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    with context.wrap_socket(socket.create_connection(address.split(":"), 10)) as connection:
        return ssl.DER_cert_to_PEM_cert(connection.getpeercert(binary_form=True))


class Load:
    """Streams, unary calls and a game, none of which may fail."""

    def __init__(self, address, **options):
        self._clients = [AsyncPolicyClient(address, streams=streams, **options) for streams in (True, False)]
        self._session, self._rounds = self._clients[0].play(), 0

    async def _call(self):
        while True:
            calls = [client.act(ONE) for client in self._clients]
            await asyncio.gather(*calls, self._session.step(ONE[0, 0], new_game=not self._rounds))
            self._rounds += 1
            await asyncio.sleep(0.01)

    async def until(self, condition):
        await asyncio.to_thread(wait_for, lambda: self._task.done() or condition())
        enough = self._rounds + 10
        await asyncio.to_thread(wait_for, lambda: self._task.done() or self._rounds > enough)
        assert not self._task.done(), self._task.exception()

    async def __aenter__(self):
        self._task = asyncio.create_task(self._call())
        await self.until(lambda: True)
        return self

    async def __aexit__(self, *exception):
        self._task.cancel()
        for client in self._clients:
            await client.close()


def test_token_files():
    tokens = parse_tokens("# the games\r\nweb aaa\n\nweb:\tbbb\nccc\n", "tokens")
    assert [tokens.name_of(token) for token in ("aaa", "bbb", "ccc", "web")] == ["web", "web", "default", None]
    assert tokens.first == "aaa"
    assert parse_tokens("#a=b:c\n", "tokens").name_of("#a=b:c") == "default"
    for text in ("", "# no token", "a secret word", "a secret\nb secret", "a secrét"):
        with pytest.raises(InvalidArgument, match="tokens") as error:
            parse_tokens(text, "tokens")
        assert "secr" not in str(error.value)


@pytest.mark.slow
def test_a_token_and_a_certificate_are_replaced_behind_traefik(playfield, policy, tmp_path):
    accepted, shown, authority = tmp_path / "accepted", tmp_path / "shown", trustme.CA()
    write(accepted, "old first-secret")
    write(shown, "first-secret")
    fleet = Fleet(
        playfield, "traefik", policy, "--policy-token-file", accepted, running=2, spare=False, authority=authority
    )

    async def check():
        async with Load(fleet.address, token_file=shown, retries=0, **fleet.options) as load:
            write(accepted, "old first-secret\nnew second-secret")
            write(shown, "second-secret")
            await load.until(lambda: total(fleet.replicas, "playfield_caller_calls_total", caller="new"))
            write(accepted, "new second-secret")
            # The game's stream still shows the old one.
            await load.until(lambda: total(fleet.replicas, "playfield_refusals_total", reason="withdrawn_token"))
            write_certificates(fleet.folder, authority)
            os.utime(fleet.folder / "traefik.yaml")
            await load.until(lambda: served_certificate(fleet.address) == (fleet.folder / "cert.pem").read_text())

    asyncio.run(check())
    with PolicyClient(fleet.address, token="first-secret", **fleet.options) as client, pytest.raises(Unauthenticated):
        client.act(ONE)
    assert not any("-secret" in replica.output for replica in fleet.replicas)


@pytest.mark.slow
def test_a_server_takes_new_certificates_and_outlasts_bad_files(playfield, policy, tmp_path):
    (ours := tmp_path / "server").mkdir()
    (theirs := tmp_path / "client").mkdir()
    old, new = trustme.CA(), trustme.CA()
    write_certificates(ours, old)
    write_certificates(theirs, old, common_name="arcade")
    tls = ["--tls-cert", ours / "cert.pem", "--tls-key", ours / "key.pem", "--client-ca", ours / "ca.pem"]
    server = playfield.serve(policy, *tls, "--http=127.0.0.1:0", "--max-age-seconds=0.5")
    files = {"tls_ca": theirs / "ca.pem", "client_cert": theirs / "cert.pem", "client_key": theirs / "key.pem"}
    expiry = datetime(2051, 1, 2, tzinfo=UTC)

    async def check():
        async with Load(server.address, **files) as load:
            write(ours / "key.pem", "half a key")
            await load.until(lambda: total([server], "playfield_secret_stale", secret="certificates"))
            write_certificates(ours, new, not_after=expiry)
            write_certificates(theirs, new, common_name="renewed")
            await load.until(lambda: total([server], "playfield_caller_calls_total", caller="renewed"))

    asyncio.run(check())
    assert total([server], "playfield_certificate_expiry_timestamp_seconds") == expiry.timestamp()
    assert total([server], "playfield_secret_stale") == 0
    assert server.output.count("keeping the old certificates") == 1
    write_certificates(theirs, old)
    files["tls_ca"] = ours / "ca.pem"
    with PolicyClient(server.address, retries=1, **files) as client, pytest.raises(Unavailable):
        client.act(ONE)


@pytest.mark.slow
def test_only_a_dropped_tokens_streams_end_and_an_empty_file_opens_nothing(playfield, policy, tmp_path):
    write(tokens := tmp_path / "tokens", "a stays\nb goes")
    server = playfield.serve(policy, "--policy-token-file", tokens)
    request = pb.ActRequest(observations=Images(count=1, data=ONE.tobytes()))
    with grpc.insecure_channel(server.address) as channel:
        stub, streams = PolicyServiceStub(channel), {}
        for token in ("stays", "goes"):
            (requests := queue.SimpleQueue()).put(request)
            streams[token] = requests, stub.ActStream(iter(requests.get, None), metadata=bearer(token), timeout=30)
            next(streams[token][1])
        write(tokens, "a stays")
        assert streams["goes"][1].code() == grpc.StatusCode.UNAUTHENTICATED
        write(tokens, "")
        server.expect("keeping the old tokens")
        assert stub.Act.future(request).code() == grpc.StatusCode.UNAUTHENTICATED
        streams["stays"][0].put(request)
        assert next(streams["stays"][1]).actions
        for requests, _ in streams.values():
            requests.put(None)


@pytest.mark.slow
def test_a_run_goes_on_while_the_trainers_token_is_replaced(playfield, tmp_path):
    write(tokens := tmp_path / "tokens", "first")
    secured, run = ["--trainer-token-file", tokens], tmp_path / "run"
    trainer = playfield(
        "trainer", *TOY, "--steps=10M", "--listen=127.0.0.1:0", "--http=127.0.0.1:0", "--run-dir", run, *secured
    )
    server = playfield.serve("--trainer", trainer.address, *secured)
    client = playfield(
        "env", "--trainer", trainer.address, "--policy", server.address, "--import=tests.support.toys", *secured
    )
    wait_for(lambda: summary(run)["steps"] > 0)
    with grpc.insecure_channel(trainer.address) as channel:
        watch = TrainerServiceStub(channel).WatchPolicies(WatchPoliciesRequest(), metadata=bearer("first"), timeout=30)
        next(watch)
        write(tokens, "cluster second")
        with pytest.raises(grpc.RpcError, match="withdrawn"):
            list(watch)
    steps = total([trainer], "playfield_run_steps")
    wait_for(lambda: total([trainer], "playfield_run_steps") > steps + 2048)
    assert total([trainer], "playfield_caller_calls_total", caller="cluster") > 0
    assert (server.popen.poll(), client.popen.poll()) == (None, None)
