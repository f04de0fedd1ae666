import contextlib
import json
import os
import re
from datetime import UTC, datetime, timedelta

import grpc
import numpy as np
import onnx
import pytest
import trustme

from playfield import PolicyClient
from playfield.errors import PlayfieldError
from playfield.rpc import access_log
from playfield.v1 import policy_pb2 as pb
from playfield.v1.policy_pb2_grpc import PolicyServiceStub
from playfield.v1.spec_pb2 import Images
from playfield_policy_server.usage import MOST_RETIRED, Usage
from tests.policy_server import greedy
from tests.policy_server.test_policy_files import edited
from tests.support.balancers import write_certificates
from tests.support.metrics import fetch, total
from tests.support.policies import fixed_policy
from tests.support.processes import PONG, ROOT, free_address, needs, rows, wait_for

ONE = np.zeros((1, 4, 84, 84), np.uint8)
REQUEST = pb.ActRequest(observations=Images(count=1, data=ONE.tobytes()))
TRACE, SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


@pytest.mark.slow
def test_every_request_and_refusal_is_counted_and_logged(playfield, tmp_path):
    (tmp_path / "pong.onnx").write_bytes(fixed_policy())
    (tokens := tmp_path / "tokens").write_text("arcade the-secret")
    log = tmp_path / "access.jsonl"
    server = playfield.serve(
        tmp_path / "pong.onnx", "--http=127.0.0.1:0", "--policy-token-file", tokens, "--access-log", log
    )
    proof = [("authorization", "Bearer the-secret")]
    with grpc.insecure_channel(server.address) as channel:
        stub = PolicyServiceStub(channel)
        ids = [("traceparent", f"00-{TRACE}-{SPAN}-01"), ("x-request-id", 'r"1')]
        revision = stub.Act(REQUEST, metadata=proof + ids).revision
        large = greedy.play(greedy.as_png(greedy.png(4096, 4096)))
        channel.unary_unary(greedy.POLICY + "PlayOnce")(large, metadata=proof)
        refusals = {
            "missing_token": ("Act", b"", []),
            "wrong_token": ("Play", b"", [("authorization", "Bearer not-the-secret")]),
            "invalid": ("ActStream", b"\xff" * 50, proof),
            "not_found": ("Act", pb.ActRequest(policy="other").SerializeToString(), proof),
            "unknown_method": ("Other", b"", proof),
            "incomplete": ("Act", bytes(33 << 20), proof),
        }
        for reason, (method, message, metadata) in refusals.items():
            assert total([server], "playfield_refusals_total", reason=reason) == 0
            with pytest.raises(grpc.RpcError):
                channel.unary_unary(greedy.POLICY + method)(message, metadata=metadata)
            wait_for(lambda reason=reason: total([server], "playfield_refusals_total", reason=reason) == 1, 10)

        traced, played, missing, wrong, *_ = wait_for(lambda: len(rows(log)) >= 6 and rows(log))
        expected = {"caller": "arcade", "method": "Act", "outcome": "OK", "policy": "pong", "revision": revision}
        assert traced.items() >= (expected | {"trace_id": TRACE, "span_id": SPAN, "request_id": 'r"1'}).items()
        assert (missing["refusal"], wrong["outcome"], wrong["caller"]) == ("missing_token", "UNAUTHENTICATED", "")
        assert "secret" not in log.read_text() + server.output
        assert server.output.count("refused Act from") == 1

        seconds = total([server], "playfield_request_seconds_sum", method="PlayOnce", revision=revision)
        assert seconds == pytest.approx(played["seconds"], abs=0.01)
        assert seconds > total([server], "playfield_compute_seconds_sum")
        assert total([server], "playfield_policy_info", precision="float32") == total([server], "playfield_build_info")
        assert "other" not in fetch(server.http + "/metrics").lower()

        log.rename(tmp_path / "rotated")
        stub.Act(REQUEST, metadata=proof)
        wait_for(lambda: log.exists() and rows(log))


@pytest.mark.slow
def test_an_access_log_that_nobody_reads_holds_up_no_call(playfield):
    unread, written = os.pipe()
    server = playfield.serve(PONG, "--access-log=-", stdout=written)
    with PolicyClient(server.address, retries=0) as client:
        for _ in range(access_log.MOST_WAITING // 25):
            client.describe()
    assert json.loads(os.read(unread, 1000).splitlines()[0])["method"] == "Describe"
    server.popen.terminate()
    assert server.wait(20) == 0
    os.close(unread)
    os.close(written)


def test_revisions_that_come_and_go_leave_few_series():
    usage = Usage()
    usage.serve([("pong", "kept")])
    for revision in range(500):
        usage.of("pong", str(revision))
    shown = {sample.labels["revision"] for family in usage.collect() for sample in family.samples}
    assert {"kept", "499"} <= shown and len(shown) == MOST_RETIRED + 1
    usage.following = True
    assert usage.of("pong", "run.1.1") is usage.of("pong", "run.1.2")


def fail_on_77(model):
    model.graph.node[-1].output[0] = "sound"
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([77]), "pole"))
    model.graph.node.append(onnx.helper.make_node("Sub", ["sound", "pole"], ["gap"]))
    model.graph.node.append(onnx.helper.make_node("Div", ["sound", "gap"], ["value"]))


@pytest.mark.slow
def test_prometheus_raises_every_alert_for_its_cause_and_none_before(playfield, tmp_path):
    """The rules are run as shipped, but for how long each must hold."""
    rules = (ROOT / "deploy" / "alerts.yaml").read_text()
    (tmp_path / "alerts.yaml").write_text(re.sub(r"for: \d+m", "for: 0s", rules))
    (pong := tmp_path / "policies" / "pong").mkdir(parents=True)
    (pong / "1.onnx").write_bytes(edited(fail_on_77))
    (pong / "2.onnx").write_bytes(PONG.read_bytes())
    (pong / "current").write_text("1 9\n2 1")
    (tokens := tmp_path / "tokens").write_text("secret")
    write_certificates(tmp_path, authority := trustme.CA())
    secured = ["--policy-token-file", tokens, "--tls-cert", tmp_path / "cert.pem", "--tls-key", tmp_path / "key.pem"]
    server = playfield.serve(pong.parent, "--http=127.0.0.1:0", "--max-queue=32", "--threads=1", *secured)
    targets = [{"job_name": "policy", "static_configs": [{"targets": [server.http.removeprefix("http://")]}]}]
    often = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
    config = {"global": often, "rule_files": ["alerts.yaml"], "scrape_configs": targets}
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    address = free_address()
    playfield.start([needs("prometheus"), f"--web.listen-address={address}"], cwd=tmp_path).expect("Server is ready")

    def query(expression):
        return json.loads(fetch(f"http://{address}/api/v1/query?query={expression}"))["data"]["result"]

    def firing():
        return {found["metric"]["alertname"] for found in query("ALERTS")}

    wait_for(lambda: query("revision:playfield_faults:ratio5m"))
    assert firing() == set()

    (pong / "current").write_text("1 9\n2 1\n3 1")
    (pong / "3.onnx").write_bytes(b"corrupt")
    tokens.write_text("")
    write_certificates(tmp_path, authority, not_after=datetime.now(UTC) + timedelta(days=3))
    credentials = grpc.ssl_channel_credentials((tmp_path / "ca.pem").read_bytes())
    when_gone = {"PlayfieldDown", "PlayfieldNoReplicaReady"}
    expected, seen = set(re.findall(r"alert: (\w+)", rules)), set()
    with (
        grpc.secure_channel(server.address, credentials) as channel,
        PolicyClient(server.address, token="secret", tls_ca=tmp_path / "ca.pem", revision="1") as client,
    ):
        stub, proof = PolicyServiceStub(channel), [("authorization", "Bearer secret")]
        heavy = pb.ActRequest.FromString(greedy.act(2048))
        heavy.revision = "2"

        def misbehave():
            for _ in range(50):
                client.act(ONE)
            with contextlib.suppress(PlayfieldError):
                client.act(ONE + 77)
            calls = [stub.Act.future(heavy, metadata=proof) for _ in range(3)]
            calls += [stub.Act.future(REQUEST) for _ in range(20)]
            for call in calls:
                call.code()
            seen.update(firing())
            return seen >= expected - when_gone

        with contextlib.suppress(AssertionError):
            wait_for(misbehave)
    assert seen == expected - when_gone
    server.popen.kill()
    wait_for(lambda: firing() >= when_gone)
