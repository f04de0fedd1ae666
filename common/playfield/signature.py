"""The inputs and outputs of a game's policy file."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, ValueInfoProto, helper

from playfield.spec import GameSpec


def signature(game: GameSpec) -> tuple[list[ValueInfoProto], list[ValueInfoProto]]:
    tensors: dict[str, tuple[int, list[Any]]] = {
        "observations": (TensorProto.UINT8, ["N", *game.observation_shape]),
        "features": (TensorProto.FLOAT, ["N", game.features]),
        "logits": (TensorProto.FLOAT, ["N", len(game.actions)]),
        "value": (TensorProto.FLOAT, ["N"]),
    }
    infos = {name: helper.make_tensor_value_info(name, kind, shape) for name, (kind, shape) in tensors.items()}
    return [infos[name] for name in game.inputs], [infos["logits"], infos["value"]]


def noise(game: GameSpec, count: int) -> dict[str, NDArray[Any]]:
    """Made-up inputs, always the same, to try a policy with."""
    rng = np.random.default_rng(0)
    inputs: dict[str, NDArray[Any]] = {
        "observations": rng.integers(256, size=(count, *game.observation_shape), dtype=np.uint8),
        "features": rng.standard_normal((count, game.features), np.float32),
    }
    return {name: inputs[name] for name in game.inputs}
