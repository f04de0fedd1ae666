"""The input and outputs that every policy file has."""

from onnx import TensorProto, ValueInfoProto, helper

from playfield.spec import GameSpec


def signature(game: GameSpec) -> tuple[list[ValueInfoProto], list[ValueInfoProto]]:
    return [helper.make_tensor_value_info("observations", TensorProto.UINT8, ["N", *game.observation_shape])], [
        helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["N", len(game.actions)]),
        helper.make_tensor_value_info("value", TensorProto.FLOAT, ["N"]),
    ]
