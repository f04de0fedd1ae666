"""The table of algorithms, and the settings that only some of them read."""

from dataclasses import dataclass
from typing import NamedTuple

from playfield.errors import InvalidArgument
from playfield.settings import FROM_RECIPE, setting


@dataclass(frozen=True)
class PolicySettings:
    """ppo, a2c, a3c and pg."""

    entropy_coef: float = setting(FROM_RECIPE, "weight of the entropy bonus", low=0, elsewhere="ent_coef")


@dataclass(frozen=True)
class CriticSettings:
    """ppo, a2c and a3c."""

    gae_lambda: float = setting(
        FROM_RECIPE, "GAE's lambda; 1 gives n-step advantages", low=0, high=1, elsewhere="lam lambda"
    )
    value_coef: float = setting(FROM_RECIPE, "weight of the squared value error", low=0, elsewhere="vf_coef")
    normalize_advantages: bool = setting(FROM_RECIPE, "standardise the advantages of each batch", elsewhere="norm_adv")
    advantage_floor: float = setting(
        FROM_RECIPE,
        "in a batch with no reward, divide them by at least this: they may be only noise",
        low=0,
        absent=0.0,
    )


@dataclass(frozen=True)
class PpoSettings:
    """ppo."""

    clip: float = setting(
        FROM_RECIPE,
        "how far the probability ratio may stray from 1; 0 turns clipping off",
        low=0,
        high=10,
        elsewhere="clip_range clip_coef",
    )
    epochs: int = setting(FROM_RECIPE, "passes over each batch", low=1, high=100, elsewhere="n_epochs update_epochs")
    minibatch: int = setting(
        FROM_RECIPE, "most steps in one gradient step", low=1, elsewhere="batch_size minibatch_size num_minibatches"
    )
    clip_values: bool = setting(
        FROM_RECIPE,
        "keep values within clip of the played ones too",
        absent=False,
        elsewhere="clip_vloss clip_range_vf",
    )
    normalize_minibatches: bool = setting(FROM_RECIPE, "standardise the advantages of each minibatch", absent=False)


@dataclass(frozen=True)
class RndSettings:
    """With --rnd."""

    rnd_coef: float = setting(
        FROM_RECIPE,
        "weight of the intrinsic advantage, or under dqn of the bonus at the run's start; the game's own has weight 1",
        low=0,
        elsewhere="int_coef",
    )
    rnd_share: float = setting(
        FROM_RECIPE,
        "share of each minibatch that trains the predictor",
        low=0.001,
        high=1,
        elsewhere="update_proportion",
    )


@dataclass(frozen=True)
class RndCriticSettings:
    """ppo, a2c and a3c, with --rnd."""

    rnd_gamma: float = setting(
        FROM_RECIPE, "discount of the intrinsic return", low=0, high=0.9999, elsewhere="int_gamma"
    )


@dataclass(frozen=True)
class DqnSettings:
    """dqn."""

    replay_capacity: int = setting(
        FROM_RECIPE, "steps kept for replay", low=1, high=100_000_000, elsewhere="buffer_size"
    )
    replay_start: int = setting(FROM_RECIPE, "steps to gather before learning", low=0, elsewhere="learning_starts")
    replay_batch: int = setting(FROM_RECIPE, "transitions in one gradient step", low=1, high=65_536)
    replay_ratio: float = setting(
        FROM_RECIPE,
        "transitions replayed for each one played",
        low=0.01,
        high=1000,
        elsewhere="train_freq train_frequency gradient_steps",
    )
    target_network: bool = setting(
        FROM_RECIPE, "learn single steps against a frozen copy, instead of whole rollouts by Q(lambda)", absent=True
    )
    epsilon_final: float = setting(
        FROM_RECIPE,
        "chance of a random action once the schedule from 1 ends",
        low=0,
        high=1,
        elsewhere="exploration_final_eps end_e",
    )
    epsilon_steps: int = setting(FROM_RECIPE, "steps over which epsilon falls", low=1, elsewhere="exploration_fraction")
    epsilon_eval: float = setting(FROM_RECIPE, "chance of a random action in the exported policy", low=0, high=1)
    rank_actions: bool = setting(
        FROM_RECIPE,
        "each action is epsilon times as likely as the next better, which a mask cannot spoil",
        absent=False,
    )

    def __post_init__(self) -> None:
        if self.replay_start > self.replay_capacity:
            raise InvalidArgument(
                f"replay_start ({self.replay_start:,}) is above replay_capacity ({self.replay_capacity:,}), "
                "so learning would never start"
            )


@dataclass(frozen=True)
class TraceSettings:
    """dqn with no target network."""

    q_lambda: float = setting(FROM_RECIPE, "Q(lambda)'s lambda; 0 gives one-step targets", low=0, high=1, absent=0.8)
    action_gap: float = setting(
        FROM_RECIPE, "share of an action's shortfall that is taken off its target", low=0, high=0.99, absent=0.5
    )


@dataclass(frozen=True)
class TargetSettings:
    """dqn with --target-network, which any of these turns on."""

    target_interval: int = setting(
        FROM_RECIPE,
        "steps played between copies to the target network",
        low=1,
        elsewhere="target_update_interval target_network_frequency",
    )
    n_step: int = setting(
        FROM_RECIPE, "rewards summed before bootstrapping; fewer at a rollout's end", low=1, high=1024
    )
    double_q: bool = setting(FROM_RECIPE, "the online network picks the action that the target network values")
    dueling: bool = setting(FROM_RECIPE, "learn action values as a state value plus advantages")


class Algorithm(NamedTuple):
    objective: str
    """As module:Class. It is named and not imported, so that reading settings needs no torch."""
    groups: tuple[type, ...]
    takes_rnd: bool = False
    outputs: str = "logits"
    """What the action head learns. Weights carry over only between heads of one kind."""
    on_policy: bool = True
    """Rollouts that lag by more than `max_lag` are of no use to it."""


_HOME = "playfield_trainer.algorithms"

ALGORITHMS = {
    "ppo": Algorithm(f"{_HOME}.ppo:Ppo", (PolicySettings, CriticSettings, PpoSettings), takes_rnd=True),
    "a2c": Algorithm(f"{_HOME}.actor_critic:ActorCritic", (PolicySettings, CriticSettings), takes_rnd=True),
    "a3c": Algorithm(f"{_HOME}.actor_critic:ActorCritic", (PolicySettings, CriticSettings), takes_rnd=True),
    "pg": Algorithm(f"{_HOME}.policy_gradient:PolicyGradient", (PolicySettings,)),
    "dqn": Algorithm(
        f"{_HOME}.dqn:either",
        (DqnSettings, TraceSettings, TargetSettings),
        takes_rnd=True,
        outputs="action values",
        on_policy=False,
    ),
}

ALGORITHM_GROUPS = tuple(dict.fromkeys(group for algorithm in ALGORITHMS.values() for group in algorithm.groups))


def algorithm_named(algo: str) -> Algorithm:
    """A user's own may read any algorithm's settings."""
    return ALGORITHMS.get(algo) or Algorithm(algo, ALGORITHM_GROUPS)
