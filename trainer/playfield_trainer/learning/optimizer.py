"""Gradient steps.

Adam and AdamW are torch.optim's, called as a function: its classes import torch's compiler, which adds a second to
every start. Its RMSprop has epsilon outside the square root, where the published Atari settings have it inside.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from playfield.errors import InvalidArgument
from playfield_trainer.config.resolve import Config
from playfield_trainer.config.settings import AdamwSettings
from playfield_trainer.learning import team


class _State(NamedTuple):
    weight: Tensor
    mean: Tensor
    square: Tensor
    count_: Tensor


class _Options(NamedTuple):
    rate_scale: float
    weight_decay: float


class Optimizer:
    def __init__(self, tensors: Mapping[str, Tensor], config: Config, groups: Iterable[Mapping[str, Any]] = ()) -> None:
        """Trains the parameters among `tensors`. A group has `params`, and their `rate_scale` or `weight_decay`."""
        self._settings = config.learn
        self._states = {
            name: self._new_state(weight)
            for name, weight in tensors.items()
            if isinstance(weight, nn.Parameter) and weight.requires_grad
        }
        decay = config[AdamwSettings].weight_decay if AdamwSettings in config.groups else 0.0
        chosen: dict[int, Mapping[str, Any]] = {}
        for group in groups:
            if unknown := group.keys() - {"params", *_Options._fields}:
                raise InvalidArgument(
                    f"a parameter group takes params, rate_scale and weight_decay, not {min(unknown)}"
                )
            chosen |= dict.fromkeys(map(id, group["params"]), group)
        self._groups: dict[_Options, list[_State]] = {}
        for state in self._states.values():
            group = chosen.get(id(state.weight), {})
            usual_decay = decay if state.weight.ndim > 1 else 0.0
            options = _Options(group.get("rate_scale", 1.0), group.get("weight_decay", usual_decay))
            self._groups.setdefault(options, []).append(state)

    def _new_state(self, weight: Tensor) -> _State:
        # Plain RMSprop starts at 1 as in TensorFlow, which keeps the first steps small.
        square = torch.full_like(weight, self._settings.optimizer == "rmsprop")
        return _State(weight, torch.zeros_like(weight), square, weight.new_zeros((), dtype=torch.float32))

    def tensors(self) -> dict[str, Tensor]:
        """By their stored names."""
        return {
            f"optimizer.{kind}.{name}": tensor
            for name, state in self._states.items()
            for kind, tensor in [("mean", state.mean), ("square", state.square), ("count", state.count_)]
        }

    def descend(self, loss: Tensor, rate: float) -> Tensor:
        """One step down `loss`, for the weights that it reaches. Returns the gradient's norm before clipping."""
        weights = [state.weight for state in self._states.values()]
        for weight in weights:
            weight.grad = None
        loss.backward()
        team.average([weight.grad for weight in weights if weight.grad is not None])
        norm = nn.utils.clip_grad_norm_(weights, self._settings.max_grad_norm or torch.inf, foreach=True)
        step = self._adam if self._settings.optimizer in ("adam", "adamw") else self._rmsprop
        with torch.no_grad():
            for options, states in self._groups.items():
                if reached := [state for state in states if state.weight.grad is not None]:
                    step(reached, rate * options.rate_scale, options.weight_decay)
        return norm

    def _adam(self, states: list[_State], rate: float, weight_decay: float) -> None:
        weights, means, squares, counts = map(list, zip(*states, strict=True))
        adam(
            weights,
            [weight.grad for weight in weights],
            means,
            squares,
            [],
            counts,
            fused=True,
            decoupled_weight_decay=True,
            amsgrad=False,
            beta1=0.9,
            beta2=self._settings.square_decay,
            lr=rate,
            weight_decay=weight_decay,
            eps=self._settings.optimizer_epsilon,
            maximize=False,
        )

    def _rmsprop(self, states: list[_State], rate: float, weight_decay: float) -> None:
        decay = self._settings.square_decay
        for weight, mean, square, _ in states:
            grad = weight.grad
            assert grad is not None
            variance = square.mul_(decay).addcmul_(grad, grad, value=1 - decay)
            if self._settings.optimizer == "centered-rmsprop":
                variance = (square - mean.lerp_(grad, 1 - decay).square()).clamp_(min=0)
            if weight_decay:
                weight.mul_(1 - rate * weight_decay)
            weight.addcdiv_(grad, (variance + self._settings.optimizer_epsilon).sqrt_(), value=-rate)
