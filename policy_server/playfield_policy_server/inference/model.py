"""A policy file, checked and ready to run."""

import functools
import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import onnxruntime
from google.protobuf.message import DecodeError, Message
from numpy.typing import NDArray

from playfield.data.images import Pixels
from playfield.data.state import Floats, State
from playfield.errors import InvalidArgument, first_line
from playfield.signature import noise
from playfield.spec import METADATA_KEY, PolicySpec
from playfield.v1.spec_pb2 import PolicyVersion
from playfield_policy_server.inference.steadiness import is_steady
from playfield_policy_server.memory import room_for_policies
from playfield_policy_server.sources.layout import presentable

MAX_BATCH = 16
"""Larger batches fall out of the CPU's cache and run slower."""

_QUICK_SECONDS = 0.1
_INTEGER_OPERATORS = {"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"}


def batches_of(observations: Pixels, state: State) -> Iterator[tuple[Pixels, Floats | None]]:
    for start in range(0, len(observations), MAX_BATCH):
        rows = slice(start, start + MAX_BATCH)
        yield observations[rows], state.rows(rows).features


@dataclass(eq=False)
class Model:
    name: str
    revision: str
    spec: PolicySpec
    session: onnxruntime.InferenceSession
    quick: bool = True
    """No batch that was tried took long, and no observation can make one take longer."""
    precision: str = "float32"
    _options: onnxruntime.RunOptions = field(default_factory=onnxruntime.RunOptions)

    @functools.cached_property
    def version(self) -> PolicyVersion:
        """As every reply carries it."""
        return self.spec.version.to_proto()

    @functools.cached_property
    def observation_shape(self) -> tuple[int, ...]:
        """Every call asks for this and the next two."""
        return self.spec.game.observation_shape

    @functools.cached_property
    def observation_bytes(self) -> int:
        return math.prod(self.observation_shape)

    @functools.cached_property
    def logit_count(self) -> int:
        return len(self.spec.game.actions)

    def feed(self, observations: Pixels | None = None, features: Floats | None = None) -> dict[str, Any]:
        given = {"observations": observations, "features": features}
        return {name: given[name] for name in self._inputs}

    @functools.cached_property
    def _inputs(self) -> tuple[str, ...]:
        return self.spec.game.inputs

    def run(self, observations: Pixels | None = None, features: Floats | None = None) -> tuple[Floats, Floats]:
        logits, values = self.session.run(["logits", "value"], self.feed(observations, features), self._options)
        return logits, values

    def run_many(self, observations: Pixels, state: State) -> tuple[Floats, Floats]:
        batches = [self.run(pixels, features) for pixels, features in batches_of(observations, state)]
        logits, values = map(np.concatenate, zip(*batches, strict=True))
        return logits, values

    def interrupt(self) -> None:
        """Runs in progress fail after the operator that they are in."""
        self._options.terminate = True
        self._options = onnxruntime.RunOptions()


def _tensors(message: Message) -> Iterator[onnx.TensorProto]:
    """Tensors hide in initialisers, attributes, subgraphs and functions, so this looks everywhere."""
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for member, value in message.ListFields():
        if member.message_type:
            for child in [value] if isinstance(value, Message) else value:
                yield from _tensors(child)


def _what_else(data: bytes) -> str:
    """Of the files that people mistake for a policy. A zip archive begins with the name of its first member."""
    is_zip = data.startswith(b"PK\x03\x04")
    if (is_zip and b"data.pkl" in data[:400]) or data.startswith(b"\x80\x02\x8a\x0a"):
        return "it is a PyTorch file, not a policy; export the network to ONNX, then use `playfield import`"
    if is_zip and b".npy" in data[:400]:
        return "it is a checkpoint, not a policy; name its run directory, or use `playfield export` on that"
    if is_zip:
        return "it is a zip archive, not a policy; export the network to ONNX, then use `playfield import`"
    return "it is not an ONNX model, or it is corrupt or cut short"


def _parse(data: bytes) -> onnx.ModelProto:
    try:
        graph = onnx.ModelProto.FromString(data)
    except DecodeError:
        graph = onnx.ModelProto()
    if not graph.graph.node or not graph.opset_import:
        raise InvalidArgument(_what_else(data))
    return graph


def parse_graph(data: bytes) -> onnx.ModelProto:
    """Any ONNX model that is whole and self-contained."""
    graph = _parse(data)
    for tensor in _tensors(graph):
        if tensor.external_data or tensor.data_location == onnx.TensorProto.EXTERNAL:
            raise InvalidArgument("it keeps tensors in external data files; export it as one self-contained file")
        # A ReLU can turn NaN into zero, so a trial run alone might not show this.
        floats = tensor.raw_data if tensor.data_type == onnx.TensorProto.FLOAT else b""
        if np.isnan(np.frombuffer(floats, np.float32, len(floats) // 4)).any():
            raise InvalidArgument(f"its tensor {tensor.name[:100]!r} holds NaN")
    return graph


def is_quantized(graph: onnx.ModelProto) -> bool:
    return any(node.op_type in _INTEGER_OPERATORS for node in graph.graph.node)


def _spec_of(graph: onnx.ModelProto) -> PolicySpec:
    metadata = {entry.key: entry.value for entry in graph.metadata_props}
    if METADATA_KEY not in metadata:
        raise InvalidArgument(f"it has no {METADATA_KEY} metadata; `playfield import` adds that to a foreign policy")
    if not isinstance(metadata[METADATA_KEY], str):
        raise InvalidArgument(f"its {METADATA_KEY} metadata is not UTF-8")
    return PolicySpec.from_json(metadata[METADATA_KEY])


def read_spec(data: bytes) -> PolicySpec:
    """What a file says that it is, even if it cannot be used."""
    return _spec_of(_parse(data))


@functools.cache
def _make_bounded_arena() -> None:
    """One for the process. A run that needs more than it holds fails, and the process lives."""
    kind, place = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, onnxruntime.OrtMemType.DEFAULT
    grow_as_asked = 1
    onnxruntime.create_and_register_allocator(
        onnxruntime.OrtMemoryInfo("Cpu", kind, 0, place),
        onnxruntime.OrtArenaCfg({"max_mem": room_for_policies(), "arena_extend_strategy": grow_as_asked}),
    )


def open_session(data: bytes, *, bounded: bool = False) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    # Whole batches on separate threads scale better than one batch across threads, and no thread spins when idle.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    # Each session's arena would keep its own peak, and would have to be grown anew for every version.
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    options.log_severity_level = 4
    # Or it would guess, and could read the bytes as something other than what was checked.
    options.add_session_config_entry("session.load_model_format", "ONNX")
    if bounded:
        _make_bounded_arena()
        options.add_session_config_entry("session.use_env_allocators", "1")
        options.add_session_config_entry("session.use_device_allocator_for_initializers", "1")
    try:
        return onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"], enable_fallback=False)
    except Exception as error:  # onnxruntime's errors share no base class.
        raise InvalidArgument(f"onnxruntime cannot load it: {first_line(error)[:500]}") from None


def try_batch(model: Model, inputs: Mapping[str, NDArray[Any]]) -> None:
    """Raises InvalidArgument unless the outputs are as the format promises."""
    began, count = time.thread_time(), len(next(iter(inputs.values())))
    try:
        outputs = model.run(**inputs)
        came = [f"{np.asarray(output).dtype} {list(np.shape(output))}" for output in outputs]
    except Exception as error:
        reason = first_line(error)[:500]
        tried = " and ".join(f"{rows.dtype} {list(rows.shape)}" for rows in inputs.values())
        raise InvalidArgument(f"it does not run on {tried}: {reason}") from None
    model.quick &= time.thread_time() - began < _QUICK_SECONDS
    expected = [f"float32 {[count, len(model.spec.game.actions)]}", f"float32 {[count]}"]
    if came != expected or not all(isinstance(output, np.ndarray) for output in outputs):
        raise InvalidArgument(f"expected logits and value as {' and '.join(expected)}, got {' and '.join(came)}")
    if not all(np.isfinite(output).all() for output in outputs):
        raise InvalidArgument("it produces NaN or infinity")


def load_model(data: bytes, name: str = "", revision: str = "") -> Model:
    """Raises InvalidArgument unless the file keeps every promise of the format. The trial runs also warm it."""
    graph = parse_graph(data)
    spec, steady = _spec_of(graph), is_steady(graph)
    precision = "int8" if is_quantized(graph) else "float32"
    del graph
    session = open_session(data, bounded=not steady)
    model = Model(name or presentable(spec.game.name), revision or str(spec.version), spec, session, steady, precision)
    try_batch(model, {name: np.zeros_like(rows) for name, rows in noise(spec.game, 1).items()})
    try_batch(model, noise(spec.game, 2))
    return model
