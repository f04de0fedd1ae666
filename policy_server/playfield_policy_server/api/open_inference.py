"""The Open Inference Protocol, so that stock Triton and KServe clients can call a policy."""

from importlib import metadata
from typing import Any

import grpc
import numpy as np

from playfield.data.images import PlainImages
from playfield.errors import InvalidArgument, PlayfieldError, suggestion
from playfield.rpc.listening import Context
from playfield.v1 import open_inference_pb2 as pb
from playfield_policy_server.replica import Replica

_TYPES = {"logits": "FP32", "value": "FP32", "actions": "INT64"}
_MOST_LISTED = 8


def _observations(request: pb.InferenceRequest) -> PlainImages:
    came = [f"{tensor.name} ({tensor.datatype})" for tensor in request.inputs[:_MOST_LISTED]]
    if came != ["observations (UINT8)"]:
        raise InvalidArgument(f"inputs: expected observations (UINT8), got {', '.join(came) or 'none'}")
    shape = request.inputs[0].shape
    if not 2 <= len(shape) <= _MOST_LISTED or not all(0 <= size < 2**32 for size in shape):
        raise InvalidArgument(f"observations: expected shape [N, stack, height, width], got {shape[:_MOST_LISTED]}")
    if request.raw_input_contents:
        data = request.raw_input_contents[0]
    else:
        values = np.asarray(request.inputs[0].contents.uint_contents, np.uint32)
        if values.max(initial=0) > 255:
            raise InvalidArgument(f"observations: expected values from 0 to 255, got {values.max()}")
        data = values.astype(np.uint8).tobytes()
    return PlainImages(shape[0], shape[1:], data)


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

    def handler(self) -> grpc.GenericRpcHandler:
        methods: dict[str, tuple[Any, Any]] = {
            "ServerLive": (self.server_live, pb.InferenceEmpty),
            "ServerReady": (self.server_ready, pb.InferenceEmpty),
            "ServerMetadata": (self.server_metadata, pb.InferenceEmpty),
            "ModelReady": (self.model_ready, pb.InferenceModel),
            "ModelMetadata": (self.model_metadata, pb.InferenceModel),
            "ModelInfer": (self.model_infer, pb.InferenceRequest),
        }
        return grpc.method_handlers_generic_handler(
            "inference.GRPCInferenceService",
            {
                name: grpc.unary_unary_rpc_method_handler(
                    method, request.FromString, lambda reply: reply.SerializeToString()
                )
                for name, (method, request) in methods.items()
            },
        )

    async def server_live(self, request: pb.InferenceEmpty, context: Context) -> pb.InferenceFlag:
        return pb.InferenceFlag(value=True)

    async def server_ready(self, request: pb.InferenceEmpty, context: Context) -> pb.InferenceFlag:
        return pb.InferenceFlag(value=self._replica.ready)

    async def server_metadata(self, request: pb.InferenceEmpty, context: Context) -> pb.InferenceServerMetadata:
        return pb.InferenceServerMetadata(name="playfield", version=metadata.version("playfield"))

    async def model_ready(self, request: pb.InferenceModel, context: Context) -> pb.InferenceFlag:
        try:
            await self._replica.store.model(request.name, request.version)
        except PlayfieldError:
            return pb.InferenceFlag(value=False)
        return pb.InferenceFlag(value=self._replica.ready)

    async def model_metadata(self, request: pb.InferenceModel, context: Context) -> pb.InferenceModelMetadata:
        model = await self._replica.store.model(request.name, request.version)
        game = model.spec.game
        return pb.InferenceModelMetadata(
            name=model.name,
            versions=self._replica.store.policy(request.name).revisions,
            platform="onnxruntime_onnx",
            inputs=[pb.InferenceTensor(name="observations", datatype="UINT8", shape=[-1, *game.observation_shape])],
            outputs=[
                pb.InferenceTensor(
                    name=name, datatype=kind, shape=[-1, len(game.actions)] if name == "logits" else [-1]
                )
                for name, kind in _TYPES.items()
            ],
        )

    async def model_infer(self, request: pb.InferenceRequest, context: Context) -> pb.InferenceResponse:
        return await self._replica.answering(self._infer(request))

    async def _infer(self, request: pb.InferenceRequest) -> pb.InferenceResponse:
        model = await self._replica.store.model(request.model_name, request.model_version)
        wanted = _wanted(request)
        greedy = request.parameters.get("greedy")
        if greedy is not None and not greedy.HasField("bool_param"):
            raise InvalidArgument(f"parameter greedy: expected a bool, got {greedy.WhichOneof('choice')}")
        choices = await self._replica.act(model, _observations(request), greedy is not None and greedy.bool_param)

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
