"""The Open Inference Protocol, so that stock Triton and KServe clients can call a policy."""

import math
from collections.abc import Collection, Mapping, Sequence, Sized
from importlib import metadata
from typing import Any, NamedTuple

import grpc
import numpy as np

from playfield.data.images import PlainImages
from playfield.errors import InvalidArgument, NotFound, PlayfieldError, suggestion
from playfield.rpc.calls import status_text
from playfield.rpc.listening import Context
from playfield.rpc.visits import current_visit
from playfield.spec import GameSpec
from playfield.v1 import open_inference_pb2 as pb
from playfield_policy_server.api import triton
from playfield_policy_server.inference.model import Model
from playfield_policy_server.replica import Replica
from playfield_policy_server.usage import Tally

SERVICE = "inference.GRPCInferenceService"

# Triton's stream clients may ask to be told which reply to a request is its last. Here there is only ever one.
_ASKS_FOR_FINAL, _IS_FINAL = "triton_enable_empty_final_response", "triton_final_response"
_TYPES = {"logits": "FP32", "value": "FP32", "actions": "INT64"}
_INPUT_TYPES = {"observations": "UINT8", "features": "FP32"}
_MOST_LISTED = 8


class Method(NamedTuple):
    name: str
    answer: Any
    request: Any
    reply: Any
    streams: bool = False


def _check_parameters(request: pb.InferenceRequest, known: Collection[str]) -> None:
    """Whoever sends a parameter expects it to have an effect."""
    unknown = sorted(request.parameters.keys() - known)
    if unknown:
        hint = suggestion(unknown[0], known) or "; the only one is greedy"
        raise InvalidArgument(f"parameter {unknown[0][:100]!r} is not supported{hint}")
    for name, value in request.parameters.items():
        if not value.HasField("bool_param"):
            raise InvalidArgument(f"parameter {name}: expected a bool, got {value.WhichOneof('choice')}")
    tensors: list[pb.InferenceTensor | pb.InferenceOutputName] = [*request.inputs, *request.outputs]
    for tensor in tensors:
        if tensor.parameters:
            raise InvalidArgument(f"{tensor.name[:100]}: parameter {min(tensor.parameters)[:100]!r} is not supported")


def _inputs(request: pb.InferenceRequest, game: GameSpec) -> dict[str, tuple[Sequence[int], bytes]]:
    """The shape and bytes of each, by name."""
    needed = {name: _INPUT_TYPES[name] for name in game.inputs}
    came = [(tensor.name[:100], tensor.datatype[:20]) for tensor in request.inputs[:_MOST_LISTED]]
    if sorted(came) not in (sorted(needed.items()), sorted([*needed.items(), ("legal", "BOOL")])):
        expected, got = (", ".join(f"{name} ({kind})" for name, kind in pairs) for pairs in (needed.items(), came))
        raise InvalidArgument(f"inputs: expected {expected}, got {got or 'none'}")
    if len(request.raw_input_contents) not in (0, len(came)):
        raise InvalidArgument(f"raw_input_contents: expected {len(came)}, got {len(request.raw_input_contents)}")
    inputs: dict[str, tuple[Sequence[int], bytes]] = {}
    for index, tensor in enumerate(request.inputs):
        shape, width = tensor.shape, {"features": game.features, "legal": len(game.actions)}.get(tensor.name)
        is_sane = 2 <= len(shape) <= _MOST_LISTED and all(0 <= size < 2**32 for size in shape)
        if not is_sane or (width and shape[1:] != [width]):
            form = width or "stack, height, width"
            raise InvalidArgument(f"{tensor.name}: expected shape [N, {form}], got {shape[:_MOST_LISTED]}")
        inputs[tensor.name] = shape, request.raw_input_contents[index] if request.raw_input_contents else _bytes(tensor)
    return inputs


def _bytes(tensor: pb.InferenceTensor) -> bytes:
    if tensor.datatype == "FP32":
        return np.asarray(tensor.contents.fp32_contents, "<f4").tobytes()
    values = np.asarray(tensor.contents.uint_contents or tensor.contents.bool_contents, np.uint32)
    if values.max(initial=0) > 255:
        raise InvalidArgument(f"{tensor.name}: expected values from 0 to 255, got {values.max()}")
    return values.astype(np.uint8).tobytes()


def _flat(inputs: Mapping[str, tuple[Sequence[int], bytes]], name: str, dtype: str) -> Sized:
    shape, data = inputs.get(name, ([0], b""))
    if len(data) != math.prod(shape) * np.dtype(dtype).itemsize:
        raise InvalidArgument(f"{name}: expected {math.prod(shape)} values, as its shape says, got {len(data)} bytes")
    return np.frombuffer(data, dtype)


def _wanted(request: pb.InferenceRequest) -> list[str]:
    names = list(dict.fromkeys(output.name for output in request.outputs))
    unknown = [name[:100] for name in names if name not in _TYPES]
    if unknown:
        hint = suggestion(unknown[0], _TYPES)
        raise InvalidArgument(f"outputs: expected {', '.join(_TYPES)}, got {unknown[0]!r}{hint}")
    return names or list(_TYPES)


class OpenInferenceService:
    def __init__(self, replica: Replica) -> None:
        self._replica = replica

    def methods(self) -> list[Method]:
        return [
            Method("ServerLive", self.server_live, pb.InferenceEmpty, pb.InferenceFlag),
            Method("ServerReady", self.server_ready, pb.InferenceEmpty, pb.InferenceFlag),
            Method("ServerMetadata", self.server_metadata, pb.InferenceEmpty, pb.InferenceServerMetadata),
            Method("ModelReady", self.model_ready, pb.InferenceModel, pb.InferenceFlag),
            Method("ModelMetadata", self.model_metadata, pb.InferenceModel, pb.InferenceModelMetadata),
            Method("ModelConfig", self.model_config, pb.InferenceModel, pb.InferenceConfigResponse),
            Method("ModelStatistics", self.model_statistics, pb.InferenceModel, pb.InferenceStatistics),
            Method("RepositoryIndex", self.repository_index, pb.InferenceIndexRequest, pb.InferenceIndex),
            Method("ModelInfer", self.model_infer, pb.InferenceRequest, pb.InferenceResponse),
            Method("ModelStreamInfer", self.stream_infer, pb.InferenceRequest, pb.InferenceStreamResponse, True),
        ]

    def handler(self) -> grpc.GenericRpcHandler:
        handlers: dict[str, Any] = {}
        for method in self.methods():
            make = grpc.stream_stream_rpc_method_handler if method.streams else grpc.unary_unary_rpc_method_handler
            handlers[method.name] = make(method.answer, method.request.FromString, method.reply.SerializeToString)
        return grpc.method_handlers_generic_handler(SERVICE, handlers)

    async def server_live(self, request: pb.InferenceEmpty, context: Context) -> pb.InferenceFlag:
        return pb.InferenceFlag(value=True)

    async def server_ready(self, request: pb.InferenceEmpty, context: Context) -> pb.InferenceFlag:
        return pb.InferenceFlag(value=self._replica.ready)

    async def server_metadata(self, request: pb.InferenceEmpty, context: Context) -> pb.InferenceServerMetadata:
        return pb.InferenceServerMetadata(
            name="playfield", version=metadata.version("playfield"), extensions=triton.EXTENSIONS
        )

    async def model_ready(self, request: pb.InferenceModel, context: Context) -> pb.InferenceFlag:
        try:
            await self._replica.store.model(request.name, request.version)
        except PlayfieldError:
            return pb.InferenceFlag(value=False)
        return pb.InferenceFlag(value=self._replica.ready)

    async def model_metadata(self, request: pb.InferenceModel, context: Context) -> pb.InferenceModelMetadata:
        return self._describe(await self._replica.store.model(request.name, request.version))

    async def model_config(self, request: pb.InferenceModel, context: Context) -> pb.InferenceConfigResponse:
        model = await self._replica.store.model(request.name, request.version)
        config = triton.model_config(model, self._describe(model), self._replica.max_observations)
        return pb.InferenceConfigResponse(config=config)

    async def repository_index(self, request: pb.InferenceIndexRequest, context: Context) -> pb.InferenceIndex:
        if request.repository_name:
            raise InvalidArgument("repository_name: expected none, since this server has one repository")
        return triton.repository_index(self._replica.store, request.ready)

    async def model_statistics(self, request: pb.InferenceModel, context: Context) -> pb.InferenceStatistics:
        """With no name, of every policy. With no version, of every revision that is served or was lately called."""
        store, usage = self._replica.store, self._replica.metrics.usage
        reply = pb.InferenceStatistics()
        for policy in [store.policy(request.name)] if request.name or request.version else store.policies.values():
            name = policy.current.name
            if request.version and request.version not in policy.revisions:
                raise NotFound(f"{name} has no revision {request.version[:100]!r}")
            for revision in [request.version] if request.version else policy.revisions:
                if (tally := usage.peek(name, revision)) or request.version:
                    reply.model_stats.append(triton.model_statistics(name, revision, tally or Tally()))
        return reply

    def _describe(self, model: Model) -> pb.InferenceModelMetadata:
        game = model.spec.game
        shapes = {
            "observations": game.observation_shape,
            "features": [game.features],
            "logits": [len(game.actions)],
            "value": [],
            "actions": [len(game.branches)] if game.branches else [],
        }

        def tensors(types: Mapping[str, str]) -> list[pb.InferenceTensor]:
            return [pb.InferenceTensor(name=name, datatype=types[name], shape=[-1, *shapes[name]]) for name in types]

        return pb.InferenceModelMetadata(
            name=model.name,
            versions=self._replica.store.policy(model.name).revisions,
            platform="onnxruntime_onnx",
            inputs=tensors({name: _INPUT_TYPES[name] for name in game.inputs}),
            outputs=tensors(_TYPES),
        )

    async def model_infer(self, request: pb.InferenceRequest, context: Context) -> pb.InferenceResponse:
        return await self._replica.answering(self._infer(request))

    async def stream_infer(self, requests: object, context: Context) -> None:
        # Triton's clients do not open a stream again, so one that is in use is never ended for its age.
        await self._replica.streams.serve(context, self._infer_on_stream, begins_afresh=lambda request: False)

    async def _infer_on_stream(self, request: pb.InferenceRequest) -> pb.InferenceStreamResponse:
        try:
            answer = await self._replica.answering(self._infer(request, ("greedy", _ASKS_FOR_FINAL)))
            reply = pb.InferenceStreamResponse(infer_response=answer)
        except PlayfieldError as error:
            if visit := current_visit.get():
                visit.end(error.status, error.reason)
            failed = pb.InferenceResponse(id=request.id)
            reply = pb.InferenceStreamResponse(error_message=status_text(str(error)), infer_response=failed)
        reply.infer_response.parameters[_IS_FINAL].bool_param = True
        return reply

    async def _infer(self, request: pb.InferenceRequest, known: Collection[str] = ("greedy",)) -> pb.InferenceResponse:
        model = await self._replica.store.for_call(request.model_name, request.model_version)
        _check_parameters(request, known)
        wanted = _wanted(request)
        greedy = "greedy" in request.parameters and request.parameters["greedy"].bool_param
        inputs = _inputs(request, model.spec.game)
        shape, data = inputs.get("observations", ([0], b""))
        features, legal = _flat(inputs, "features", "<f4"), _flat(inputs, "legal", "u1")
        choices = await self._replica.act(
            model, PlainImages(shape[0], shape[1:], data), greedy, features=features, legal=legal
        )

        reply = pb.InferenceResponse(model_name=model.name, model_version=model.revision, id=request.id)
        reply.parameters["replica"].string_param = self._replica.name
        reply.parameters["policy_version"].string_param = str(model.spec.version)
        arrays = {"logits": choices.logits, "value": choices.values, "actions": choices.actions}
        for name in wanted:
            array: Any = arrays[name]
            tensor = reply.outputs.add(name=name, datatype=_TYPES[name], shape=array.shape)
            # A client gets its answer in the form that it asked in.
            if request.raw_input_contents:
                reply.raw_output_contents.append(array.tobytes())
            else:
                contents: Any = tensor.contents.int64_contents if name == "actions" else tensor.contents.fp32_contents
                contents.extend(array.ravel().tolist())
        return reply
