"""A network as a policy file.

torch's exporter takes most of a second, and a policy is published several times a second. So the graph is written
directly from the network's layers, once, and each export only fills in its weights.
"""

import functools
import json
from collections.abc import Callable
from typing import Any

import torch
from onnx import ModelProto, TensorProto, helper, numpy_helper
from torch import Tensor, nn

from playfield.signature import signature
from playfield.spec import METADATA_KEY, GameSpec, PolicySpec
from playfield_trainer.config.settings import DqnSettings
from playfield_trainer.models.inputs import WHITENED_LIMIT
from playfield_trainer.models.networks import FlattenChannelsLast, Network

_OPSET, _IR_VERSION = 17, 8


class Exporter:
    def __init__(self, network: Network, game: GameSpec, dqn: DqnSettings | None = None) -> None:
        self._model = helper.make_model(
            helper.make_graph([], "policy", *signature(game)),
            opset_imports=[helper.make_opsetid("", _OPSET)],
            ir_version=_IR_VERSION,
            producer_name="playfield",
        )
        self._sources: list[Callable[[], Tensor]] = []
        self._epsilon = 1.0

        x = self._inputs(network, game)
        first, *rest = network.torso
        # Dividing the first weights by 255 does the same as dividing the pixels, and costs nothing.
        x = self._layer(first, x, gain=1 if network.inputs.whiten else 1 / 255)
        for layer in rest:
            x = self._layer(layer, x)
        logits = self._layer(network.action_head, x)
        # Only the first value head: RND's is of no use outside training.
        value_head = network.value_head
        value = self._node(
            "Gemm", x, self._tensor(lambda: value_head.weight[:1]), self._tensor(lambda: value_head.bias[:1]), transB=1
        )
        if dqn:
            logits, value = self._epsilon_greedy(logits, value if dqn.dueling else None, len(game.actions))
        self._model.graph.node.append(helper.make_node("Identity", [logits], ["logits"]))
        self._model.graph.node.append(helper.make_node("Squeeze", [value, self._constant([1])], ["value"]))

    def export(self, spec: PolicySpec, epsilon: float = 0.0) -> bytes:
        """`epsilon` is DQN's chance of a random action."""
        # Kept off 0, whose logarithm is infinite, and off 1, which would hide the greedy action.
        self._epsilon = min(max(epsilon, 1e-8), 0.999)
        # A protobuf message keeps every value that it was ever given, so the weights go into a new one each time.
        model = ModelProto()
        model.CopyFrom(self._model)
        for initializer, source in zip(model.graph.initializer, self._sources, strict=True):
            initializer.raw_data = source().detach().cpu().contiguous().numpy().tobytes()
        model.metadata_props.add(key=METADATA_KEY, value=json.dumps(spec.to_dict()))
        return model.SerializeToString()

    def _node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = f"{operator.lower()}_{len(self._model.graph.node)}"
        self._model.graph.node.append(helper.make_node(operator, inputs, [output], output, **attributes))
        return output

    def _tensor(self, source: Callable[[], Tensor]) -> str:
        initializers = self._model.graph.initializer
        initializers.append(numpy_helper.from_array(source().detach().cpu().numpy(), f"tensor_{len(initializers)}"))
        initializers[-1].ClearField("raw_data")
        self._sources.append(source)
        return initializers[-1].name

    def _constant(self, value: object) -> str:
        tensor = torch.tensor(value)
        return self._tensor(lambda: tensor)

    def _inputs(self, network: Network, game: GameSpec) -> str:
        x = self._node("Cast", "observations", to=TensorProto.FLOAT)
        if network.inputs.whiten:
            x = self._node("Sub", x, self._tensor(network.inputs.offset))
            x = self._node("Mul", x, self._tensor(network.inputs.scale))
            x = self._node("Clip", x, self._constant(-WHITENED_LIMIT), self._constant(WHITENED_LIMIT))
        if game.color:
            x = self._node("Transpose", x, perm=[0, 1, 4, 2, 3])
            x = self._node("Reshape", x, self._constant([0, 3 * game.stack, game.frame_height, game.frame_width]))
        return x

    def _layer(self, layer: nn.Module, x: str, gain: float = 1) -> str:
        weights = [
            self._tensor(
                functools.partial(torch.mul, parameter, gain) if name == "weight" and gain != 1 else parameter.detach
            )
            for name, parameter in layer.named_parameters()
        ]
        match layer:
            case nn.Conv2d():
                return self._node("Conv", x, *weights, strides=layer.stride, pads=layer.padding * 2)
            case nn.Linear():
                return self._node("Gemm", x, *weights, transB=1)
            case nn.LayerNorm():
                return self._node("LayerNormalization", x, *weights, epsilon=layer.eps)
            case nn.ReLU():
                return self._node("Relu", x)
            case FlattenChannelsLast():
                return self._node("Flatten", self._node("Transpose", x, perm=[0, 2, 3, 1]))
        raise TypeError(f"no ONNX form for {layer}")

    def _epsilon_greedy(self, q: str, state_value: str | None, actions: int) -> tuple[str, str]:
        """Logits whose softmax is the epsilon-greedy choice, and the best action's value."""

        def other_and_best() -> Tensor:
            return (torch.tensor([0, 1 - self._epsilon]) + self._epsilon / actions).log()

        best = self._node("ArgMax", q, axis=1, keepdims=0)
        logits = self._node("OneHot", best, self._constant(actions), self._tensor(other_and_best))
        value = self._node("ReduceMax", q, axes=[1])
        if state_value:
            value = self._node("Add", self._node("Sub", value, self._node("ReduceMean", q, axes=[1])), state_value)
        return logits, value
