"""Makes the stored samples of a release. Run it from the top of that release's checkout, with its Python:

    python PATH/TO/make_samples.py OUT_FOLDER

It uses only that release's command line and its learner, so nothing in the samples comes from later code.
"""

import json
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from pathlib import Path

sys.path.insert(0, "")

from playfield_trainer.checkpoints import load_checkpoint
from playfield_trainer.learner import Learner

from playfield_trainer.config import new_config
from tests.support.policies import game, noise_rollouts
from tests.support.processes import TOY
from tests.support.toys import MATCH, SMALL, toy_study

RUNS = {
    "ppo": [],
    "rnd": ["--rnd"],
    "dqn": ["--algo=dqn", "--replay-start=500", "--epsilon-steps=2000", "--target-interval=500"],
}


def playfield(*arguments):
    subprocess.run([sys.executable, "-m", "playfield_cli", *map(str, arguments)], check=True)


def next_update(run):
    """What the release's learner logs when it goes on from the checkpoint with fixed rollouts."""
    config = new_config(tomllib.loads((run / "config.toml").read_text()) | {"steps": 8192})
    spec = game(MATCH, **SMALL, action_repeat=1, noop_max=0)
    learner = Learner(spec, config)
    learner.restore(load_checkpoint(run).arrays)
    return [learner.update(noise_rollouts(spec, 4, 8, seed), 4096 + 32 * seed) for seed in range(3)]


def main(out):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for algorithm, flags in RUNS.items():
            playfield("train", *TOY, *flags, "--steps=4096", "--precision=float32", "--run-dir", folder / algorithm)
        playfield("export", folder / "ppo", "--int8", "--import=tests.support.toys", "--out", folder / "int8.onnx")
        study = toy_study(
            folder,
            frames=4096,
            eval_games=4,
            settings=SMALL | {"algo": "a2c", "optimizer": "rmsprop", "precision": "float32"},
            variants={"no critic": {"algo": "pg"}},
        )
        playfield("study", study, "--run-dir", folder / "study")
        playfield("report", folder / "study", "--out", folder / "report.html", "--video-seconds=0")
        for path in [*folder.glob("report*"), *folder.rglob("step-000000000000000.npz")]:
            if path.name != "report-scores.csv":
                path.unlink()
        for log in folder.rglob("output.log"):
            log.write_text(log.read_text().replace(name, "runs"))
        going_on = ["ppo", "rnd", *(f"study/{run.name}" for run in folder.glob("study/match-*"))]
        (folder / "next-updates.json").write_text(json.dumps({run: next_update(folder / run) for run in going_on}))
        with tarfile.open(out / "runs.tar.xz", "w:xz") as archive:
            for path in sorted(folder.iterdir()):
                archive.add(path, path.name)

    presets = {
        f"{algo}{'-rnd' if rnd else ''} {preset}": new_config({"algo": algo, "preset": preset, "rnd": rnd}).values()
        for preset in ("fast", "reference")
        for algo in ("ppo", "a2c", "a3c", "pg", "dqn")
        for rnd in {False, algo in ("ppo", "a2c", "a3c")}
    }
    (out / "presets.json").write_text(
        "{\n" + ",\n".join(f'"{k}": {json.dumps(v)}' for k, v in presets.items()) + "\n}\n"
    )
    with tarfile.open(out / "client.tar.xz", "w:xz") as archive:
        for path in sorted([*Path("common").rglob("*.py"), *Path("protos").rglob("*.proto")]):
            archive.add(path)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
