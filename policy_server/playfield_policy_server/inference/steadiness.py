"""Whether a graph's time and memory depend only on the size of its batch, so that a trial tells what it costs."""

import onnx

_READS_ONLY_A_SHAPE = {"Shape", "Size"}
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


def is_steady(model: onnx.ModelProto) -> bool:
    if model.functions:
        return False
    varying = {"observations"}
    known = {"", "observations", *(tensor.name for tensor in model.graph.initializer)}
    for node in model.graph.node:
        has_subgraph = any(attribute.HasField("g") or attribute.graphs for attribute in node.attribute)
        in_order = known.issuperset(node.input)
        if has_subgraph or not in_order or node.domain not in ("", "ai.onnx"):
            return False
        if not varying.isdisjoint(_sizing_inputs(node)):
            return False
        known.update(node.output)
        takes_varying = not varying.isdisjoint(node.input) and node.op_type not in _READS_ONLY_A_SHAPE
        if takes_varying or node.op_type in _RANDOM:
            varying.update(name for name in node.output if name)
    return True


def _sizing_inputs(node: onnx.NodeProto) -> list[str]:
    if str(node.op_type).startswith("Reduce"):
        return list(node.input[1:])
    return list(node.input[_SIZED_BY.get(node.op_type, slice(0))])
