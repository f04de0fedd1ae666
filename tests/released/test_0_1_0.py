"""What 0.1.0 stored, as make_samples.py had it write."""

import json
import tarfile
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch

import playfield
from playfield.settings import ALWAYS_STORED, FROM_RECIPE, settings_of
from playfield.spec import GameSettings
from playfield_env_client.games import resolve_game
from playfield_lab.launch.plan import plan_run
from playfield_trainer.config.algorithms import ALGORITHMS
from playfield_trainer.config.recipes import RECIPES, preset_values
from playfield_trainer.config.resolve import GROUPS, new_config, stored_config
from playfield_trainer.learning.learner import Learner
from playfield_trainer.run.checkpoints import load_checkpoint
from playfield_trainer.run.origin import read_origin
from playfield_trainer.run.stored import Run
from tests.support import processes
from tests.support.play import exported
from tests.support.policies import noise_rollouts
from tests.support.toys import MATCH, SMALL, toy_study

SAMPLES = Path(__file__).with_name("0.1.0")
PRESETS = json.loads((SAMPLES / "presets.json").read_text())
RUNS = ["ppo", "rnd", "dqn", "study/match-v0-baseline-0", "study/match-v0-no-critic-0"]
FRAMES = np.random.default_rng(0).integers(256, size=(16, 1, 36, 36), dtype=np.uint8)


def unpack(folder):
    with tarfile.open(SAMPLES / "runs.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return unpack(tmp_path_factory.mktemp("stored"))


@pytest.mark.parametrize("name", PRESETS)
def test_its_recipe_still_gives_its_presets(name):
    released = PRESETS[name]
    chosen = {key: released[key] for key in ("algo", "preset", "rnd")}
    assert new_config({**chosen, "recipe": "0.1.0"}) == stored_config(released)
    assert stored_config(released).values().items() >= released.items()


def test_its_recipe_sees_and_rewards_any_other_game_as_it_did(stored):
    given = {"game": MATCH, **SMALL, "steps": 4096, "precision": "float32", "run_dir": stored / "new"}
    assert plan_run({**given, "recipe": "0.1.0"}).config == Run(stored / "ppo").config != plan_run(given).config
    assert (
        plan_run({"config": stored / "ppo" / "config.toml", "run_dir": stored / "new"}).config
        == Run(stored / "ppo").config
    )


def test_every_later_setting_says_what_its_absence_means():
    released = {name for preset in PRESETS.values() for name in preset}
    assert {name for name, known in settings_of(*GROUPS).items() if known.absent is ALWAYS_STORED} == released


@pytest.mark.parametrize("preset", ["fast", "reference"])
@pytest.mark.parametrize("algo", ALGORITHMS)
def test_todays_presets_state_every_learning_setting(preset, algo):
    stated = preset_values(RECIPES[-1], preset, algo, ["rnd"])
    assert {name for name, known in settings_of(*GROUPS).items() if known.default is FROM_RECIPE} - stated.keys() == {
        "algo"
    }
    assert stated.keys() <= settings_of(*GROUPS).keys()


@pytest.mark.parametrize("name", RUNS)
def test_a_run_opens_whole_gives_the_same_policy_and_learns_on_as_it_would_have(stored, name):
    run, released = Run(stored / name), playfield.load(stored / name / "policy.onnx")
    assert run.finished
    assert run.config.values().items() >= tomllib.loads((run.path / "config.toml").read_text()).items()
    spec, checkpoint = released.spec().game, load_checkpoint(run.path)
    learner = Learner(spec, stored_config(run.config.values() | {"steps": 8192, "device": "cpu"}))
    learner.restore(checkpoint.arrays)
    np.testing.assert_equal(dict(learner.arrays()), dict(checkpoint.arrays))

    (run.path.parent / "again.onnx").write_bytes(exported(learner, spec))
    expected, again = (
        policy.act(FRAMES, logits=True) for policy in (released, playfield.load(run.path.parent / "again.onnx"))
    )
    in_torch = [output.detach() for output in playfield.load_torch(run)(torch.tensor(FRAMES))]
    for logits, values in ((again.logits, again.values), in_torch):
        np.testing.assert_allclose(logits, expected.logits, atol=1e-4)
        np.testing.assert_allclose(values, expected.values, atol=1e-4)

    # DQN drew from a replay that 0.1.0 did not store.
    for seed, figures in enumerate(json.loads((stored / "next-updates.json").read_text()).get(name, [])):
        now = learner.update(noise_rollouts(spec, 4, 8, seed), 4096 + 32 * seed)
        assert {name: now[name] for name in figures} == pytest.approx(figures, rel=2e-3, abs=1e-4)


def test_its_policy_files_load_and_start_runs(stored):
    small, original = (playfield.load(stored / name) for name in ("int8.onnx", "ppo/policy.onnx"))
    assert small.spec() == original.spec()
    assert all(
        getattr(original.spec().game, name) == known.absent
        for name, known in settings_of(GameSettings).items()
        if known.absent is not ALWAYS_STORED
    )
    assert playfield.evaluate(stored / "int8.onnx", games=16).mean == pytest.approx(4.19, abs=0.4)
    assert read_origin(stored / "dqn").settings() == {"network": "small", "whiten": True, "color": False, **SMALL}
    with pytest.raises(playfield.PlayfieldError, match="an int8 policy does not hold"):
        read_origin(stored / "int8.onnx")


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNS[:3])
def test_a_run_resumes_under_its_own_settings(name, tmp_path):
    run = Run(unpack(tmp_path) / name)
    before, games = run.config.values(), run.episodes
    assert "resuming from step 4,096" in processes.run("train", MATCH, "--steps=6144", "--run-dir", run.path).stdout
    assert run.finished
    assert run.config.values() == before | {"steps": 6144}
    assert run.episodes[: len(games)] == games
    assert "loss" in run.metrics[-1]
    assert "reward_scale" not in run.metrics[-1]


@pytest.mark.slow
def test_a_study_reports_as_it_did_and_goes_on_with_its_recipe(tmp_path):
    study = unpack(tmp_path) / "study"
    processes.run(
        "report", study, *(tmp_path / name for name in RUNS[:3]), "--out", tmp_path / "all.html", "--video-seconds=0"
    )
    processes.run("report", study, "--out", tmp_path / "again.html", "--video-seconds=0")
    assert (tmp_path / "again-scores.csv").read_text() == (tmp_path / "report-scores.csv").read_text()
    assert processes.run("study", tmp_path / "toy.toml", "--run-dir", study).stdout.startswith("2 of 2 runs done")
    keys = tomllib.loads((tmp_path / "toy.toml").read_text()) | {"seeds": [0, 1], "variants": {}}
    processes.run("study", toy_study(tmp_path, **keys), "--run-dir", study)
    first, added = (Run(study / f"match-v0-baseline-{seed}") for seed in (0, 1))
    assert added.finished
    assert added.config.values() == first.config.values() | {"seed": 1}


@pytest.mark.slow
def test_a_users_own_file_in_one_of_its_runs_is_not_overwritten(tmp_path):
    (mine := unpack(tmp_path) / "ppo" / "best.onnx").write_text("mine")
    assert "aside" in processes.refusal("train", MATCH, "--steps=6144", "--run-dir", mine.parent)
    assert mine.read_text() == "mine"


def test_a_run_that_it_called_finished_too_soon_is_not(tmp_path):
    run = Run(unpack(tmp_path) / "ppo")
    (run.path / "summary.json").write_text(json.dumps(run.summary | {"steps": 5120}))
    assert not run.finished


def test_its_recipe_sees_a_gymnasium_env_as_it_did():
    seen = new_config({"game": MATCH, "recipe": "0.1.0"}, resolve_game(MATCH).defaults).game
    assert seen == GameSettings(action_repeat=1, noop_max=0)
