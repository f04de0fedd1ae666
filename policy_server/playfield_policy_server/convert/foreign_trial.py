"""Runs a foreign policy as it was exported, to see what its tensors hold."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from playfield.data.images import Pixels
from playfield.errors import InvalidArgument, first_line
from playfield.spec import GameSpec
from playfield_policy_server.convert.foreign_input import ImageInput
from playfield_policy_server.inference.model import open_session

_BRIGHTNESSES = (1, 2, 8, 32, 64, 128, 256, 256)


def trial_observations(game: GameSpec) -> Pixels:
    """Noise from black to bright, since any one brightness may saturate a network or leave it idle."""
    rng = np.random.default_rng(0)
    return np.stack([rng.integers(limit, size=game.observation_shape, dtype=np.uint8) for limit in _BRIGHTNESSES])


class Probe:
    """The model with the given tensors, inner ones or not, as its outputs."""

    def __init__(self, model: onnx.ModelProto, image: ImageInput, tensors: Iterable[str]) -> None:
        self._image, self._tensors = image, list(dict.fromkeys(tensors))
        opened = onnx.ModelProto()
        opened.CopyFrom(model)
        outputs = {output.name for output in opened.graph.output}
        opened.graph.output.extend(onnx.ValueInfoProto(name=name) for name in self._tensors if name not in outputs)
        self._session = open_session(opened.SerializeToString())

    def whole(self, observation: Pixels) -> dict[str, NDArray[Any]]:
        """For a batch that holds this observation alone, as many times as the export demands."""
        fed = self._image.feed(observation[None]).repeat(self._image.batch or 1, axis=0)
        try:
            results = self._session.run(self._tensors, {self._image.name: fed})
        except Exception as error:  # onnxruntime's errors share no base class.
            raise InvalidArgument(f"it does not run on an input of {list(fed.shape)}: {first_line(error)}") from None
        return {name: np.asarray(result) for name, result in zip(self._tensors, results, strict=False)}

    def rows(self, observations: Pixels) -> dict[str, NDArray[Any]]:
        """Each tensor as `[observations, size]`."""
        results = [self.whole(observation) for observation in observations]
        return {name: np.stack([self._first_row(result[name]) for result in results]) for name in self._tensors}

    def _first_row(self, batch: NDArray[Any]) -> NDArray[Any]:
        return batch.ravel()[: batch.size // (self._image.batch or 1)]
