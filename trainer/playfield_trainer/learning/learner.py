"""The one learning loop. An algorithm is an objective that yields losses."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from playfield.cores import usable_cores
from playfield.data.rollout import Rollout
from playfield.errors import InvalidArgument, PlayfieldError
from playfield.spec import GameSpec, PolicySpec
from playfield_trainer.algorithms.batch import Batch
from playfield_trainer.algorithms.policy_objective import PolicyObjective
from playfield_trainer.algorithms.q_objective import QObjective
from playfield_trainer.config.resolve import Config
from playfield_trainer.config.settings import RunSettings
from playfield_trainer.learning import team
from playfield_trainer.learning.optimizer import Optimizer
from playfield_trainer.models.export import Exporter


def choose_hardware(run: RunSettings) -> tuple[torch.device, torch.dtype]:
    if run.device == "cuda" and not torch.cuda.is_available():
        raise InvalidArgument(f"device is cuda, but torch {torch.__version__} finds no CUDA device; try --device cpu")
    if run.device != "cpu" and torch.cuda.is_available():
        device, native = "cuda", torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        # Emulated bfloat16 is several times slower than float32.
        device, native = "cpu", any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))
    bfloat16 = native if run.precision == "auto" else run.precision == "bfloat16"
    return torch.device(device), torch.bfloat16 if bfloat16 else torch.float32


class Learner(nn.Module):
    def __init__(self, game: GameSpec, config: Config) -> None:
        super().__init__()
        self._run, self._settings = config.run, config.learn
        # A synchronous learner has the machine to itself while it runs. One that overlaps may share it with emulators,
        # and its threads wait for each other at every operation, so one without a core stalls them all.
        torch.set_num_threads(config.run.threads or max(1, usable_cores() // (2 if config.learn.max_lag else 1)))
        device, dtype = choose_hardware(config.run)
        self.hardware = f"{device}, {str(dtype).removeprefix('torch.')}"
        torch.manual_seed(config.run.seed)
        self.objective = (QObjective if config.dqn else PolicyObjective)(game, config, dtype)
        self.objective.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.optimizer = Optimizer(self.objective.parameters(), config.learn)
        self._exporter = Exporter(self.objective.network, game, config.dqn)

    def update(self, rollouts: Sequence[Rollout], steps: int) -> dict[str, float]:
        """Learns from one batch, `steps` into the run. Returns figures to log."""
        batch = Batch.of(rollouts, self._settings)
        if team.in_team():
            team.tell({"steps": np.array(steps), **{name: tensor.numpy() for name, tensor in vars(batch).items()}})
        return self.learn(batch, steps)

    def learn(self, batch: Batch, steps: int) -> dict[str, float]:
        # Seeded by position, so there is no generator state to save.
        rng = np.random.default_rng([self._run.seed, steps])
        rate = self._settings.learning_rate * (1 - steps / self._run.steps if self._settings.anneal else 1)
        self.objective.network.inputs.observe(batch.sample_frames(rng))

        history = defaultdict(list)
        for terms in self.objective.losses(batch, steps, rng):
            terms["grad_norm"] = self.optimizer.descend(terms["loss"], rate)
            for name, term in terms.items():
                history[name].append(term.detach())

        figures = {name: torch.stack(terms).mean().item() for name, terms in history.items()}
        if not all(map(math.isfinite, figures.values())):
            raise PlayfieldError(
                f"learning diverged at step {steps:,}: the loss is not finite. The last checkpoint is intact; "
                "try a new run with a lower learning_rate or with clip_rewards"
            )
        return {"learning_rate": rate, **figures}

    def export(self, spec: PolicySpec, *, exploring: bool) -> bytes:
        """A policy to train with, or with `exploring` off one to keep. They differ only for DQN."""
        if isinstance(self.objective, QObjective):
            epsilon = self.objective.epsilon(spec.steps) if exploring else self.objective.settings.epsilon_eval
            return self._exporter.export(spec, epsilon)
        return self._exporter.export(spec)

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {name: tensor.cpu().contiguous().numpy() for name, tensor in self.state_dict().items()}

    def restore(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        try:
            self.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
        except RuntimeError:
            raise PlayfieldError(
                "the checkpoint does not fit the network in config.toml; was that file edited?"
            ) from None
