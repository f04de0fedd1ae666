"""The one learning loop."""

import itertools
import math
import random
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from playfield import watchdog
from playfield.cores import usable_cores
from playfield.data.rollout import Rollout
from playfield.errors import InvalidArgument, counted
from playfield.spec import GameSpec, PolicySpec, Version
from playfield.user_code import blaming
from playfield_trainer.algorithms.batch import Batch, Steps, side_by_side
from playfield_trainer.algorithms.objective import Terms
from playfield_trainer.config.resolve import Config
from playfield_trainer.config.settings import RunSettings
from playfield_trainer.learning import team
from playfield_trainer.learning.agent import Agent
from playfield_trainer.learning.optimizer import Optimizer
from playfield_trainer.models.export import Diverged, Exporter
from playfield_trainer.models.inputs import Frames
from playfield_trainer.models.stored import to_numpy
from playfield_trainer.run.archives import Arrays
from playfield_trainer.run.origin import Origin

_CHECKED_OBSERVATIONS = 17
_RESERVED = {"step", "wall_seconds", "update", "score"}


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


class Learner:
    def __init__(self, game: GameSpec, config: Config, origin: Origin | None = None) -> None:
        self._game, self._run, self._settings = game, config.run, config.learn
        # In a team, an error may as well be another rank's death, which a restart does mend.
        self._users_classes = () if team.in_team() else config.classes.values()
        device, dtype = choose_hardware(config.run)
        is_slow = device.type == "cpu" and dtype == torch.float32 and game.has_picture
        torch.set_num_threads(threads := config.learner_threads(usable_cores(), slow_pictures=is_slow))
        if not game.screen:
            # Features go through layers too small to gain from less.
            dtype = torch.float32
        self.hardware = f"{device}, {str(dtype).removeprefix('torch.')}, {counted(threads, 'thread')}"
        torch.manual_seed(config.run.seed)
        np.random.seed(config.run.seed)
        random.seed(config.run.seed)
        self.agent = Agent(game, config, device, dtype, origin)
        with blaming(self._users_classes, "being exported"):
            groups: Iterable[dict[str, Any]] = getattr(self.agent.objective, "parameter_groups", tuple)()
            self._optimizer = Optimizer(self.agent.tensors(), config, groups)
            self._exporter = Exporter(self.agent.policy, game, config.learn.network)
        self._real: tuple[Frames, Tensor] | None = None
        """Frames of the last batch, and stacks of them, to check policy files with."""

    def update(self, rollouts: Sequence[Rollout], steps: int, done: float | None = None) -> dict[str, float]:
        """Learns from one batch, `steps` into the run, when the share `done` of it is over. Returns figures to log."""
        played, done = side_by_side(rollouts), steps / self._run.steps if done is None else done
        if team.in_team():
            team.tell({"steps": np.array(steps), "done": np.array(done), **played})
        return self.learn(played, steps, done)

    def learn(self, played: Steps, steps: int, done: float) -> dict[str, float]:
        # Seeded by position, so there is no generator state to save.
        rng = np.random.default_rng([self._run.seed, steps])
        rate = self._settings.learning_rate * (1 - done if self._settings.anneal else 1)
        self.agent.batcher.done = done
        self.agent.batcher.observe(played)
        batch = self.agent.batcher.batch(played)
        network, every = self.agent.objective.network, self._settings.first_layer_every
        network.inputs.observe(batch.sample_frames(rng))

        history = defaultdict(list)
        # An update may have fewer gradient steps than `every`, so each begins the count somewhere else.
        turns = itertools.count(int(rng.integers(every)))
        network.train_first_layer(next(turns) % every == 0)
        with blaming(self._users_classes, "learning"):
            for terms in self.agent.objective.losses(batch, steps, rng):
                self._check_terms(terms)
                norm = self._optimizer.descend(terms["loss"], rate)
                for name, term in {**terms, "grad_norm": norm}.items():
                    history[name].append(torch.as_tensor(term, dtype=torch.float32).detach().mean())
                network.train_first_layer(next(turns) % every == 0)
                watchdog.moved()

        figures = {name: torch.stack(terms).mean().item() for name, terms in history.items()}
        if not all(math.isfinite(figures.get(name, 0)) for name in ("loss", "grad_norm")):
            raise Diverged(steps, "the loss")
        self._keep_real_frames(batch, steps)
        if self.agent.batcher.scale:
            figures["reward_scale"] = self.agent.batcher.scale.value
        return {"learning_rate": rate, **{name: value for name, value in figures.items() if math.isfinite(value)}}

    def _check_terms(self, terms: Terms) -> None:
        if not isinstance(terms, dict) or "loss" not in terms or _RESERVED & terms.keys():
            raise InvalidArgument(
                f"{self._run.algo} must yield dicts with a 'loss', and with none of {sorted(_RESERVED)}"
            )

    def _keep_real_frames(self, batch: Batch, steps: int) -> None:
        """The first ones test the policy file, now that its weights have moved, before it is published."""
        first, stacks = self._real is None, batch.observations.flatten(0, 1)
        needed, stacks = stacks[:: math.ceil(len(stacks) / _CHECKED_OBSERVATIONS)].unique(return_inverse=True)
        self._real = batch.frames[needed], stacks
        if first:
            self.checked_export(PolicySpec(self._game, "", steps, Version()))
            with blaming(self._users_classes, "learning"):
                self._exporter.check_precision(*self._real)

    def export(self, spec: PolicySpec, *, exploring: bool) -> bytes:
        self.agent.prepare_policy(spec.steps, exploring=exploring)
        return self._exporter.export(spec)

    def checked_export(self, spec: PolicySpec) -> bytes:
        """A policy to keep. No checkpoint may hold one that cannot be served."""
        policy = self.export(spec, exploring=False)
        if self._real:
            with blaming(self._users_classes, "being compared with its policy file"):
                self._exporter.check(policy, spec.steps, *self._real)
        return policy

    def arrays(self) -> Arrays:
        return {name: to_numpy(tensor) for name, tensor in (self.agent.tensors() | self._optimizer.tensors()).items()}

    def restore(self, arrays: Arrays) -> None:
        self.agent.restore(arrays, self._optimizer.tensors())
