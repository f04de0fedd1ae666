"""How far PPO explores MontezumaRevenge, with and without RND.

    python -m benchmarks.montezuma [STEPS] [SEEDS] [RUNS_AT_A_TIME]

ale-py's vector env does not show the console's memory, so the game is played as a Gymnasium env that notes the room and
the position after each step.
"""

import itertools
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

ROOM, X, Y = 3, 42, 43
"""Addresses in the console's memory."""
PLACES = "MONTEZUMA_PLACES"


class Tracked(gymnasium.Env):
    observation_space = Box(0, 255, (210, 160), np.uint8)
    action_space = Discrete(18)
    seen = set()  # noqa: RUF012  Shared by the process's envs.

    def __init__(self):
        from ale_py import ALEInterface, roms

        self.ale = ALEInterface()
        self.ale.setFloat("repeat_action_probability", 0)
        self.ale.setInt("max_num_frames_per_episode", 18_000)
        self.ale.loadROM(str(roms.get_rom_path("montezuma_revenge")))
        self.actions = self.ale.getMinimalActionSet()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.ale.reset_game()
        for _ in range(self.np_random.integers(31)):
            self.ale.act(self.actions[0])
        return self.ale.getScreenGrayscale(), {"lives": self.ale.lives()}

    def step(self, action):
        reward = sum(self.ale.act(self.actions[action]) for _ in range(3))
        previous = self.ale.getScreenGrayscale()
        reward += self.ale.act(self.actions[action])
        place = "{} {} {}\n".format(*self.ale.getRAM()[[ROOM, X, Y]])
        if place not in self.seen:
            self.seen.add(place)
            with Path(os.environ[PLACES]).open("a") as file:
                file.write(place)
        ends = self.ale.game_over(with_truncation=False), self.ale.game_truncated()
        return np.maximum(previous, self.ale.getScreenGrayscale()), reward, *ends, {"lives": self.ale.lives()}


def explore(steps, seed, rnd):
    from benchmarks.learning import folder_of, train
    from tests.support.processes import rows, summary

    name = f"montezuma{'-rnd' * rnd}-{steps}"
    (record := folder_of(name, seed).with_suffix(".places")).parent.mkdir(parents=True, exist_ok=True)
    arguments = ["benchmarks.montezuma:Tracked-v0", f"--steps={steps}", *["--rnd"] * rnd]
    folder = train(name, seed, arguments, env={**os.environ, PLACES: str(record)})
    places, games = set(record.read_text().splitlines()), rows(folder / "episodes.jsonl")
    rooms, rewarded = {place.split()[0] for place in places}, sum(game["score"] > 0 for game in games)
    return seed, rnd, summary(folder)["steps"], len(rooms), len(places), len(games), rewarded


def main(steps="1M", seeds="1,2,3", jobs=1):
    from benchmarks.learning import write_results

    with ThreadPoolExecutor(int(jobs)) as pool:
        lines = list(pool.map(lambda run: explore(steps, *run), itertools.product(seeds.split(","), (False, True))))
    write_results("montezuma", ["seed", "rnd", "steps", "rooms", "positions", "games", "games_with_reward"], lines)


if __name__ == "__main__":
    main(*sys.argv[1:])
else:
    gymnasium.register("Tracked-v0", Tracked)
