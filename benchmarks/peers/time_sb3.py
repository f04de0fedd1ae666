"""Prints the steps a second of Stable-Baselines3's PPO on Pong, with its published Atari settings.

time_sb3.py SECONDS serial|processes
"""

import sys
import time

import ale_py  # noqa: F401  Registers the games.
import stable_baselines3 as sb3
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack

PROCESSES = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}

env = VecFrameStack(make_atari_env("PongNoFrameskip-v4", 8, **PROCESSES if sys.argv[2] == "processes" else {}), 4)
model = sb3.PPO("CnnPolicy", env, device="cpu", n_steps=128, n_epochs=4, batch_size=256)
model.learn(1024)
began, before = time.perf_counter(), model.num_timesteps
while time.perf_counter() - began < float(sys.argv[1]):
    model.learn(1024, reset_num_timesteps=False)
print((model.num_timesteps - before) / (time.perf_counter() - began))
