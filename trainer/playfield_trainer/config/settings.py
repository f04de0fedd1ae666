"""The settings of a run, grouped by the algorithms that read them. Defaults are those of `fast` PPO."""

from dataclasses import dataclass
from typing import Literal

from playfield.settings import setting

MOST_ROLLOUTS = 65_536


@dataclass(frozen=True)
class RunSettings:
    """What to train, and for how long."""

    game: str = setting("", "an Atari game, or a Gymnasium env as module:EnvId")
    actions: str | None = setting(None, "action names of a game that a harness plays through Play", metavar="A,B,...")
    algo: Literal["ppo", "a2c", "a3c", "pg", "dqn"] = setting("ppo", "the learning algorithm")
    preset: Literal["fast", "reference"] = setting("fast", "tuned for time to score, or the published settings")
    rnd: bool = setting(False, "add a curiosity bonus by random network distillation (ppo, a2c, a3c)")
    steps: int = setting(1_000_000, "agent decisions to learn from", low=1, high=10**15)
    target_score: float | None = setting(None, "stop once the mean of the last 20 games reaches this")
    seed: int = setting(0, "seeds the weights, the emulators and the sampling", low=0, high=2**32 - 1)
    device: Literal["auto", "cpu", "cuda"] = setting("auto", "where to learn; auto is CUDA when present")
    precision: Literal["auto", "float32", "bfloat16"] = setting("auto", "auto is bfloat16 where the hardware has it")
    envs: int = setting(0, "emulators that each env client runs by default; 0 means batch_rollouts", low=0, high=4096)
    threads: int = setting(
        0, "CPU threads of the learner; 0 is half the cores, or all if max_lag is 0", low=0, high=1024
    )


@dataclass(frozen=True)
class LearnSettings:
    """Every algorithm."""

    network: Literal["small", "nature"] = setting("small", "16-32-32-256 with LayerNorm, or the Nature CNN")
    whiten: bool = setting(True, "standardise each pixel by running statistics, instead of dividing by 255")
    batch_rollouts: int = setting(32, "rollouts in one update", low=1, high=MOST_ROLLOUTS)
    rollout_steps: int = setting(32, "steps in one rollout", low=1, high=1024)
    max_lag: int = setting(1, "updates that may pass between acting and learning; 0 is synchronous", low=0, high=64)
    gamma: float = setting(0.99, "discount for each step", low=0, high=1)
    clip_rewards: bool = setting(True, "learn from the sign of each reward; scores stay raw")
    life_ends_return: bool = setting(True, "a lost life ends the return; the game goes on")
    optimizer: Literal["adam", "rmsprop", "centered-rmsprop"] = setting("adam", "how gradients become steps")
    learning_rate: float = setting(1.5e-3, "step size at the start", low=0, high=1)
    anneal: bool = setting(True, "lower the learning rate in a line, to zero at the last step")
    square_decay: float = setting(0.99, "decay of the optimiser's mean squared gradient", low=0, high=0.999999)
    optimizer_epsilon: float = setting(1e-5, "inside the square root for RMSprop, else outside", low=1e-12, high=1)
    max_grad_norm: float = setting(1.0, "clip the gradient to this norm; 0 turns clipping off", low=0)


@dataclass(frozen=True)
class PolicySettings:
    """ppo, a2c, a3c and pg."""

    entropy_coef: float = setting(0.01, "weight of the entropy bonus", low=0)


@dataclass(frozen=True)
class CriticSettings:
    """ppo, a2c and a3c."""

    gae_lambda: float = setting(0.9, "GAE's lambda; 1 gives n-step advantages", low=0, high=1)
    value_coef: float = setting(1.0, "weight of the squared value error", low=0)
    normalize_advantages: bool = setting(True, "standardise the advantages of each batch")


@dataclass(frozen=True)
class PpoSettings:
    """ppo."""

    clip: float = setting(0.2, "how far the probability ratio may stray from 1; 0 turns clipping off", low=0, high=10)
    epochs: int = setting(2, "passes over each batch", low=1, high=100)
    minibatch: int = setting(256, "most steps in one gradient step", low=1)


@dataclass(frozen=True)
class RndSettings:
    """With --rnd."""

    rnd_coef: float = setting(0.5, "weight of the intrinsic advantage; the extrinsic one has weight 1", low=0)
    rnd_gamma: float = setting(0.99, "discount of the intrinsic return", low=0, high=0.9999)
    rnd_share: float = setting(0.25, "share of each minibatch that trains the predictor", low=0.001, high=1)


@dataclass(frozen=True)
class DqnSettings:
    """dqn."""

    replay_capacity: int = setting(1_000_000, "transitions kept for replay", low=1, high=100_000_000)
    replay_start: int = setting(10_000, "transitions to gather before learning, also after a resume", low=0)
    replay_batch: int = setting(64, "transitions in one gradient step", low=1, high=65_536)
    replay_ratio: float = setting(2.0, "transitions replayed for each one played", low=0.01, high=1000)
    target_interval: int = setting(4000, "steps played between copies to the target network", low=1)
    n_step: int = setting(5, "rewards summed before bootstrapping; fewer at a rollout's end", low=1, high=1024)
    double_q: bool = setting(False, "the online network picks the action that the target network values")
    dueling: bool = setting(True, "learn action values as a state value plus advantages")
    epsilon_final: float = setting(0.01, "chance of a random action once the schedule from 1 ends", low=0, high=1)
    epsilon_steps: int = setting(50_000, "steps over which epsilon falls", low=1)
    epsilon_eval: float = setting(0.01, "chance of a random action in the exported policy", low=0, high=1)
