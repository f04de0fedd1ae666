"""What an algorithm is: a module with a network, which yields a loss for each gradient step."""

import types
from collections.abc import Iterator, Mapping
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from playfield.errors import InvalidArgument
from playfield.spec import GameSpec
from playfield_trainer.algorithms.batch import Batch, Batcher
from playfield_trainer.algorithms.replay import Replay
from playfield_trainer.config.resolve import Config
from playfield_trainer.models.networks import Network
from playfield_trainer.models.transfer import transfer, why_not_heads
from playfield_trainer.run.origin import Origin

Terms = Mapping[str, Tensor]
"""`loss`, and any other numbers to log."""


class Objective(Protocol):
    """A `torch.nn.Module` that is made from a `Setup`. Its parameters are trained, and they and its buffers are stored.

    It may also have a `head` and `parameter_groups`, which docs/extending.md describes.
    """

    network: Network

    def losses(self, batch: Batch, steps: int, rng: np.random.Generator) -> Iterator[Terms]:
        """Learns from a batch that comes `steps` into the run. One gradient step is taken after each yield."""


class Setup:
    """What an objective is made from."""

    def __init__(
        self, game: GameSpec, config: Config, device: torch.device, dtype: torch.dtype, origin: Origin | None = None
    ) -> None:
        self.game, self.config, self.dtype = game, config, dtype
        self.settings = types.SimpleNamespace(**config.values())
        """Every setting of the run, by name."""
        self.batcher = Batcher(config.learn, device)
        self.made_replay: Replay | None = None
        self._origin = origin

    def network(self, values: int = 1) -> Network:
        """A new network with the run's encoder, and with the weights of any `init_from`."""
        network = Network(self.game, self.config.learn, self.dtype, values)
        if self._origin:
            heads = not why_not_heads(self._origin, self.game, self.config.run.algo, network)
            transfer(network, self._origin, self.game, heads=heads)
        return network

    def replay(self, capacity: int) -> Replay:
        """The run's store of rollouts, for `capacity` steps. It is checkpointed."""
        if self.made_replay is not None:
            raise InvalidArgument("a run has one replay store; keep the one that setup.replay() gave")
        self.made_replay = Replay(capacity, self.game, self.config.learn.rollout_steps, self.batcher)
        return self.made_replay
