"""An objective with all that belongs to it, made from a run's settings."""

import torch
from torch import Tensor, nn

from playfield.errors import InvalidArgument
from playfield.spec import GameSpec
from playfield.user_code import blaming, load_class
from playfield_trainer.algorithms.objective import Objective, Setup
from playfield_trainer.config.algorithms import algorithm_named
from playfield_trainer.config.resolve import Config
from playfield_trainer.models.networks import Network, Policy
from playfield_trainer.models.stored import restore, stored_tensors
from playfield_trainer.run.archives import Arrays
from playfield_trainer.run.origin import Origin

_LARGEST_SCALE = 1e30


class Agent:
    def __init__(
        self, game: GameSpec, config: Config, device: torch.device, dtype: torch.dtype, origin: Origin | None = None
    ) -> None:
        setup = Setup(game, config, device, dtype, origin)
        with blaming(config.classes.values(), "being made"):
            made = load_class(algorithm_named(config.run.algo).objective)(setup)
        if not (
            isinstance(made, nn.Module)
            and isinstance(getattr(made, "network", None), Network)
            and hasattr(made, "losses")
        ):
            raise InvalidArgument(
                f"{config.run.algo} must be a torch.nn.Module with a `network` from setup.network(), and `losses`"
            )
        self.module: nn.Module = made.to(device)
        self.objective: Objective = made  # type: ignore[assignment]
        self.batcher, self.replay = setup.batcher, setup.made_replay
        self.policy = Policy(self.objective.network, getattr(made, "head", None))

    def tensors(self) -> dict[str, Tensor]:
        """By their stored names."""
        tensors = stored_tensors("objective", self.module)
        return tensors | stored_tensors("rewards", self.batcher.scale) if self.batcher.scale else tensors

    def restore(self, arrays: Arrays, more: dict[str, Tensor] | None = None) -> None:
        restore(self.module, self.tensors() | (more or {}), arrays)

    def prepare_policy(self, steps: int, *, exploring: bool) -> None:
        """To train with, or with `exploring` off to keep."""
        if self.batcher.scale:
            self.policy.reward_scale.fill_(min(self.batcher.scale.value, _LARGEST_SCALE))
        if prepare := getattr(self.policy.head, "prepare", None):
            prepare(steps, exploring)


def trained_policy(game: GameSpec, config: Config, arrays: Arrays, steps: int) -> Policy:
    """On the CPU and in float32. The caller's random numbers are left as they were."""
    with torch.random.fork_rng(devices=[]):
        agent = Agent(game, config, torch.device("cpu"), torch.float32)
    agent.restore(arrays)
    agent.prepare_policy(steps, exploring=False)
    return agent.policy.eval()
