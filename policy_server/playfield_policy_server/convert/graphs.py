"""Questions about ONNX graphs, and small edits to them."""

from collections.abc import Iterable

import onnx


def producers(model: onnx.ModelProto) -> dict[str, onnx.NodeProto]:
    return {output: node for node in model.graph.node for output in node.output}


def _reads(node: onnx.NodeProto) -> set[str]:
    """A subgraph reads outer names that its node does not list."""
    names = {name for name in node.input if name}
    for attribute in node.attribute:
        names.update(output.name for output in attribute.g.output)
        for inner in attribute.g.node:
            names |= _reads(inner)
    return names


def downstream(model: onnx.ModelProto, sources: Iterable[str]) -> set[str]:
    """The sources, and every tensor that depends on one."""
    reached = set(sources)
    for node in model.graph.node:
        if not reached.isdisjoint(_reads(node)):
            reached.update(node.output)
    return reached


def prune(model: onnx.ModelProto) -> None:
    """Drops what no output depends on."""
    graph = model.graph
    needed = {output.name for output in graph.output}
    for index in reversed(range(len(graph.node))):
        if needed.isdisjoint(graph.node[index].output):
            del graph.node[index]
        else:
            needed |= _reads(graph.node[index])
    for entries in (graph.initializer, graph.input):
        for index in reversed(range(len(entries))):
            if entries[index].name not in needed:
                del entries[index]
    del graph.value_info[:]
