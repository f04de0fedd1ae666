"""Observations that one update reads twice: all of them for its targets, and then in minibatches."""

import torch
from torch import Tensor

from playfield_trainer.models.inputs import Frames, Observed
from playfield_trainer.models.networks import Network, run_layers

# Their stacked pictures fit in one core's cache.
_ROWS_A_THREAD = 64


class TwoPasses:
    """On a CPU, the first layer's outputs are kept in place of the pictures, for the steps in which it does not learn.

    They are a quarter of the size, and half of the arithmetic. They miss the few steps that it has taken since.
    """

    def __init__(self, network: Network, frames: Frames, stacks: Tensor) -> None:
        """`stacks` is `[T, B, stack]`."""
        self._network, self._frames, self._stacks = network, frames, stacks
        begins = network.keeps_first_outputs and stacks.is_cpu
        self.whole = self._begun() if begins else network.inputs(frames, stacks)

    @torch.no_grad()
    def _begun(self) -> Observed:
        inputs, first = self._network.inputs, self._network.halves()[0]
        parts, rows_at_once = [], _ROWS_A_THREAD * torch.get_num_threads()
        # A rollout's stacks share their frames, which are then scaled only once.
        for rollouts in self._stacks.split(max(1, rows_at_once // len(self._stacks)), 1):
            outputs = run_layers(first, inputs(self._frames, rollouts).image).to(inputs.dtype)
            parts.append(outputs.permute(0, 2, 3, 1).unflatten(0, rollouts.shape[:2]))
        image = torch.cat(parts, 1).flatten(0, 1).permute(0, 3, 1, 2)
        return Observed(image, *inputs.beside_image(self._frames, self._stacks[..., -1].flatten()), begun=True)

    def __getitem__(self, rows: Tensor) -> Observed:
        if self.whole.begun and self._network.first_layer_learns:
            pictures: Observed = self._network.inputs(self._frames, self._stacks.flatten(0, 1)[rows])
            return pictures
        return self.whole[rows]
