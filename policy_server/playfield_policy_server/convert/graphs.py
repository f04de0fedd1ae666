"""Small edits to ONNX graphs."""

import onnx


def producers(model: onnx.ModelProto) -> dict[str, onnx.NodeProto]:
    return {output: node for node in model.graph.node for output in node.output}


def prune(model: onnx.ModelProto) -> None:
    """Drops what no output depends on."""
    graph = model.graph
    # A subgraph reads outer names without listing them.
    if any(attribute.HasField("g") for node in graph.node for attribute in node.attribute):
        return
    needed = {output.name for output in graph.output}
    for index in reversed(range(len(graph.node))):
        if needed.isdisjoint(graph.node[index].output):
            del graph.node[index]
        else:
            needed.update(graph.node[index].input)
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in needed:
            del graph.initializer[index]
    del graph.value_info[:]
