"""`serve --web`, called by curl, tritonclient and a plain WebSocket client."""

import asyncio
import base64
import gzip
import http.client
import json
import re
import signal
import socket
import ssl
import subprocess
import urllib.request

import aiohttp
import numpy as np
import pytest
import tritonclient.http as triton

from playfield import PolicyClient
from playfield.v1 import policy_pb2 as pb
from tests.support.balancers import write_certificates
from tests.support.policies import observations
from tests.support.processes import PONG, ROOT, needs, refusal, wait_for

pytestmark = pytest.mark.slow

RECORDED = ROOT / "examples" / "recorded"
TOKEN = "may-act/+="
MOST_BYTES = (64 << 20) // 10
INFER = "/v2/models/pong/infer"
SCREEN = {"format": "PIXEL_FORMAT_GREY", "width": 3, "height": 1, "data": "AAAA"}


def web_address(server):
    return server.expect(r"can use https?://(\S+)")[1]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    (folder / "page" / "level").mkdir(parents=True)
    for name in ("page/index.html", "page/level/index.html", "page/.env", "secret"):
        (folder / name).write_text(name)
    (folder / "page" / "link").symlink_to(folder / "secret")
    return folder / "page"


@pytest.fixture(scope="module")
def server(shared_playfield, root):
    allowed = ["--allow-origins=HTTP://Game.test:80/", "--allow-hosts=policy.test", "--web-root", root]
    limits = ["--request-megabytes=64", "--http=127.0.0.1:0", "--access-log=-"]
    server = shared_playfield.serve(PONG, "--web=127.0.0.1:0", *allowed, *limits, env={"PLAYFIELD_POLICY_TOKEN": TOKEN})
    assert server.address
    return server


@pytest.fixture(scope="module")
def by_grpc(server):
    with PolicyClient(server.address, token=TOKEN) as client:
        return client.act(observations(3), greedy=True, logits=True)


def ask(server, path, body=None, headers=(), token=TOKEN, method=None):
    """The status, the body (parsed, if it is JSON) and the headers."""
    connection = http.client.HTTPConnection(web_address(server), timeout=60)
    headers = {**({"Authorization": f"Bearer {token}"} if token else {}), **dict(headers)}
    body = json.dumps(body) if isinstance(body, dict) else body
    connection.request(method or ("GET" if body is None else "POST"), path, body, headers)
    with connection.getresponse() as response:
        data = response.read()
    connection.close()
    return (
        response.status,
        json.loads(data) if "json" in response.getheader("Content-Type", "") else data,
        response.headers,
    )


def converse(server, messages, token=TOKEN, **options):
    """The reply to each message."""

    async def talk():
        protocols = ["playfield", "token." + base64.urlsafe_b64encode(token.encode()).decode().rstrip("=")]
        url = f"ws://{web_address(server)}/v1/play"
        async with aiohttp.ClientSession() as session, session.ws_connect(url, protocols=protocols, **options) as play:
            replies = []
            for message in messages:
                message = json.dumps(message) if isinstance(message, dict) else message
                await (play.send_str if isinstance(message, str) else play.send_bytes)(message)
                data = (await play.receive(60)).data
                replies.append(json.loads(data) if isinstance(data, str) else data)
            return replies

    return asyncio.run(talk())


def recorded_requests():
    for index in range(6):
        files = {"screen": f"{index}-screen.png", "previous_screen": f"{index}-previous.png"}
        screens = {
            field: {"format": "PIXEL_FORMAT_PNG", "data": base64.b64encode((RECORDED / name).read_bytes()).decode()}
            for field, name in files.items()
            if (RECORDED / name).exists()
        }
        yield {**screens, "newGame": index == 0, "greedy": True, "returnObservation": True}


def tensor(data, shape=(1, 4, 84, 84), **fields):
    return {"inputs": [{"name": "observations", "datatype": "UINT8", "shape": shape, "data": data, **fields}]}


@pytest.mark.parametrize("nested", [False, True])
def test_curl_gets_the_logits_of_grpc(server, by_grpc, nested):
    pixels = observations(3)
    body = json.dumps({"id": "7", **tensor((pixels if nested else pixels.ravel()).tolist(), pixels.shape)})
    command = [needs("curl"), "-sf", "-H", f"Authorization: Bearer {TOKEN}", "-d@-", web_address(server) + INFER]
    reply = json.loads(subprocess.check_output(command, input=body, text=True))
    logits = reply["outputs"][0]
    assert (reply["id"], logits["name"], logits["shape"]) == ("7", "logits", [3, 6])
    assert logits["data"] == by_grpc.logits.ravel().tolist()


@pytest.mark.parametrize(("binary", "compression"), [(True, None), (False, None), (True, "gzip"), (False, "deflate")])
def test_tritonclient_gets_the_logits_of_grpc(server, by_grpc, binary, compression):
    pixels, headers = observations(3), {"Authorization": f"Bearer {TOKEN}"}
    inputs = [triton.InferInput("observations", list(pixels.shape), "UINT8").set_data_from_numpy(pixels, binary)]
    mixed = [triton.InferRequestedOutput("actions", not binary), triton.InferRequestedOutput("logits", binary)]
    options = {"headers": headers, "parameters": {"greedy": True}, "request_compression_algorithm": compression}
    with triton.InferenceServerClient(web_address(server)) as client:
        for outputs in (None, mixed):
            result = client.infer("pong", inputs, outputs=outputs, **options)
            np.testing.assert_array_equal(result.as_numpy("logits"), by_grpc.logits)
            np.testing.assert_array_equal(result.as_numpy("actions"), by_grpc.actions)
        assert ("data" in result.get_output("actions"), "data" in result.get_output("logits")) == (binary, not binary)


def test_tritonclient_can_ask_about_the_server(server, by_grpc):
    headers = {"Authorization": f"Bearer {TOKEN}"}
    with triton.InferenceServerClient(web_address(server)) as client:
        assert client.is_server_live(headers) and client.is_server_ready(headers)
        assert client.is_model_ready("pong", by_grpc.revision, headers)
        assert not client.is_model_ready("tennis", headers=headers)
        assert "binary_tensor_data" in client.get_server_metadata(headers)["extensions"]
        assert client.get_model_metadata("pong", headers=headers)["inputs"][0]["shape"] == [-1, 4, 84, 84]
        assert client.get_model_config("pong", headers=headers)["input"][0]["data_type"] == "TYPE_UINT8"
        assert client.get_model_repository_index(headers)[0]["state"] == "READY"
        assert client.get_inference_statistics(headers=headers)["model_stats"][0]["inference_count"] >= 3


def test_the_recorded_decisions_match_over_the_websocket_and_play_once(server):
    requests, names = list(recorded_requests()), (RECORDED / "actions.txt").read_text().split()
    replies = converse(server, requests)
    assert [reply["name"] for reply in replies] == names
    for index, reply in enumerate(replies):
        assert base64.b64decode(reply["observation"]["data"]) == (RECORDED / f"{index}-observation.bin").read_bytes()
    history = [{key: request[key] for key in ("screen", "previous_screen")} for request in requests[2:5]]
    assert ask(server, "/v1/play-once", {**requests[5], "history": history})[1] == replies[5]

    first = pb.Screen(data=(RECORDED / "0-screen.png").read_bytes(), format=pb.PIXEL_FORMAT_PNG)
    (reply,) = converse(server, [pb.PlayRequest(screen=first, new_game=True, greedy=True).SerializeToString()])
    assert pb.PlayResponse.FromString(reply).name == names[0]


def test_describe_act_and_the_metrics(server, by_grpc):
    def counted():
        text = urllib.request.urlopen(server.http + "/metrics").read().decode()
        return sum(map(float, re.findall(r'playfield_calls_total\{method="Act",outcome="OK"\} (\S+)', text)))

    assert ask(server, "/v1/describe")[1]["policies"][0]["spec"]["game"]["actions"][0] == {"name": "NOOP", "aleCode": 0}
    assert ask(server, "/v1/describe?policy=png")[:2] == (
        404,
        {"status": "NOT_FOUND", "error": "no policy is named 'png'; did you mean 'pong'?"},
    )
    before, images = counted(), {"count": 3, "data": base64.b64encode(observations(3)).decode()}
    assert ask(server, "/v1/act", {"observations": images, "greedy": True})[1]["actions"] == by_grpc.actions.tolist()
    assert counted() == before + 1


MALFORMED = [
    ("/v1/play-once", b"{", "expected a JSON object"),
    ("/v1/play-once", b"\xff\xfe", "expected a JSON object"),
    ("/v1/play-once", b"[1]", "expected a JSON object, got [1]"),
    ("/v1/play-once", b"[" * 20_000, "nested too deeply"),
    ("/v1/play-once", b'{"reward": NaN}', "NaN is not"),
    ("/v1/play-once", b'{"history": [%s{}]}' % (b"{}," * 5000), "4096 objects"),
    ("/v1/play-once", {"scren": SCREEN}, 'no field named "scren"'),
    ("/v1/play-once", {"screen": 5}, "expected a PlayRequest"),
    ("/v1/play-once", {"screen": {**SCREEN, "data": 5}}, "expected a PlayRequest"),
    ("/v1/play-once", {"screen": {**SCREEN, "width": 4}}, "expected 4 bytes"),
    ("/v1/play-once", {"screen": SCREEN, "game": "\ud800"}, "expected a PlayRequest"),
    ("/v1/play-once", {"screen": SCREEN, "game": "x" * 20_000}, "game: expected at most 16384 bytes"),
    ("/v1/play-once", {"screen": SCREEN, "reward": 1}, "PlayOnce cannot train"),
    (INFER, {}, "inputs: expected observations"),
    (INFER, {"inputs": "x"}, "inputs: expected a list"),
    (INFER, tensor([256]), "fit UINT8"),
    (INFER, tensor([0.5]), "fit UINT8"),
    (INFER, tensor([[1], 2]), "fit UINT8"),
    (INFER, tensor([[1], [2, 3]]), "rows of one length"),
    (INFER, tensor([1, 2]), "expected 28224 bytes"),
    (INFER, tensor([1], shape=["a"]), "expected a InferenceRequest"),
    (INFER, tensor([0] * (1 << 21)), "send tensors as binary data"),
    (INFER, tensor(None, parameters={"binary_data_size": 9}), "binary_data_size: expected at most the 0"),
    (INFER, {**tensor([1]), "parameters": {"gredy": True}}, "did you mean 'greedy'"),
    (INFER, {**tensor([1]), "parameters": {"greedy": [1]}}, "parameters: expected"),
]


@pytest.mark.parametrize(("path", "body", "words"), MALFORMED, ids=range(len(MALFORMED)))
def test_a_malformed_request_is_refused_in_words(server, path, body, words):
    status, reply, _ = ask(server, path, body)
    assert (status, reply["status"]) == (400, "INVALID_ARGUMENT")
    assert words in reply["error"]


def test_an_oversized_request_is_refused_however_it_comes(server):
    large = b" " * (MOST_BYTES + 1)
    ways = [(large, {}), (iter([large]), {}), (gzip.compress(large * 10), {"Content-Encoding": "gzip"})]
    replies = [ask(server, INFER, body, headers)[1] for body, headers in ways] + converse(server, [large])
    assert {reply["status"] for reply in replies} == {"RESOURCE_EXHAUSTED"}
    assert all(f"at most {MOST_BYTES} bytes" in reply["error"] for reply in replies)


@pytest.mark.parametrize(
    ("message", "status"),
    [
        ("nonsense", "INVALID_ARGUMENT"),
        (b"\xff", "INVALID_ARGUMENT"),
        ({"screen": SCREEN, "reward": 0}, "FAILED_PRECONDITION"),
    ],
)
def test_an_error_on_the_websocket_is_its_last_message(server, message, status):
    assert converse(server, [{"screen": SCREEN}, message])[1]["status"] == status


def test_wrong_paths_and_methods(server):
    assert [ask(server, path)[0] for path in ("/v1/nothing", INFER, "/v1/play")] == [404, 405, 400]


def test_every_call_needs_the_token_and_no_log_shows_one(server):
    for token in (None, "a-guess"):
        for path, body in [("/v1/describe", None), ("/v1/act", {}), ("/v1/play-once", {}), ("/v2", None), (INFER, {})]:
            assert ask(server, path, body, token=token)[0] == 401
    assert ask(server, f"/v2?token={TOKEN}", token=None)[0] == 401
    assert converse(server, [{"screen": SCREEN}], token="a-guess")[0]["status"] == "UNAUTHENTICATED"
    host, port = web_address(server).split(":")
    with socket.create_connection((host, port)) as connection:
        connection.sendall(f"GET /v2 HTTP/1.1\r\nHost: {host}\r\nAuthorization : Bearer {TOKEN}\r\n\r\n".encode())
        assert b" 400 " in connection.recv(100)
    ask(server, "/v2", headers={"x-request-id": "the-last"})
    server.expect("the-last")
    assert not re.search("may-act|a-guess|Traceback", server.output)


def test_other_origins_and_names_are_refused_unless_allowed(server):
    own = web_address(server)
    for origin in ("http://evil.test", "null", "http://127.0.0.1:1", "http://game.test.evil.test", "https://game.test"):
        status, _, headers = ask(server, "/v1/describe", headers={"Origin": origin})
        assert (status, headers["Access-Control-Allow-Origin"]) == (403, None)
        with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
            converse(server, [], origin=origin)
    for host in ("evil.test", "localhost.evil.test", "127.0.0.1.evil.test:80"):
        assert ask(server, "/", headers={"Host": host, "Origin": f"http://{host}"})[0] == 403
    for headers in ({"Origin": f"http://{own}"}, {"Host": "policy.test:443"}, {"Host": "localhost"}):
        assert ask(server, "/v1/describe", headers=headers)[0] == 200
    status, _, headers = ask(server, INFER, headers={"Origin": "http://game.test"}, token=None, method="OPTIONS")
    assert (status, headers["Access-Control-Allow-Origin"]) == (204, "http://game.test")


def test_the_page_is_served_and_nothing_beside_it(server, root):
    assert ask(server, "/", token=None)[1] == b"page/index.html"
    assert ask(server, "/level", token=None)[2]["Location"] == "./level/"
    for path in ("/.env", "/link", "/../secret", "/%2e%2e/secret", "/..%2fsecret", f"/{root.parent}/secret", "/%00"):
        assert ask(server, path, token=None)[0] == 404, path


def test_tls_and_client_certificates_and_a_clean_stop(playfield, tmp_path):
    write_certificates(tmp_path)
    ca, cert, key = (tmp_path / f"{name}.pem" for name in ("ca", "cert", "key"))
    server = playfield.serve(PONG, "--web=127.0.0.1:0", "--tls-cert", cert, "--tls-key", key, "--client-ca", ca)
    context, url = ssl.create_default_context(cafile=ca), f"https://{web_address(server)}"
    with pytest.raises(OSError):
        urllib.request.urlopen(url + "/v2", context=context)
    context.load_cert_chain(cert, key)

    async def play_until_it_stops():
        async with aiohttp.ClientSession() as session, session.ws_connect(url + "/v1/play", ssl=context) as play:
            await play.send_json({"screen": SCREEN})
            assert (await play.receive_json())["repeat"] == 4
            server.signal(signal.SIGTERM)
            return await play.receive_json()

    assert asyncio.run(play_until_it_stops()) == {
        "status": "UNAVAILABLE",
        "error": "this replica is stopping; open another",
    }
    assert server.wait() == 0


def test_stalled_uploads_cannot_fill_the_server(server):
    host, port = web_address(server).split(":")
    lines = [f"POST {INFER} HTTP/1.1", f"Host: {host}", f"Authorization: Bearer {TOKEN}"]
    head = "\r\n".join([*lines, f"Content-Length: {MOST_BYTES}", "", ""])
    connections = [socket.create_connection((host, port)) for _ in range(8)]
    try:
        for connection in connections:
            connection.sendall(head.encode() + b" " * (MOST_BYTES - 1))
    except ConnectionError:
        pass
    wait_for(lambda: "connections hold too much" in server.output)
    assert ask(server, "/v2/health/ready")[0] == 200
    for connection in connections:
        connection.close()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--web=0.0.0.0:0"], "needs TLS"),
        (["--web=127.0.0.1:0", "--allow-origins=localhost:5173"], "must be like http://localhost:5173"),
        (["--web=127.0.0.1:0", "--web-root=nowhere"], "must be a folder"),
        (["--allow-hosts=a"], "not used without --web"),
    ],
)
def test_settings_that_cannot_work_are_refused(arguments, words):
    assert words in refusal("serve", PONG, "--listen=127.0.0.1:0", *arguments)
