"""A policy file, checked and ready to run."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from google.protobuf.message import DecodeError, Message
from numpy.typing import NDArray

from playfield.data.images import Pixels
from playfield.errors import InvalidArgument, first_line
from playfield.spec import METADATA_KEY, PolicySpec

Floats = NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class Model:
    name: str
    revision: str
    spec: PolicySpec
    session: onnxruntime.InferenceSession

    def run(self, observations: Pixels) -> tuple[Floats, Floats]:
        logits, values = self.session.run(["logits", "value"], {"observations": observations})
        return logits, values


def _tensors(message: Message) -> Iterator[onnx.TensorProto]:
    """Tensors hide in initialisers, attributes, subgraphs and functions, so this looks everywhere."""
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for child in [value] if isinstance(value, Message) else value:
                yield from _tensors(child)


def parse_graph(data: bytes) -> onnx.ModelProto:
    """Any ONNX model that is whole and self-contained."""
    try:
        graph = onnx.ModelProto.FromString(data)
    except DecodeError:
        graph = onnx.ModelProto()
    if not graph.graph.node or not graph.opset_import:
        raise InvalidArgument("it is not an ONNX model, or it is corrupt or cut short")
    for tensor in _tensors(graph):
        if tensor.external_data or tensor.data_location == onnx.TensorProto.EXTERNAL:
            raise InvalidArgument("it keeps tensors in external data files; export it as one self-contained file")
        # A ReLU can turn NaN into zero, so a trial run alone might not show this.
        floats = tensor.raw_data if tensor.data_type == onnx.TensorProto.FLOAT else b""
        if np.isnan(np.frombuffer(floats, np.float32, len(floats) // 4)).any():
            raise InvalidArgument(f"its tensor {tensor.name!r} holds NaN")
    return graph


def open_session(data: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    # Whole batches on separate threads scale better than one batch across threads, and no thread spins when idle.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    # Each session's arena would keep its own peak, and would have to be grown anew for every version.
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    options.log_severity_level = 4
    try:
        return onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors share no base class.
        raise InvalidArgument(f"onnxruntime cannot load it: {first_line(error)}") from None


def load_model(data: bytes, name: str = "", revision: str = "") -> Model:
    """Raises InvalidArgument unless the file keeps every promise of the format. The trial runs also warm it."""
    metadata = {entry.key: entry.value for entry in parse_graph(data).metadata_props}
    if METADATA_KEY not in metadata:
        raise InvalidArgument(f"it has no {METADATA_KEY} metadata; `playfield import` adds that to a foreign policy")
    spec = PolicySpec.from_json(metadata[METADATA_KEY])
    model = Model(name or spec.game.name, revision or str(spec.version), spec, open_session(data))
    shape = spec.game.observation_shape
    for observations in (
        np.zeros((1, *shape), np.uint8),
        np.random.default_rng(0).integers(256, size=(2, *shape), dtype=np.uint8),
    ):
        try:
            outputs = model.run(observations)
        except Exception as error:
            raise InvalidArgument(f"it does not run on uint8 {list(observations.shape)}: {first_line(error)}") from None
        expected = [f"float32 {[len(observations), len(spec.game.actions)]}", f"float32 {[len(observations)]}"]
        came = [f"{np.asarray(output).dtype} {list(np.shape(output))}" for output in outputs]
        if came != expected:
            raise InvalidArgument(f"expected logits and value as {' and '.join(expected)}, got {' and '.join(came)}")
        if not all(np.isfinite(output).all() for output in outputs):
            raise InvalidArgument("it produces NaN or infinity")
    return model
