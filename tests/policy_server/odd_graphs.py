"""Policy files that are well formed, and ruinous to run."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tests.support.policies import fixed_policy

node = helper.make_node


def _with_extra(nodes, **constants):
    """The nodes make the scalar `extra`, which is added to the value. `rows` and `brightest` are there to use."""
    model = onnx.load_from_string(fixed_policy())
    graph = model.graph
    graph.node[-1].output[0] = "plain"
    graph.node.extend(
        [
            node("Shape", ["observations"], ["rows"], end=1),
            node("ReduceMax", ["pixel"], ["most"], keepdims=0),
            node("Cast", ["most"], ["brightest"], to=TensorProto.INT64),
            *nodes,
            node("Add", ["plain", "extra"], ["value"]),
        ]
    )
    graph.initializer.extend(numpy_helper.from_array(np.array(value), name) for name, value in constants.items())
    return model.SerializeToString()


def _amount(of, equal_to):
    """`amount` is `huge` when `of` has this value, and otherwise 1."""
    nodes = [node("Equal", [of, "trigger"], ["now"]), node("Where", ["now", "huge", "one"], ["amount"])]
    return nodes, {"trigger": [equal_to], "one": [1]}


def looping(of="rows", equal_to=1):
    def values(*names):
        kinds = {"turn": TensorProto.INT64, "go": TensorProto.BOOL, "sum": TensorProto.FLOAT}
        return [helper.make_tensor_value_info(name, kinds[name.rstrip("2")], []) for name in names]

    steps = [node("Identity", ["go"], ["go2"]), node("Neg", ["sum"], ["sum2"])]
    body = helper.make_graph(steps, "body", values("turn", "go", "sum"), values("go2", "sum2"))
    nodes, constants = _amount(of, equal_to)
    nodes += [node("Squeeze", ["amount"], ["turns"]), node("Loop", ["turns", "yes", "zero"], ["extra"], body=body)]
    return _with_extra(nodes, huge=[2**62], yes=True, zero=np.float32(0), **constants)


def allocating(of="rows", equal_to=1, size=3 << 30):
    nodes, constants = _amount(of, equal_to)
    nodes += [node("Expand", ["most", "amount"], ["wide"]), node("ReduceMin", ["wide"], ["extra"], keepdims=0)]
    return _with_extra(nodes, huge=[size // 4], **constants)


def crashing(of="rows", equal_to=1):
    """The lowest integer divided by -1 traps on x86."""
    nodes, constants = _amount(of, equal_to)
    nodes += [node("Div", ["lowest", "amount"], ["ratio"]), node("Cast", ["ratio"], ["extra"], to=TensorProto.FLOAT)]
    return _with_extra(nodes, huge=[-1], lowest=[-(2**63)], **constants)
