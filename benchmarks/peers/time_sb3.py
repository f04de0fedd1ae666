"""Prints Stable-Baselines3's steps a second on Pong with its published Atari settings.

time_sb3.py ALGO SECONDS serial|processes
"""

import sys
import time

import ale_py  # noqa: F401  Registers the games.
import stable_baselines3 as sb3
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack

ENVS, SETTINGS = {
    "ppo": (8, {"n_steps": 128, "n_epochs": 4, "batch_size": 256}),
    "a2c": (16, {}),
    "dqn": (1, {"buffer_size": 100_000, "learning_starts": 0, "train_freq": 4, "exploration_initial_eps": 0.01}),
}[sys.argv[1]]

PROCESSES = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}

env = VecFrameStack(make_atari_env("PongNoFrameskip-v4", ENVS, **PROCESSES if sys.argv[3] == "processes" else {}), 4)
model = getattr(sb3, sys.argv[1].upper())("CnnPolicy", env, device="cpu", **SETTINGS)
model.learn(1024)
began, before = time.perf_counter(), model.num_timesteps
while time.perf_counter() - began < float(sys.argv[2]):
    model.learn(1024, reset_num_timesteps=False)
print((model.num_timesteps - before) / (time.perf_counter() - began))
