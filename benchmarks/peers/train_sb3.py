"""Trains Stable-Baselines3's PPO until the mean of its last 20 games reaches a score. Prints its steps and score.

train_sb3.py GAME SEED SCORE SECONDS
"""

import importlib
import statistics
import sys
import time

BEGAN = time.monotonic()

import gymnasium  # noqa: E402
from stable_baselines3 import PPO  # noqa: E402
from stable_baselines3.common.callbacks import BaseCallback  # noqa: E402
from stable_baselines3.common.env_util import make_vec_env  # noqa: E402
from stable_baselines3.common.vec_env import VecNormalize  # noqa: E402

module, _, env_id = sys.argv[1].partition(":")
seed, target, seconds = int(sys.argv[2]), float(sys.argv[3]), float(sys.argv[4])
importlib.import_module(module)


def minigrid():
    """As the RL Baselines3 Zoo has it."""
    from minigrid.wrappers import FlatObsWrapper

    env = VecNormalize(make_vec_env(env_id, 8, seed, wrapper_class=FlatObsWrapper))
    return PPO("MlpPolicy", env, n_steps=128, learning_rate=2.5e-4, seed=seed)


def vizdoom():
    """As ViZDoom's own example for Stable-Baselines3 has it. Scores are counted before the rewards are scaled."""
    import cv2

    def wrapped(env):
        space = gymnasium.spaces.Box(0, 255, (60, 80, 3), "uint8")
        env = gymnasium.wrappers.TransformObservation(env, lambda seen: cv2.resize(seen["screen"], (80, 60)), space)
        return gymnasium.wrappers.TransformReward(env, lambda reward: 0.01 * reward)

    env = make_vec_env(env_id, 8, seed, wrapper_class=wrapped, env_kwargs={"frame_skip": 4})
    return PPO("CnnPolicy", env, n_steps=128, seed=seed)


def plain():
    if module == "minatar":
        importlib.import_module("minatar.gym").register_envs()
    return PPO("MlpPolicy", make_vec_env(env_id, 1, seed), seed=seed)


class Until(BaseCallback):
    scores = ()

    def _on_step(self):
        self.scores = [*self.scores, *(info["episode"]["r"] for info in self.locals["infos"] if "episode" in info)][
            -20:
        ]
        reached = len(self.scores) == 20 and statistics.fmean(self.scores) >= target
        return not reached and time.monotonic() - BEGAN < seconds


model, until = {"minigrid": minigrid, "vizdoom.gymnasium_wrapper": vizdoom}.get(module, plain)(), Until()
model.learn(10**9, until)
print(time.monotonic() - BEGAN, model.num_timesteps, statistics.fmean(until.scores))
model.env.close()
