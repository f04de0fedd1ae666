"""The policy that a run starts from, with `init_from`."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from playfield.errors import InvalidArgument
from playfield.spec import METADATA_KEY, PolicySpec
from playfield_trainer.run.archives import Arrays
from playfield_trainer.run.stored import read_policy

NETWORK_KEY, DIVIDED_KEY = "playfield.network", "playfield.divided_by_255"
"""A policy file's metadata: its `network` setting, and the weights that stand in for scaling the pixels."""


@dataclass(frozen=True)
class Origin:
    spec: PolicySpec
    network: str
    weights: Arrays
    """By their stored names."""

    def settings(self) -> dict[str, Any]:
        """Those that the weights need."""
        seen = {name: getattr(self.spec.game, name) for name in ("frame_height", "frame_width", "color", "stack")}
        return {"network": self.network, "whiten": "network.inputs.offset" in self.weights, **seen}


def _name_by_order(graph: onnx.GraphProto, weights: Arrays) -> tuple[str, dict[str, Any]]:
    """0.1.0 numbered its tensors, and had two networks of one form."""
    operands = defaultdict(list)
    for node in graph.node:
        if len(node.input) > 1 and node.input[1] in weights:
            operands[node.op_type].append([weights[name] for name in node.input[1:]])
    layers = ["torso.0", "torso.2", "torso.4", "torso.7", "action_head", "value_head", "torso.8"]
    pairs = operands["Conv"] + operands["Gemm"] + operands["LayerNormalization"]
    named: dict[str, Any] = {}
    for layer, (weight, bias) in zip(layers, pairs, strict=False):
        named |= {f"network.{layer}.weight": weight, f"network.{layer}.bias": bias}
    if operands["Mul"]:
        named |= {"network.inputs.offset": operands["Sub"][0][0], "network.inputs.gain": operands["Mul"][0][0]}
    else:
        named["network.torso.0.weight"] = named["network.torso.0.weight"] * 255
    return "small" if operands["LayerNormalization"] else "nature", named


def read_origin(path: Path) -> Origin:
    try:
        model = onnx.ModelProto.FromString(read_policy(path))
    except DecodeError:
        model = onnx.ModelProto()
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    if METADATA_KEY not in metadata or any(tensor.external_data for tensor in model.graph.initializer):
        raise InvalidArgument(f"cannot start from {path}: it is neither a run nor a Playfield policy file")
    quantised = any(node.op_type == "QuantizeLinear" for node in model.graph.node)
    if quantised or model.producer_name != "playfield":
        kind = "an int8" if quantised else "an imported"
        raise InvalidArgument(f"cannot start from {path}: {kind} policy does not hold the weights that a trainer needs")
    weights = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    spec = PolicySpec.from_json(metadata[METADATA_KEY])
    if NETWORK_KEY not in metadata:
        return Origin(spec, *_name_by_order(model.graph, weights))
    if divided := metadata.get(DIVIDED_KEY):
        weights[divided] = weights[divided] * 255
    return Origin(spec, metadata[NETWORK_KEY], weights)
