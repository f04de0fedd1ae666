"""How a foreign policy wants its observations."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper

from playfield.data.images import Pixels
from playfield.errors import InvalidArgument
from playfield.spec import GameSpec
from playfield_policy_server.convert.settings import Convention

_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)


class Arrangement(NamedTuple):
    layout: str
    order: list[int]
    """A permutation of an observation's axes, the batch included."""
    shape: list[int]
    """Of one observation, once neighbouring axes have been merged."""


class ImageInput(NamedTuple):
    name: str
    element: int
    batch: int | None
    """The batch size that the export froze, if it did."""
    arrangement: Arrangement
    factor: float

    def feed(self, observations: Pixels) -> NDArray[Any]:
        arranged = observations.transpose(self.arrangement.order).reshape(-1, *self.arrangement.shape)
        scaled = arranged * np.float32(self.factor)
        return np.ascontiguousarray(scaled, helper.tensor_dtype_to_np_dtype(self.element))


def true_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """Older exports list their weights as inputs too."""
    weights = {tensor.name for tensor in model.graph.initializer}
    return [entry for entry in model.graph.input if entry.name not in weights]


def _dims(entry: onnx.ValueInfoProto) -> list[int | None]:
    return [dim.dim_value if dim.dim_value > 0 else None for dim in entry.type.tensor_type.shape.dim]


def image_input(model: onnx.ModelProto, game: GameSpec, convention: Convention) -> ImageInput:
    inputs = true_inputs(model)
    images = inputs if len(inputs) == 1 else [entry for entry in inputs if len(_dims(entry)) >= 4]
    if len(images) != 1:
        raise InvalidArgument(f"expected one input of images, got {[entry.name for entry in inputs]}")
    element, dims = images[0].type.tensor_type.elem_type, _dims(images[0])
    arrangement = _arrangement(dims, game, convention.layout)
    return ImageInput(images[0].name, element, dims[0] if dims else None, arrangement, _factor(element, convention))


def _factor(element: int, convention: Convention) -> float:
    if element == TensorProto.UINT8:
        if convention.scale == "unit":
            raise InvalidArgument("--scale unit does not fit a uint8 input")
    elif element not in _FLOATS:
        raise InvalidArgument("its input is neither uint8 nor float; export it again with one of those")
    elif not convention.scale:
        raise InvalidArgument(
            "its input is float, so the scale is ambiguous: pass --scale raw if it takes pixels from 0 to 255 "
            "(as Stable-Baselines3 does), or --scale unit if from 0 to 1"
        )
    return 1 / 255 if convention.scale == "unit" else 1


def _fitting(dims: list[int | None], game: GameSpec, layout: str | None) -> list[Arrangement]:
    stack, height, width, *channel_axis = game.observation_shape
    channels = math.prod(channel_axis)
    same = list(range(len(game.observation_shape) + 1))
    first, last = ([0, 1, 4, 2, 3], [0, 2, 3, 1, 4]) if channel_axis else (same, [0, 2, 3, 1])
    # Where frames and their channels share an axis, a frame's channels stay together.
    known = [
        Arrangement("nchw", first, [stack * channels, height, width]),
        Arrangement("nhwc", last, [height, width, stack * channels]),
        Arrangement("nchw", first, [stack, channels, height, width]),
        Arrangement("nhwc", same, [stack, height, width, channels]),
    ]
    wanted = dims[1:] if dims else [None] * 3

    def fits(shape: list[int]) -> bool:
        return len(shape) == len(wanted) and all(dim in (None, size) for dim, size in zip(wanted, shape, strict=True))

    return [option for option in known if layout in (None, option.layout) and fits(option.shape)]


def _arrangement(dims: list[int | None], game: GameSpec, layout: str | None) -> Arrangement:
    fitting = _fitting(dims, game, layout)
    if len(fitting) > 1:
        raise InvalidArgument("its input's layout is ambiguous: pass --layout nchw or --layout nhwc")
    if fitting:
        return fitting[0]
    if len(dims) not in (4, 5):
        advice = "only a policy that takes a batch of images can be imported"
    elif _fitting(dims, game, None):
        advice = "leave out --layout"
    elif _fitting(dims, dataclasses.replace(game, color=not game.color), layout):
        advice = "leave out --color if its frames are grey" if game.color else "pass --color if its frames are RGB"
    else:
        advice = "see --stack, --color, --frame-height and --frame-width"
    frame = " x ".join(map(str, game.frame_shape))
    raise InvalidArgument(
        f"its input is {[dim or '?' for dim in dims]}, not {layout or 'a batch'} of {game.stack} frames of {frame}; "
        f"{advice}"
    )
