"""Static int8 quantisation. Dynamic quantisation would make an answer depend on its batch-mates."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnxruntime import quantization

from playfield.data.images import Pixels
from playfield.errors import InvalidArgument
from playfield.spec import METADATA_KEY
from playfield_policy_server.convert.graphs import producers, prune
from playfield_policy_server.inference.batcher import MAX_BATCH
from playfield_policy_server.inference.model import Model, is_quantized, parse_graph
from playfield_policy_server.inference.sampling import probabilities

# The heads are smaller than this. They cost nothing in float32, and rounding them would hurt most.
_LEAST_WEIGHTS = 20_000


class Agreement(NamedTuple):
    greedy: float
    """The share of observations with the same most likely action."""
    overlap: float
    """The mean probability that the two distributions have in common."""


def _batches(observations: Pixels) -> Iterator[Pixels]:
    return (observations[start : start + MAX_BATCH] for start in range(0, len(observations), MAX_BATCH))


class _Calibration:
    def __init__(self, observations: Pixels) -> None:
        self._batches = _batches(observations)

    def get_next(self) -> dict[str, Any] | None:
        return next(({"observations": batch} for batch in self._batches), None)


def _mark(model: onnx.ModelProto) -> None:
    """No version may name two sets of weights."""
    for entry in model.metadata_props:
        if entry.key == METADATA_KEY:
            spec = json.loads(entry.value)
            spec["version"]["run"] += "-int8"
            entry.value = json.dumps(spec)


def quantize(data: bytes, observations: Pixels) -> bytes:
    model = parse_graph(data)
    if is_quantized(model):
        raise InvalidArgument("this policy is already quantised")
    sizes = {tensor.name: int(np.prod(tensor.dims)) for tensor in model.graph.initializer}
    for index, node in enumerate(model.graph.node):
        node.name = f"{node.op_type}_{index}"
    heavy = [
        node
        for node in model.graph.node
        if node.op_type == "Conv"
        or (node.op_type in ("Gemm", "MatMul") and sizes.get(node.input[1], 0) >= _LEAST_WEIGHTS)
    ]
    # A layer that reads the pixels as they come can take the bytes themselves.
    casts = {node.output[0] for node in model.graph.node if node.op_type == "Cast" and node.input[0] == "observations"}
    pixels = casts & {node.input[0] for node in heavy}
    exact = [{"scale": np.array(1, np.float32), "zero_point": np.array(0, np.uint8)}]
    between = [node for node in model.graph.node if node.op_type in ("Relu", "Transpose", "Flatten")]
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(model, source)
        quantization.quantize_static(
            source,
            result,
            _Calibration(observations),
            nodes_to_quantize=[node.name for node in heavy + between],
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
            # Without it, x86 CPUs that lack VNNI saturate and play wrongly.
            reduce_range=True,
            extra_options={"TensorQuantOverrides": dict.fromkeys(pixels, exact)},
        )
        model = onnx.ModelProto.FromString(result.read_bytes())
    made_by = producers(model)
    for node in model.graph.node:
        maker = made_by.get(node.input[0]) if node.op_type == "DequantizeLinear" else None
        if maker and maker.input[0] in pixels:
            node.input[0] = "observations"
    prune(model)
    _mark(model)
    return model.SerializeToString()


def agreement(first: Model, second: Model, observations: Pixels) -> Agreement:
    a, b = (np.concatenate([model.run(batch)[0] for batch in _batches(observations)]) for model in (first, second))
    overlap = np.minimum(probabilities(a), probabilities(b)).sum(1)
    return Agreement(float((a.argmax(1) == b.argmax(1)).mean()), float(overlap.mean()))
