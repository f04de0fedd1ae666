"""The settings of every run, whatever its algorithm."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from playfield.settings import FROM_RECIPE, setting
from playfield_trainer.config.algorithms import ALGORITHMS
from playfield_trainer.config.recipes import RECIPES

MOST_ROLLOUTS = 65_536
LENGTHS = ("steps", "minutes", "cpu_seconds")
"""The settings that say how long a run is. If it has several, it ends at the first."""
ENDLESS = 10**15
"""The steps of a run that only its time ends."""


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    """What to train, and for how long."""

    game: str = setting("", "an Atari game, or a Gymnasium env as module:EnvId", elsewhere="env env_id")
    actions: str | None = setting(
        None, "action names of a game that a harness plays through Play", metavar="A,B,...", absent=None
    )
    algo: str = setting(
        FROM_RECIPE,
        "the learning algorithm; ppo outside Atari, under reference, or if a setting needs it",
        choices=ALGORITHMS,
        or_class=True,
        elsewhere="algorithm",
    )
    preset: Literal["fast", "reference"] = setting("fast", "tuned for time to score, or the published settings")
    recipe: str = setting(RECIPES[-1], "the release whose presets to use", choices=RECIPES, absent="0.1.0")
    rnd: bool = setting(False, "add a curiosity bonus by random network distillation (not with pg)")
    init_from: Path | None = setting(
        None, "start from the weights of a run or a policy file", metavar="RUN|FILE", absent=None
    )
    steps: int = setting(
        FROM_RECIPE,
        "agent decisions to learn from",
        low=1,
        high=ENDLESS,
        elsewhere="total_timesteps timesteps n_timesteps",
    )
    minutes: float | None = setting(
        None, "train for this long instead of a number of steps", low=0.01, high=1e7, absent=None
    )
    cpu_seconds: float | None = setting(
        None, "or until the services have used this much CPU time, on one machine", low=1, high=1e10, absent=None
    )
    target_score: float | None = setting(None, "stop once the mean of the last 20 games reaches this", absent=None)
    batch_scale: int = setting(
        1,
        "multiplies the preset's batches, and by its root the learning rate; `train` chooses it by the cores",
        low=1,
        high=256,
        absent=1,
    )
    keep_every: int = setting(
        0,
        "steps between the policies kept in policies/; 0 is a tenth of the run",
        low=0,
        absent=0,
        elsewhere="save_freq",
    )
    seed: int = setting(0, "seeds the weights, the emulators and the sampling", low=0, high=2**32 - 1)
    device: Literal["auto", "cpu", "cuda"] = setting(
        "auto", "where to learn; auto is CUDA when present", elsewhere="cuda gpu"
    )
    precision: Literal["auto", "float32", "bfloat16"] = setting("auto", "auto is bfloat16 where the hardware has it")
    envs: int = setting(
        0,
        "emulators that each env client runs by default; 0 means batch_rollouts",
        low=0,
        high=4096,
        elsewhere="n_envs num_envs",
    )
    env_processes: int = setting(
        0, "processes that `train` shares those among; 0 chooses by the game and the cores", low=0, high=1024, absent=0
    )
    threads: int = setting(0, "CPU threads of the learner; 0 chooses by the cores and the batch", low=0, high=1024)

    @property
    def limits(self) -> dict[str, float]:
        """Where it ends, by the names that its logs give the three measures. Those of time come first."""
        limits = {"cpu_seconds": self.cpu_seconds, "wall_seconds": self.minutes and 60 * self.minutes}
        return {name: limit for name, limit in limits.items() if limit} | {"steps": self.steps}

    @property
    def measure(self) -> str:
        """What its length is chiefly given in."""
        return next(iter(self.limits))

    def share_done(self, used: Mapping[str, Any]) -> float:
        """1 or more at its end. Schedules follow this. `used` is a summary, or the fields of a `Progress`."""
        return float(max((used.get(name) or 0) / limit for name, limit in self.limits.items()))


@dataclass(frozen=True)
class LearnSettings:
    """Every algorithm."""

    network: str = setting(
        FROM_RECIPE,
        "16-32-32-256 with LayerNorm, the Nature CNN, or IMPALA's residual one",
        choices=("small", "nature", "impala"),
        or_class=True,
        elsewhere="features_extractor_class encoder",
    )
    whiten: bool = setting(FROM_RECIPE, "standardise each pixel by running statistics, instead of dividing by 255")
    batch_rollouts: int = setting(FROM_RECIPE, "rollouts in one update", low=1, high=MOST_ROLLOUTS)
    rollout_steps: int = setting(FROM_RECIPE, "steps in one rollout", low=1, high=1024, elsewhere="n_steps num_steps")
    max_lag: int = setting(
        FROM_RECIPE, "updates that may pass between acting and learning; 0 is synchronous", low=0, high=64
    )
    gamma: float = setting(FROM_RECIPE, "discount for each step", low=0, high=1, elsewhere="discount")
    gamma_start: float = setting(
        FROM_RECIPE, "a lower discount that rises to gamma by half of the run; 0 is none", low=0, high=1, absent=0.0
    )
    clip_rewards: bool = setting(FROM_RECIPE, "learn from the sign of each reward; the default for Atari only")
    scale_rewards: bool = setting(
        FROM_RECIPE, "divide rewards that are not clipped by one running scale", absent=False, elsewhere="norm_reward"
    )
    life_ends_return: bool = setting(
        FROM_RECIPE, "a lost life ends the return; the game goes on", elsewhere="terminal_on_life_loss episodic_life"
    )
    optimizer: Literal["adam", "adamw", "rmsprop", "centered-rmsprop"] = setting(
        FROM_RECIPE, "how gradients become steps"
    )
    learning_rate: float = setting(FROM_RECIPE, "step size at the start", low=0, high=1, elsewhere="lr")
    anneal: bool = setting(
        FROM_RECIPE, "lower the learning rate in a line, to zero at the last step", elsewhere="anneal_lr"
    )
    square_decay: float = setting(
        FROM_RECIPE, "decay of the optimiser's mean squared gradient", low=0, high=0.999999, elsewhere="beta2"
    )
    optimizer_epsilon: float = setting(
        FROM_RECIPE, "inside the square root for RMSprop, else outside", low=1e-12, high=1, elsewhere="rms_prop_eps eps"
    )
    init_scale: float = setting(
        FROM_RECIPE,
        "size of the `small` network's first weights, on pictures; smaller ones are overwritten sooner",
        low=0.01,
        high=10,
        absent=1.0,
    )
    first_layer_every: int = setting(
        FROM_RECIPE,
        "gradient steps for each one that also trains a built-in network's first convolution on a picture",
        low=1,
        high=1000,
        absent=1,
    )
    max_grad_norm: float = setting(FROM_RECIPE, "clip the gradient to this norm; 0 turns clipping off", low=0)


@dataclass(frozen=True)
class AdamwSettings:
    """With --optimizer adamw."""

    weight_decay: float = setting(
        FROM_RECIPE, "decoupled decay of the weights, but not of biases or norms", low=0, absent=0.01
    )
