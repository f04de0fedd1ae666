"""Wraps another library's ONNX policy in our format. What the graph leaves ambiguous is asked for, never guessed."""

import hashlib
import json
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, compose, helper, numpy_helper

from playfield.errors import InvalidArgument, first_line, suggestion
from playfield.signature import signature
from playfield.spec import METADATA_KEY, GameSpec, PolicySpec, Version
from playfield_policy_server.convert.graphs import producers, prune
from playfield_policy_server.convert.settings import Convention
from playfield_policy_server.inference.model import load_model, open_session, parse_graph

_PREFIX = "foreign/"


def wrap_policy(data: bytes, game: GameSpec, convention: Convention) -> bytes:
    if game.color:
        raise InvalidArgument("only policies that see grey frames can be imported")
    model = parse_graph(data)
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [entry for entry in model.graph.input if entry.name not in weights]
    if len(inputs) != 1:
        raise InvalidArgument(
            f"expected one input, got {[entry.name for entry in inputs]}; recurrent policies do not fit"
        )
    name, element = inputs[0].name, inputs[0].type.tensor_type.elem_type
    if element not in (TensorProto.UINT8, TensorProto.FLOAT):
        raise InvalidArgument(f"expected a uint8 or float32 input, got {TensorProto.DataType.Name(element).lower()}")
    if element == TensorProto.FLOAT and not convention.scale:
        raise InvalidArgument(
            "its input is float, so the scale is ambiguous: pass --scale raw if it takes pixels from 0 to 255 "
            "(as Stable-Baselines3 does), or --scale unit if from 0 to 1"
        )
    if element == TensorProto.UINT8 and convention.scale == "unit":
        raise InvalidArgument("--scale unit does not fit a uint8 input")
    dims = [dim.dim_value or None for dim in inputs[0].type.tensor_type.shape.dim]
    order = [0, 1, 2, 3] if _layout(dims, game, convention.layout) == "nchw" else [0, 2, 3, 1]

    trial = np.random.default_rng(0).integers(256, size=(3, *game.observation_shape), dtype=np.uint8)
    factor = np.float32(1 / 255 if convention.scale == "unit" else 1)
    fed = trial.transpose(order) * factor if element == TensorProto.FLOAT else trial.transpose(order)
    results = _run_singly(model, name, fed)
    numbers, kind, value = _outputs(model, results, len(game.actions), convention)
    expected = _run_singly(model, name, fed, numbers)[numbers]
    if expected.shape != (len(trial), len(game.actions)):
        raise InvalidArgument(
            f"{game.name} has {len(game.actions)} actions, but the policy chooses among {expected.shape[-1]}"
        )

    if dims and dims[0] == 1:
        _free_batch_axis(model)
    model = compose.add_prefix(model, _PREFIX)
    graph = model.graph

    def constant(array: object, dtype: type) -> str:
        graph.initializer.append(numpy_helper.from_array(np.array(array, dtype), f"constant_{len(graph.initializer)}"))
        return graph.initializer[-1].name

    def chain(source: str, target: str, *steps: tuple[str, list[str], dict[str, Any]]) -> list[onnx.NodeProto]:
        names = [source, *(f"{target}_{index}" for index in range(len(steps))), target]
        return [
            helper.make_node(operator, [names[index], *extra], [names[index + 1]], **attributes)
            for index, (operator, extra, attributes) in enumerate([*steps, ("Identity", [], {})])
        ]

    to_input: list[Any] = [("Transpose", [], {"perm": order})] if order != sorted(order) else []
    to_input += [("Cast", [], {"to": element})] if element == TensorProto.FLOAT else []
    to_input += [("Mul", [constant(factor, np.float32)], {})] if factor != 1 else []
    to_logits: dict[str, list[Any]] = {
        "logits": [],
        "probabilities": [("Max", [constant(1e-30, np.float32)], {}), ("Log", [], {})],
        # Sampling then gives the best action, as it does for our own DQN.
        "q-values": [
            ("ArgMax", [], {"axis": 1, "keepdims": 0}),
            ("OneHot", [constant(len(game.actions), np.int64), constant([-30, 0], np.float32)], {}),
        ],
    }
    nodes = [
        *chain("observations", _PREFIX + name, *to_input),
        *graph.node,
        *chain(_PREFIX + numbers, "logits", *to_logits[kind]),
        *(
            chain(_PREFIX + value, "value", ("Reshape", [constant([-1], np.int64)], {}))
            if value
            else chain("logits", "value", ("MatMul", [constant([0] * len(game.actions), np.float32)], {}))
        ),
    ]
    graph.CopyFrom(helper.make_graph(nodes, "policy", *signature(game), graph.initializer))
    prune(model)
    spec = PolicySpec(game, "imported", 0, Version(hashlib.sha256(data).hexdigest()[:8]))
    helper.set_model_props(model, {METADATA_KEY: json.dumps(spec.to_dict())})
    wrapped = model.SerializeToString()
    if (load_model(wrapped).run(trial)[0].argmax(1) != expected.argmax(1)).any():
        raise InvalidArgument("it acts differently in a batch; export it again with a dynamic batch axis")
    return wrapped


def _layout(dims: list[int | None], game: GameSpec, given: str | None) -> str:
    stack, height, width = game.observation_shape
    shapes = {"nchw": [stack, height, width], "nhwc": [height, width, stack]}
    fitting = [
        layout
        for layout, shape in shapes.items()
        if given in (None, layout)
        and (
            not dims or (len(dims) == 4 and all(dim in (None, size) for dim, size in zip(dims[1:], shape, strict=True)))
        )
    ]
    if not fitting:
        raise InvalidArgument(
            f"its input is {[dim or '?' for dim in dims]}, not {given or 'a batch'} of {stack} frames of "
            f"{height} x {width}; see --stack, --frame-height and --frame-width"
        )
    if len(fitting) > 1:
        raise InvalidArgument("its input's layout is ambiguous: pass --layout nchw or --layout nhwc")
    return fitting[0]


def _run_singly(model: onnx.ModelProto, name: str, rows: Any, also: str = "") -> dict[str, Any]:
    """A row at a time, in case the export froze the batch axis. `also` names an inner tensor."""
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    if also and also not in (output.name for output in probe.graph.output):
        probe.graph.output.add(name=also)
    session = open_session(probe.SerializeToString())
    try:
        results = [session.run(None, {name: np.ascontiguousarray(row[None])}) for row in rows]
    except Exception as error:  # onnxruntime's errors share no base class.
        raise InvalidArgument(f"it does not run on one observation: {first_line(error)}") from None
    return {
        output.name: np.stack([np.ravel(result[index]) for result in results])
        for index, output in enumerate(probe.graph.output)
    }


def _outputs(
    model: onnx.ModelProto, results: dict[str, Any], actions: int, convention: Convention
) -> tuple[str, str, str | None]:
    """The tensor with a number for each action, what kind of numbers those are, and the value's tensor."""
    for named in (convention.logits, convention.value):
        if named and named not in results:
            raise InvalidArgument(
                f"it has no output {named!r}{suggestion(named, results) or f'; it has {list(results)}'}"
            )
    made_by = producers(model)
    floats = {name: result.shape[1] for name, result in results.items() if result.dtype == np.float32}
    # Stable-Baselines3's documented export gives only the chosen action, so look at what it was chosen from.
    candidates = [name for name, size in floats.items() if size > 1] or [
        node.input[0] for node in model.graph.node if node.op_type == "ArgMax"
    ]
    if len(candidates) > 1:
        candidates = [name for name in candidates if floats.get(name, actions) == actions]
    if not convention.logits and len(candidates) != 1:
        raise InvalidArgument(
            f"cannot tell which of its outputs {list(results)} scores the actions: pass --logits NAME"
        )
    numbers = convention.logits or candidates[0]

    # A value comes straight from a linear layer. A log-probability, of the same shape, does not.
    def is_linear(name: str) -> bool:
        node = made_by[name]
        reshapes = node.op_type in ("Reshape", "Squeeze", "Flatten", "Identity")
        return is_linear(node.input[0]) if reshapes else node.op_type in ("Gemm", "MatMul", "Add")

    values = [name for name, size in floats.items() if size == 1 and is_linear(name)]
    if len(values) > 1 and not convention.value:
        raise InvalidArgument(f"cannot tell which of {values} is the value: pass --value NAME")
    value = convention.value or next(iter(values), None)
    if made_by[numbers].op_type in ("Softmax", "LogSoftmax") and convention.kind != "q-values":
        return made_by[numbers].input[0], "logits", value
    if not (convention.kind or value):
        raise InvalidArgument("cannot tell what its output holds: pass --kind logits, probabilities or q-values")
    return numbers, convention.kind or "logits", value


def _free_batch_axis(model: onnx.ModelProto) -> None:
    """An export traced with one observation has a 1 where its reshapes should have the batch size."""
    graph = model.graph
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    tensors |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    for node in graph.node:
        if node.op_type == "Reshape" and node.input[1] in tensors:
            shape = numpy_helper.to_array(tensors[node.input[1]]).copy()
            if len(shape) and shape[0] == 1:
                # With allowzero unset, 0 keeps the input's own size.
                shape[0] = 0
                del node.attribute[:]
                node.input[1] = f"{node.output[0]}/shape"
                graph.initializer.append(numpy_helper.from_array(shape, node.input[1]))
