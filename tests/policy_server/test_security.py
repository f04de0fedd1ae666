import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from playfield import PolicyClient
from playfield.errors import PlayfieldError, Unauthenticated, Unavailable
from playfield.v1 import policy_pb2, trainer_pb2
from tests.support.balancers import BALANCERS, Fleet, write_certificates
from tests.support.policies import observations
from tests.support.processes import PONG, TOY, free_address, refusal, summary

TOKENS = {"PLAYFIELD_POLICY_TOKEN": "may-act", "PLAYFIELD_TRAINER_TOKEN": "may-train"}
POLICY_METHODS = [
    *(
        f"/playfield.v1.PolicyService/{method.name}"
        for method in policy_pb2.DESCRIPTOR.services_by_name["PolicyService"].methods
    ),
    *(f"/inference.GRPCInferenceService/{name}" for name in ("ServerLive", "ServerReady", "ServerMetadata")),
    *(f"/inference.GRPCInferenceService/{name}" for name in ("ModelReady", "ModelMetadata", "ModelInfer")),
    "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
]
TRAINER_METHODS = [
    f"/playfield.v1.TrainerService/{method.name}"
    for method in trainer_pb2.DESCRIPTOR.services_by_name["TrainerService"].methods
]


def refused(channel, method, token):
    """Every call shape looks the same on the wire."""
    metadata = [("authorization", f"Bearer {token}")] if token else []
    try:
        next(channel.unary_stream(method)(b"", metadata=metadata, timeout=30))
    except grpc.RpcError as error:
        return error.code() == grpc.StatusCode.UNAUTHENTICATED
    return False


@pytest.fixture
def pem(tmp_path):
    write_certificates(tmp_path)
    return {name: tmp_path / f"{name}.pem" for name in ("ca", "cert", "key")}


@pytest.mark.parametrize("balancer", BALANCERS)
def test_the_policy_token_is_needed_on_every_method(playfield, balancer, monkeypatch):
    monkeypatch.setenv("PLAYFIELD_POLICY_TOKEN", "may-act")
    fleet = Fleet(playfield, balancer, PONG)
    with (
        grpc.secure_channel(fleet.address, grpc.ssl_channel_credentials(fleet.options["tls_ca"].read_bytes()))
        if fleet.options
        else grpc.insecure_channel(fleet.address.split(",")[0])
    ) as channel:
        for method in POLICY_METHODS:
            assert [refused(channel, method, token) for token in (None, "may-ac", "may-act")] == [True, True, False], (
                method
            )
        assert health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status == 1
    with PolicyClient(fleet.address, token="wrong", **fleet.options) as client, pytest.raises(Unauthenticated):
        client.act(observations(1))
    with PolicyClient(fleet.address, **fleet.options) as client, pytest.raises(PlayfieldError, match="plays pong"):
        client.play("breakout").step(observations(1)[0, 0])
    assert not any("may-ac" in replica.output for replica in fleet.replicas)


def test_the_trainer_takes_only_its_own_token(playfield, tmp_path):
    trainer = playfield("trainer", *TOY, "--listen=127.0.0.1:0", "--run-dir", tmp_path, env=TOKENS)
    with grpc.insecure_channel(trainer.address) as channel:
        for method in TRAINER_METHODS:
            outcomes = [refused(channel, method, token) for token in (None, "wrong", "may-act", "may-train")]
            assert outcomes == [True, True, True, False], method
    server = playfield.serve("--trainer", trainer.address)
    assert server.wait() == 2
    assert "set PLAYFIELD_TRAINER_TOKEN" in server.output


def test_beyond_loopback_needs_tls_and_proof(pem, tmp_path):
    tls = ["--tls-cert", pem["cert"], "--tls-key", pem["key"]]
    for command in (["serve", PONG], ["trainer", *TOY, "--run-dir", tmp_path / "run"]):
        assert "needs TLS" in refusal(*command, "--listen=0.0.0.0:0", "--no-auth")
        assert "prove who they are" in refusal(*command, "--listen=0.0.0.0:0", *tls)
    assert "prove who they are" in refusal("serve", PONG, "--listen=[::]:0", "--plaintext")
    assert "must differ" in refusal("serve", PONG, env=dict.fromkeys(TOKENS, "same"))
    assert "must hold a token" in refusal("serve", PONG, env={"PLAYFIELD_POLICY_TOKEN": ""})
    assert "not a PEM TLS certificate" in refusal("serve", PONG, "--tls-cert", pem["ca"], "--tls-key", pem["key"])


def test_a_failed_handshake_names_tls(playfield, pem, tmp_path):
    secure = playfield.serve(PONG, "--tls-cert", pem["cert"], "--tls-key", pem["key"], "--client-ca", pem["ca"])
    plain = playfield.serve(PONG)
    (other := tmp_path / "other").mkdir()
    write_certificates(other)
    identity = {"client_cert": pem["cert"], "client_key": pem["key"]}
    for server, options in [
        (secure, {}),
        (secure, {"tls_ca": pem["ca"]}),
        (secure, {"tls_ca": other / "ca.pem", **identity}),
        (secure, {"tls_ca": pem["ca"], "client_cert": other / "cert.pem", "client_key": other / "key.pem"}),
        (plain, {"tls_ca": pem["ca"]}),
    ]:
        with PolicyClient(server.address, retries=1, **options) as client, pytest.raises(Unavailable, match="TLS"):
            client.act(observations(1))
    with PolicyClient(secure.address, tls_ca=pem["ca"], **identity) as client:
        assert len(client.act(observations(1)).actions) == 1
    with PolicyClient(free_address(), retries=0) as client, pytest.raises(PlayfieldError, match="connection refused"):
        client.describe()


def test_training_over_mutual_tls_with_token_files(playfield, pem, tmp_path):
    tokens = []
    for service in ("policy", "trainer"):
        (tmp_path / service).write_text(f"secret-{service}\r\n", encoding="utf-8-sig")
        tokens += [f"--{service}-token-file", tmp_path / service]
    serving = ["--tls-cert", pem["cert"], "--tls-key", pem["key"], "--client-ca", pem["ca"], *tokens]
    calling = ["--tls-ca", pem["ca"], "--client-cert", pem["cert"], "--client-key", pem["key"], *tokens]
    trainer = playfield(
        "trainer", *TOY, "--steps=2048", "--listen=127.0.0.1:0", "--run-dir", tmp_path / "run", *serving
    )
    server = playfield.serve("--trainer", trainer.address, *serving, *calling)
    client = playfield(
        "env", "--trainer", trainer.address, "--policy", server.address, "--import=tests.support.toys", *calling
    )
    assert (trainer.wait(), client.wait()) == (0, 0)
    assert summary(tmp_path / "run")["steps"] == 2048
    assert not any("secret-" in process.output for process in (trainer, server, client))
