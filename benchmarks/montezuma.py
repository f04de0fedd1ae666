"""How far PPO explores MontezumaRevenge, with and without RND.

    python -m benchmarks.montezuma [STEPS] [SEEDS]

ale-py's vector env does not show the console's memory, so the game is played as a Gymnasium env that notes the room and
the position after each step.
"""

import os
import sys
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


def main(steps="1M", seeds="0,1,2"):
    from benchmarks.learning import train, write_results
    from tests.support.processes import rows, summary

    lines = []
    for seed in seeds.split(","):
        for flag in ("--no-rnd", "--rnd"):
            name = f"montezuma{flag[1:]}-{steps}"
            (record := Path("runs", "benchmarks", f"{name}-{seed}.places")).parent.mkdir(parents=True, exist_ok=True)
            arguments = ["benchmarks.montezuma:Tracked-v0", flag, f"--steps={steps}"]
            folder = train(name, seed, arguments, env={**os.environ, PLACES: str(record)})
            places, games = set(record.read_text().splitlines()), rows(folder / "episodes.jsonl")
            rooms, rewarded = {place.split()[0] for place in places}, sum(game["score"] > 0 for game in games)
            played = summary(folder)["steps"]
            lines.append((seed, flag == "--rnd", played, len(rooms), len(places), len(games), rewarded))
            print(*lines[-1])
    write_results("montezuma", ["seed", "rnd", "steps", "rooms", "positions", "games", "games_with_reward"], lines)


if __name__ == "__main__":
    main(*sys.argv[1:])
else:
    gymnasium.register("Tracked-v0", Tracked)
