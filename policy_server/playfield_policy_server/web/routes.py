"""The web listener's paths. Each turns a request into a gRPC message, and hands it to the service that gRPC calls."""

import functools
import json
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler
from google.protobuf.message import Message

from playfield.v1 import open_inference_pb2 as inference
from playfield.v1 import policy_pb2 as pb
from playfield_policy_server.server import PolicyServer
from playfield_policy_server.web import tensors
from playfield_policy_server.web.calls import Call, Calls, Stream
from playfield_policy_server.web.files import file_response, folder_response
from playfield_policy_server.web.messages import load_object, to_json, to_wire
from playfield_policy_server.web.sockets import accepted, headers_with_tokens

Answer = Callable[[Call], Awaitable[web.Response]]

_SCRIPT = Path(__file__).with_name("playfield.js")
_MODELS = ("/v2/models/{name}", "/v2/models/{name}/versions/{version}")
_INDEX = """\
This is a Playfield policy server. To serve a game's page here, pass --web-root DIR.

GET  /playfield.js
GET  /v1/describe
POST /v1/act
POST /v1/play-once
GET  /v1/play                   a WebSocket
POST /v2/models/NAME/infer      and the rest of the Open Inference Protocol
"""


def _json(text: str | bytes, status: int = 200) -> web.Response:
    return web.Response(
        body=text.encode() if isinstance(text, str) else text, status=status, content_type="application/json"
    )


async def _message(call: Call, kind: type[Message]) -> Any:
    """From the body, the query and the path."""
    body, request = await call.body(), call.request
    fields = load_object(body) if body else {}
    return await call.parse(to_wire({**request.query, **fields, **request.match_info}, kind), kind)


class Routes:
    def __init__(self, server: PolicyServer, calls: Calls, root: Path | None) -> None:
        self._calls, self._root = calls, root
        # None of their unary methods looks at its gRPC context.
        self._policy: Any = server.policy_service
        self._inference: dict[str, Any] = {method.name: method for method in server.inference_service.methods()}

    def table(self) -> list[web.RouteDef]:
        describe = self._of_policy_service("Describe", pb.DescribeRequest)
        routes = [
            web.get("/playfield.js", self._script),
            web.get("/v1/describe", describe),
            web.post("/v1/describe", describe),
            web.post("/v1/act", self._of_policy_service("Act", pb.ActRequest)),
            web.post("/v1/play-once", self._of_policy_service("PlayOnce", pb.PlayRequest)),
            web.get("/v1/play", self._play),
            web.get("/v2", self._of_inference_service("ServerMetadata")),
            web.get("/v2/health/live", self._of_inference_service("ServerLive")),
            web.get("/v2/health/ready", self._of_inference_service("ServerReady")),
            web.post("/v2/repository/index", self._of_inference_service("RepositoryIndex")),
            web.get("/v2/models/stats", self._of_inference_service("ModelStatistics")),
        ]
        for model in _MODELS:
            routes += [
                web.get(model, self._of_inference_service("ModelMetadata")),
                web.get(f"{model}/ready", self._of_inference_service("ModelReady")),
                web.get(f"{model}/config", self._of_inference_service("ModelConfig")),
                web.get(f"{model}/stats", self._of_inference_service("ModelStatistics")),
                web.post(f"{model}/infer", self._unary("ModelInfer", self._infer)),
            ]
        return [*routes, web.route("*", "/{name:(?!v[12]/).*}", self._file)]

    async def _script(self, request: web.Request) -> web.StreamResponse:
        return file_response(_SCRIPT)

    async def _file(self, request: web.Request) -> web.StreamResponse:
        is_reading = request.method in ("GET", "HEAD")
        if is_reading and self._root:
            return folder_response(self._root, request)
        if is_reading and request.path == "/":
            return web.Response(text=_INDEX)
        raise web.HTTPNotFound

    def _unary(self, method: str, answer: Answer) -> Handler:
        async def handle(request: web.Request) -> web.StreamResponse:
            with self._calls.admit(method, request, request.headers) as call:
                response = await answer(call)
                with call.replying(response.content_length or 0):
                    await response.prepare(request)
                    await response.write_eof()
            return response

        return handle

    def _of_policy_service(self, method: str, kind: type[Message]) -> Handler:
        async def answer(call: Call) -> web.Response:
            return _json(to_json(await getattr(self._policy, method)(await _message(call, kind), None)))

        return self._unary(method, answer)

    def _of_inference_service(self, name: str) -> Handler:
        return self._unary(name, functools.partial(self._tell_about, self._inference[name]))

    async def _tell_about(self, method: Any, call: Call) -> web.Response:
        reply = await method.answer(await _message(call, method.request), None)
        fields = tensors.plain(reply)
        match reply:
            case inference.InferenceFlag(value=is_so):
                # The protocol answers these by the status, and says no with one of the 400s.
                flag = {**call.request.match_info, "live" if method.name == "ServerLive" else "ready": is_so}
                return _json(json.dumps(flag), 200 if is_so else 400)
            case inference.InferenceConfigResponse():
                return _json(json.dumps(fields["config"]))
            case inference.InferenceIndex():
                return _json(json.dumps(fields["models"]))
            case inference.InferenceServerMetadata():
                fields["extensions"].append("binary_tensor_data")
        return _json(json.dumps(fields))

    async def _infer(self, call: Call) -> web.Response:
        path, header_length = call.request.match_info, call.request.headers.get(tensors.HEADER_LENGTH)
        asked = tensors.read_request(await call.body(), header_length, path["name"], path.get("version", ""))
        request = await call.parse(asked.header, inference.InferenceRequest)
        call.account.charge(sum(map(len, asked.contents)))
        request.raw_input_contents[:] = asked.contents
        header, binary = tensors.write_reply(await self._inference["ModelInfer"].answer(request, None), asked)
        if not binary:
            return _json(header)
        headers = {tensors.HEADER_LENGTH: str(len(header)), "Content-Type": "application/octet-stream"}
        return web.Response(body=b"".join([header, *binary]), headers=headers)

    async def _play(self, request: web.Request) -> web.StreamResponse:
        async with accepted(request, self._calls.gate.most_bytes) as socket:
            with self._calls.admit("Play", request, headers_with_tokens(request), stream=True) as call:
                await self._policy.Play(None, Stream(call, socket, pb.PlayRequest))
        return socket
