"""What a trial cannot show of a graph: whether some other observation could make it cost more, or crash."""

from collections import defaultdict

import onnx

_READS_ONLY_A_SHAPE = {"Shape", "Size"}
_TRAPPING_TYPES = (onnx.TensorProto.INT32, onnx.TensorProto.INT64)
_RANDOM = {
    "Bernoulli",
    "Dropout",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
}

# For each operator whose output is sized by the values of some inputs: which inputs those are.
_SIZED_BY = {
    **dict.fromkeys(
        ["ConstantOfShape", "NonZero", "Range", "Unique", "NonMaxSuppression", "ImageDecoder"], slice(None)
    ),
    **dict.fromkeys(["BlackmanWindow", "HammingWindow", "HannWindow", "MelWeightMatrix", "StringSplit"], slice(None)),
    **dict.fromkeys(["MaxRoiPool", "RegexFullMatch", "RoiAlign", "StringConcat", "StringNormalizer"], slice(None)),
    **dict.fromkeys(["Expand", "Pad", "Reshape", "Resize", "Slice", "Split", "Tile", "Upsample"], slice(1, None)),
    **dict.fromkeys(["Compress", "OneHot", "Squeeze", "TopK", "Unsqueeze", "SplitToSequence"], slice(1, 2)),
    **dict.fromkeys(["AffineGrid", "CenterCropPad", "Col2Im", "DFT", "MaxUnpool", "STFT"], slice(1, None)),
    **dict.fromkeys(["SequenceAt", "SequenceErase", "SequenceInsert"], slice(1, None)),
}


def _varying(graph: onnx.GraphProto) -> set[str]:
    """The values that can differ between two batches of one size."""
    readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
    found = ["observations", "features"]
    for node in graph.node:
        if node.op_type in _RANDOM or _has_subgraph(node):
            found += node.output
        elif node.op_type not in _READS_ONLY_A_SHAPE:
            for name in node.input:
                readers[name].append(node)
    varying = set()
    while found:
        if name := found.pop():
            varying.add(name)
            found += [output for node in readers.pop(name, []) for output in node.output]
    return varying


def _has_subgraph(node: onnx.NodeProto) -> bool:
    return any(attribute.HasField("g") or attribute.graphs for attribute in node.attribute)


def is_steady(model: onnx.ModelProto) -> bool:
    """Whether its time and memory depend only on the size of the batch."""
    varying = _varying(model.graph)
    return not model.functions and all(
        node.domain in ("", "ai.onnx") and not _has_subgraph(node) and varying.isdisjoint(_sizing_inputs(node))
        for node in model.graph.node
    )


def may_trap(model: onnx.ModelProto) -> bool:
    """Whether an observation could choose a whole number's divisor. One wrong pair ends the process. Spoils `model`."""
    varying = _varying(model.graph)
    divisors = {name for node in model.graph.node if node.op_type in ("Div", "Mod") for name in node.input[1:]}
    if divisors.isdisjoint(varying):
        return False
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            tensor.ClearField("raw_data")
    typed = onnx.shape_inference.infer_shapes(model).graph.value_info
    whole = {value.name for value in typed if value.type.tensor_type.elem_type in _TRAPPING_TYPES}
    return bool(divisors & varying & whole)


def _sizing_inputs(node: onnx.NodeProto) -> list[str]:
    if str(node.op_type).startswith("Reduce"):
        return list(node.input[1:])
    return list(node.input[_SIZED_BY.get(node.op_type, slice(0))])
