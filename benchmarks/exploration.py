"""Publishes finished runs of hard-exploration games: their rows, and their part of docs/results.md.

    playfield train montezuma_revenge --rnd --sticky 0.25 --seed 1
    python -m benchmarks.exploration NAME runs/montezuma_revenge-dqn-rnd-1 [RUN ...]

The console's memory is read only here, after training, to tell the rooms of Montezuma's Revenge apart.
"""

import sys

import cv2
import numpy as np

import playfield
from benchmarks.learning import RESULTS, keep_curves, read_results
from benchmarks.tables import PLOTS, rewrite, table
from playfield_lab.report.files import to_csv
from tests.support.screens import bare_emulator, hold, restart

TRIALS = RESULTS / "exploration.csv"
MONTEZUMA, ROOM_ADDRESS = "montezuma_revenge", 3
GAMES_A_POLICY, MOST_STEPS, ROOMS_A_ROW = 3, 1500, 4
MOST_FRAMES = 18_000
"""As in the RND paper. A policy that has run out of rewards may stand still for ever."""
COLUMNS = {
    "trial": "Trial",
    "game": "Game",
    "seed": "Seed",
    "steps": "Steps",
    "first_reward": "First game with a reward",
    "first_400": "First of 400",
    "last_20": "Last 20 games",
    "evaluation": "Evaluation",
    "rooms": "Rooms",
}


def rooms_visited(run):
    """A screen of each room that the run's kept policies reach in a few games."""
    ale, rooms = bare_emulator(MONTEZUMA), {}
    for policy in [*sorted(run.path.glob("policies/*.onnx")), run.path / "policy.onnx"]:
        with playfield.load(policy).play() as session:
            for _ in range(GAMES_A_POLICY):
                restart(ale)
                action, last_room = session.step(ale.getScreenRGB(), new_game=True), None
                for _ in range(MOST_STEPS):
                    _, screens = hold(ale, action.ale_code, action.repeat)
                    # The screen follows the memory a step late.
                    if (room := int(ale.getRAM()[ROOM_ADDRESS])) == last_room:
                        rooms.setdefault(room, screens[0])
                    if ale.game_over():
                        break
                    action, last_room = session.step(*screens), room
    return rooms


def draw(rooms):
    screens = [rooms[number] for number in sorted(rooms)]
    width = min(len(screens), ROOMS_A_ROW)
    screens += [np.zeros_like(screens[0])] * (-len(screens) % width)
    picture = np.vstack([np.hstack(screens[start : start + width]) for start in range(0, len(screens), width)])
    cv2.imwrite(str(PLOTS / "montezuma-rooms.png"), cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))


def measured(name, run, rooms):
    def first_step_with(score):
        return next((game["step"] for game in run.episodes if game["score"] >= score), "")

    return {
        "trial": name,
        "game": run.config.run.game,
        "seed": run.config.run.seed,
        "steps": run.steps,
        "first_reward": first_step_with(1),
        "first_400": first_step_with(400),
        "last_20": round(run.summary["score"]),
        "evaluation": round(playfield.evaluate(run, max_frames=MOST_FRAMES).mean),
        "rooms": len(rooms) or "",
    }


def main(name, *folders):
    runs = [playfield.Run(folder) for folder in folders]
    rows = [row for row in read_results(TRIALS) if row["trial"] != name]
    for run in runs:
        rooms = rooms_visited(run) if run.config.run.game == MONTEZUMA else {}
        if len(rooms) > max((int(row["rooms"] or 0) for row in rows), default=0):
            draw(rooms)
        rows.append(measured(name, run, rooms))
    TRIALS.write_bytes(to_csv(rows))
    keep_curves(f"exploration-{name}", {run.config.run.seed: run.path for run in runs})
    cells = [[f"{int(row[key]):,}" if str(row[key]).isdigit() else row[key] for key in COLUMNS] for row in rows]
    rewrite("exploration", table(COLUMNS.values(), cells))


if __name__ == "__main__":
    main(*sys.argv[1:])
