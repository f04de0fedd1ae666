"""Static int8 quantisation. Dynamic quantisation would make an answer depend on its batch-mates."""

import itertools
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnxruntime import quantization

from playfield.data.images import Pixels
from playfield.data.state import NO_STATE, State, first_columns
from playfield.errors import InvalidArgument
from playfield.spec import METADATA_KEY
from playfield_policy_server.convert.graphs import producers, prune
from playfield_policy_server.inference.model import Model, batches_of, is_quantized, load_model, parse_graph
from playfield_policy_server.inference.sampling import probabilities

# The heads are smaller than this. They cost nothing in float32, and rounding them would hurt most.
_LEAST_WEIGHTS = 20_000


class Agreement(NamedTuple):
    greedy: float
    """The share of observations with the same most likely action."""
    overlap: float
    """The mean probability that the two distributions have in common."""


class _Calibration:
    def __init__(self, feeds: Iterator[dict[str, Any]]) -> None:
        self._feeds = feeds

    def get_next(self) -> dict[str, Any] | None:
        return next(self._feeds, None)


def _mark(model: onnx.ModelProto) -> None:
    """No version may name two sets of weights."""
    for entry in model.metadata_props:
        if entry.key == METADATA_KEY:
            spec = json.loads(entry.value)
            spec["version"]["run"] += "-int8"
            entry.value = json.dumps(spec)


def quantize(data: bytes, observations: Pixels, state: State = NO_STATE) -> bytes:
    feeds = itertools.starmap(load_model(data).feed, batches_of(observations, state))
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
    if not heavy:
        # A small network on features: only its largest layer is worth rounding.
        products = [node for node in model.graph.node if node.op_type in ("Gemm", "MatMul")]
        heavy = sorted(products, key=lambda node: sizes.get(node.input[1], 0))[-1:]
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
            _Calibration(feeds),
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


def agreement(first: Model, second: Model, observations: Pixels, state: State = NO_STATE) -> Agreement:
    """With branches, the mean over them."""
    game = first.spec.game
    a, b = (probabilities(one.run_many(observations, state)[0], game.branches, state.legal) for one in (first, second))
    best = [[part.argmax(1) for part in np.split(one, first_columns(game.choices)[1:], 1)] for one in (a, b)]
    return Agreement(
        float(np.equal(best[0], best[1]).mean()), float(np.minimum(a, b).sum(1).mean() / len(game.choices))
    )
