"""Adam and RMSprop.

torch's optimiser classes import its compiler, which adds over a second to every start, and its RMSprop has epsilon
outside the square root where the published Atari settings have it inside.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from playfield_trainer.config.settings import LearnSettings
from playfield_trainer.learning import team


class Optimizer(nn.Module):
    """A module, so that its state is saved and loaded with the weights."""

    def __init__(self, parameters: Iterable[Tensor], settings: LearnSettings) -> None:
        super().__init__()
        self._settings = settings
        self._weights = [parameter for parameter in parameters if parameter.requires_grad]
        self._means = self._state("mean", [torch.zeros_like(weight) for weight in self._weights])
        self._squares = self._state("square", [torch.zeros_like(weight) for weight in self._weights])
        self._counts = self._state("count", [weight.new_zeros(()) for weight in self._weights])
        if settings.optimizer == "rmsprop":
            # As in TensorFlow, which keeps the first steps small.
            for square in self._squares:
                square.fill_(1)

    def _state(self, name: str, tensors: list[Tensor]) -> list[Tensor]:
        for index, tensor in enumerate(tensors):
            self.register_buffer(f"{name}_{index}", tensor)
        return tensors

    def descend(self, loss: Tensor, rate: float) -> Tensor:
        """Takes one step down `loss`. Returns the gradient's norm before clipping."""
        settings, weights = self._settings, self._weights
        for weight in weights:
            weight.grad = None
        loss.backward()
        grads = [weight.grad for weight in weights if weight.grad is not None]
        team.average(grads)
        norm = nn.utils.clip_grad_norm_(weights, settings.max_grad_norm or torch.inf, foreach=True)
        decay, epsilon = settings.square_decay, settings.optimizer_epsilon
        with torch.no_grad():
            if settings.optimizer == "adam":
                state: tuple[Any, Any, Any, Any] = self._means, self._squares, [], self._counts
                fixed: dict[str, Any] = {"fused": True, "amsgrad": False, "weight_decay": 0, "maximize": False}
                adam(weights, grads, *state, beta1=0.9, beta2=decay, lr=rate, eps=epsilon, **fixed)
                return norm
            for weight, grad, mean, square in zip(weights, grads, self._means, self._squares, strict=True):
                variance = square.mul_(decay).addcmul_(grad, grad, value=1 - decay)
                if settings.optimizer == "centered-rmsprop":
                    variance = (square - mean.lerp_(grad, 1 - decay).square()).clamp_(min=0)
                weight.addcdiv_(grad, (variance + epsilon).sqrt_(), value=-rate)
        return norm
