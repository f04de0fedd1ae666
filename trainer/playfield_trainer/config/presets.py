"""Each algorithm's presets, as changes to the defaults in `settings`. No preset depends on the game."""

from typing import Any

_PUBLISHED = {"network": "nature", "whiten": False, "max_lag": 0, "steps": 10_000_000}

_FAST_A2C = {
    "steps": 2_000_000,
    "batch_rollouts": 32,
    "rollout_steps": 8,
    "learning_rate": 7e-4,
    "gae_lambda": 1.0,
    "entropy_coef": 0.003,
    "normalize_advantages": False,
}

# OpenAI Baselines' A2C, whose value loss is 0.5 of the squared error.
_REFERENCE_A2C = {
    **_PUBLISHED,
    "batch_rollouts": 16,
    "rollout_steps": 5,
    "optimizer": "rmsprop",
    "learning_rate": 7e-4,
    "max_grad_norm": 0.5,
    "gae_lambda": 1.0,
    "value_coef": 0.5,
    "normalize_advantages": False,
}

_PRESETS: dict[tuple[str, str], dict[str, Any]] = {
    ("ppo", "fast"): {},
    # Schulman et al. 2017, with the epochs, coefficients and gradient norm of OpenAI Baselines.
    ("ppo", "reference"): {
        **_PUBLISHED,
        "batch_rollouts": 8,
        "rollout_steps": 128,
        "learning_rate": 2.5e-4,
        "square_decay": 0.999,
        "max_grad_norm": 0.5,
        "gae_lambda": 0.95,
        "value_coef": 0.5,
        "clip": 0.1,
        "epochs": 4,
    },
    ("a2c", "fast"): _FAST_A2C,
    ("a2c", "reference"): _REFERENCE_A2C,
    ("a3c", "fast"): {**_FAST_A2C, "batch_rollouts": 16, "envs": 32, "max_lag": 8},
    # Mnih et al. 2016 sum the losses of one 5-step rollout and clip at 40; we average, hence 40 / 5.
    ("a3c", "reference"): {
        **_REFERENCE_A2C,
        "batch_rollouts": 1,
        "envs": 16,
        "max_lag": 32,
        "max_grad_norm": 8.0,
        "optimizer_epsilon": 0.1 / 25,
    },
    # With no critic nothing stands in for rewards after a rollout's end, so rollouts are long.
    ("pg", "fast"): {"steps": 2_000_000, "batch_rollouts": 8, "rollout_steps": 128, "learning_rate": 1e-3},
    # Williams 1992 has no Atari settings, so these are A2C's.
    ("pg", "reference"): {**_REFERENCE_A2C, "batch_rollouts": 8, "rollout_steps": 128},
    ("dqn", "fast"): {"batch_rollouts": 16, "rollout_steps": 16, "learning_rate": 5e-4},
    # Mnih et al. 2015. They sum the loss over 32 transitions and we average, hence epsilon 0.01 / 32^2.
    ("dqn", "reference"): {
        **_PUBLISHED,
        "steps": 50_000_000,
        "batch_rollouts": 2,
        "rollout_steps": 32,
        "optimizer": "centered-rmsprop",
        "learning_rate": 2.5e-4,
        "anneal": False,
        "square_decay": 0.95,
        "optimizer_epsilon": 0.01 / 32**2,
        "max_grad_norm": 0.0,
        "replay_start": 50_000,
        "replay_batch": 32,
        "replay_ratio": 8.0,
        "target_interval": 10_000,
        "n_step": 1,
        "dueling": False,
        "epsilon_final": 0.1,
        "epsilon_steps": 1_000_000,
        "epsilon_eval": 0.05,
    },
}

# Burda et al. 2018 retuned PPO for RND. This is their form with 32 emulators.
_REFERENCE_PPO_RND = {
    "batch_rollouts": 32,
    "minibatch": 1024,
    "learning_rate": 1e-4,
    "anneal": False,
    "gamma": 0.999,
    "entropy_coef": 0.001,
    "life_ends_return": False,
    "max_frames": 18_000,
    "rnd_share": 1.0,
}


def preset_values(algo: str, preset: str, rnd: bool) -> dict[str, Any]:
    return _PRESETS[algo, preset] | (_REFERENCE_PPO_RND if rnd and (algo, preset) == ("ppo", "reference") else {})
