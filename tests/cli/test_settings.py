import json
import re

import pytest

from playfield.errors import InvalidArgument
from playfield_cli.arguments import parse_command_line
from playfield_cli.commands import COMMANDS
from playfield_env_client.games import Findings
from playfield_lab.launch.plan import plan_run
from playfield_lab.launch.sizing import lay_out
from playfield_trainer.run.checkpoints import Checkpoint, save_checkpoint
from playfield_trainer.run.progress import Progress
from playfield_trainer.run.stored import Run
from tests.support.processes import PONG, refusal, run


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def plan(*arguments, cores=1):
    return plan_run(parse_command_line(["train", *map(str, arguments)])[1], cores=cores)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("", "name a game"),
        ("pong --step 5", "unknown option --step; did you mean '--steps'"),
        ("pong --render", "unknown option --render; see `playfield train --help`"),
        ("pong --wandb", "unknown option --wandb; see"),
        ("pong --lr 0.1", "did you mean '--learning-rate'"),
        ("pong --n_steps 128", "did you mean '--rollout-steps'"),
        ("pong --total-timesteps 5", "did you mean '--steps'"),
        ("pong --algo ppo --weight-decay 0.1", "not used without --optimizer adamw"),
        ("pong --network resnet", "one of small, nature, impala, or module:Class, not 'resnet'$"),
        ("pong --steps many", "steps must be a whole number from 1 to .*, not 'many'"),
        ("pong --steps 1.5", "steps must be a whole number"),
        ("pong --steps 1e999999999", "steps must be a whole number"),
        ("pong --gamma 1.1", "gamma must be a number from 0 to 1, not '1.1'"),
        ("pong --learning-rate nan", "learning_rate must be"),
        ("pong --algo pop", "one of ppo, a2c, a3c, pg, dqn, or module:Class, not 'pop'; did you mean 'ppo'"),
        ("pong --seed", "expected one argument"),
        ("pong --algo a2c --clip 0.1", "clip is not used by a2c"),
        ("pong --algo pg --gae-lambda 0.5", "gae_lambda is not used by pg"),
        ("pong --algo dqn --entropy-coef 0", "entropy_coef is not used by dqn"),
        ("pong --n-step 3 --clip 0.1", "n_step is not used by ppo"),
        ("pong --rnd-coef 1", "rnd_coef is not used without --rnd"),
        ("pong --algo pg --rnd", "rnd does not apply to pg"),
        ("pong --algo dqn --rnd --rnd-gamma 0.9", "rnd_gamma is not used by dqn"),
        ("pong --algo dqn --replay-capacity 10", "learning would never start"),
    ],
)
def test_bad_settings_are_named(arguments, complaint):
    with pytest.raises(InvalidArgument, match=complaint):
        plan(*arguments.split())


@pytest.mark.parametrize("count", ["1000000", "1e6", "1_000_000", "1M", "1000k", "1000000.0", "1,000,000"])
def test_counts_as_people_write_them(count):
    assert plan("pong", "--steps", count).config.run.steps == 1_000_000


@pytest.mark.parametrize(
    "flag",
    [
        "--entropy-coef=0",
        "--gae-lambda=1",
        "--clip=0",
        "--epochs=1",
        "--frame-height=42",
        "--color",
        "--action-repeat=2",
    ],
)
def test_each_modification_switches_alone(flag):
    plain, changed = (plan("pong", "--algo=ppo", *flags).config.values() for flags in ([], [flag]))
    assert [name for name in plain if plain[name] != changed[name]] == [flag[2:].partition("=")[0].replace("-", "_")]


def test_rnd_changes_no_other_setting_of_ppo():
    plain, curious = (plan("pong", "--algo=ppo", *flags).config.values() for flags in ([], ["--rnd"]))
    assert plain.items() - curious.items() == {("rnd", False)}


def test_rnd_on_atari_is_dqn_with_a_recipe_of_its_own():
    plain, curious = (plan("pong", *flags).config for flags in ([], ["--rnd"]))
    assert curious.algorithm == "dqn-rnd"
    assert curious.run.steps > plain.run.steps
    assert not curious.learn.life_ends_return
    for arguments in ("pong --rnd --rnd-gamma 0.9", "pong --rnd --recipe 0.1.0", "CartPole-v1 --rnd"):
        assert plan(*arguments.split()).config.algorithm == "ppo-rnd"


def test_a_file_saved_on_windows_and_flags_that_override_it(tmp_path):
    path = tmp_path / "run.toml"
    path.write_bytes(
        '\ufeffgame = "Space Invaders"\r\nSteps = 2e6\r\nlearning-rate = 0.01\r\nalgo = "A2C"\r\nseed = 3\r\n'.encode()
    )
    config, folder = plan("--config", path, "--seed", 4)
    assert (config.run.steps, config.learn.learning_rate, str(folder)) == (2_000_000, 0.01, "runs/space_invaders-a2c-4")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (b"gama = 0.9", "run.toml: unknown setting 'gama'; did you mean 'gamma'"),
        (b"n_steps = 128", "did you mean 'rollout_steps'"),
        (b"wandb = true", "unknown setting 'wandb'$"),
        (b"[ppo]\nclip = 0.1", "top level"),
        (b"steps = true", "steps must be a whole number"),
        (b"steps = ", "run.toml: Invalid value"),
        ("seed = 1\nsteps =\xa05".encode(), r"line 2.* in 'steps =\\xa05'"),
        ("steps = 5".encode("utf-16"), "not UTF-8"),
    ],
)
def test_bad_files_are_explained(text, complaint, tmp_path):
    (tmp_path / "run.toml").write_bytes(text)
    with pytest.raises(InvalidArgument, match=complaint):
        plan("pong", "--config", "run.toml")


def test_sticky_actions_come_from_the_flag_then_the_name_then_the_file(tmp_path):
    (tmp_path / "run.toml").write_text("sticky = 0.1")
    cases = [["pong"], ["pong", "--config=run.toml"], ["Pong-v5", "--config=run.toml"], ["Pong-v5", "--sticky=0.5"]]
    assert [plan(*case).config.game.sticky for case in cases] == [0, 0.1, 0.25, 0.5]
    assert plan("space", "invaders").config.run.game == "space_invaders"


def test_mistakes_get_one_line_and_leave_nothing_behind(tmp_path):
    assert "did you mean 'train'" in refusal("trian")
    assert "did you mean 'pong'" in refusal("train", "pnog", cwd=tmp_path)
    assert "missing.toml: No such file" in refusal("train", "pong", "--config=missing.toml", cwd=tmp_path)
    assert "HOST:PORT" in refusal("env", "--trainer=50050", "--policy=127.0.0.1:1")
    assert "secret" not in refusal("serve", "x.onnx", "--token", "secret")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("command", COMMANDS)
def test_help_begins_with_an_example_that_parses(command, capsys):
    with pytest.raises(SystemExit):
        parse_command_line([command, "--help"])
    text = capsys.readouterr().out
    assert text.startswith(f"usage: playfield {command}")
    example = re.search(r"For example:\n\n  playfield (.*)", text[:400])[1]
    assert parse_command_line(example.split())[0] is COMMANDS[command]


def test_games_are_listed():
    listed = json.loads(run("games", "--json").stdout)
    assert (len(listed), listed["pong"]) == (104, {"random": -20.7, "human": 14.6})
    assert re.search(r"(?m)^pong +-20.7 +14.6$", run("games").stdout)


def begin(*arguments, steps=0, cores=1):
    """Stores a run as its trainer would."""
    config, path = plan(*arguments, cores=cores)
    path.mkdir(parents=True)
    (path / "run.json").write_text("{}")
    (path / "config.toml").write_text(config.to_toml())
    save_checkpoint(path, Checkpoint(Progress(steps), config.values(), b"", {}))
    return path


def test_a_setting_that_is_left_out_keeps_its_stored_value():
    begin("pong", "--sticky=0.25", "--target-score=18", "--gamma=0.9")
    resumed = plan("pong").config
    assert (resumed.game.sticky, resumed.run.target_score, resumed.learn.gamma) == (0.25, 18, 0.9)
    begin("catch", "--actions=left,right")
    assert plan("catch").config.run.actions == "left,right"
    harness = begin("breakout", "--actions=left,right")
    assert plan("breakout").path == harness


@pytest.mark.parametrize(
    ("arguments", "folder"),
    [
        ("pong", "pong-dqn-0"),
        ("ALE/Pong-v5 --learning-rate 1e-3 --n-step 3", "pong-dqn-0"),
        ("pong --epochs 3", "pong-ppo-0"),
        ("pong --entropy-coef 0", "pong-ppo-0"),
        ("pong --rnd", "pong-dqn-rnd-0"),
        ("pong --preset reference", "pong-ppo-0"),
        ("pong --recipe 0.1.0", "pong-ppo-0"),
        ("CartPole-v1", "CartPole-v1-ppo-0"),
        ("catch --actions left,right", "catch-ppo-0"),
        (f"pong --init-from {PONG}", "pong-ppo-0"),
        (f"pong --init-from {PONG} --q-lambda 0.5", "pong-dqn-0"),
        (f"qbert --init-from {PONG}", "qbert-dqn-0"),
    ],
)
def test_the_default_algorithm_suits_the_game_and_the_settings(arguments, folder):
    config, path = plan(*arguments.split())
    assert path.name == folder
    assert folder.endswith(f"-{config.algorithm}-0")


@pytest.mark.parametrize(
    ("arguments", "cores", "scale"),
    [
        ("pong", 2, 1),
        ("pong", 8, 2),
        ("pong --algo ppo", 64, 4),
        ("pong --minutes 5", 16, 4),
        ("pong --batch-scale 16", 2, 16),
        ("pong --steps 100k", 16, 1),
        ("pong --cpu-seconds 100", 16, 1),
        ("pong --preset reference", 16, 1),
        ("pong --recipe 0.1.0", 16, 1),
        ("CartPole-v1", 16, 1),
    ],
)
def test_a_new_run_takes_a_batch_that_suits_the_cores(arguments, cores, scale):
    config = plan(*arguments.split(), cores=cores).config
    unscaled = plan(*arguments.split(), "--batch-scale=1", cores=cores).config
    assert (config.batch_steps, config.envs) == (scale * unscaled.batch_steps, scale * unscaled.envs)
    assert config.learn.learning_rate == pytest.approx(scale**0.5 * unscaled.learn.learning_rate)


def test_a_batch_that_is_given_or_stored_stays_on_any_machine():
    assert plan("pong", "--batch-rollouts=8", cores=16).config == plan("pong", "--batch-rollouts=8").config
    paths = [begin("pong", cores=16), begin("pong", "--gamma=0.9", cores=16)]
    moved = [plan("pong", cores=2), plan("pong", "--gamma=0.9", cores=2)]
    assert [(path, config.learn.batch_rollouts) for config, path in moved] == [(path, 64) for path in paths]


@pytest.mark.parametrize(
    ("arguments", "cores", "described", "threads"),
    [
        ("pong", 2, "16 envs in 1 process, 1 policy server", [1, 2]),
        ("pong", 16, "64 envs in 4 processes, 4 policy servers", [8, 11]),
        ("pong --steps 100k", 64, "16 envs in 2 processes, 2 policy servers", [8, 8]),
        ("pong --algo ppo --batch-rollouts 320", 2, "320 envs in 2 processes, 1 policy server", [1, 1]),
        ("pong --preset reference", 16, "8 envs in 1 process, 1 policy server", [16, 16]),
        ("pong --envs 6 --env-processes 3 --threads 5", 2, "6 envs in 3 processes, 1 policy server", [5, 5]),
    ],
)
def test_processes_and_threads_suit_the_cores(arguments, cores, described, threads):
    config = plan(*arguments.split(), cores=cores).config
    assert lay_out(config, Findings(), cores).describe() == f"{cores} cores: {described}"
    assert [config.learner_threads(cores, slow_pictures=slow) for slow in (False, True)] == threads


@pytest.mark.parametrize(
    ("arguments", "processes"),
    [("", 4), ("--max-lag=0", 1), ("--preset=reference", 1), ("--max-lag=0 --env-processes=2", 2)],
)
def test_a_slow_env_is_spread_over_the_cores_unless_the_run_is_to_repeat(arguments, processes):
    config = plan("CartPole-v1", *arguments.split(), cores=4).config
    assert len(lay_out(config, Findings(step_seconds=0.01), 4).envs) == processes


def test_a_changed_learning_setting_gets_a_folder_of_its_own_and_finds_it_again():
    changes = [[], ["--gamma=0.9", "--no-anneal"], ["--gamma=0.9"], ["--sticky=0.25"]]
    paths = [begin("pong", *change) for change in changes]
    assert [path.name for path in paths] == ["pong-dqn-0", "pong-dqn-0-2", "pong-dqn-0-3", "pong-dqn-0-4"]
    assert [plan("pong", *change, "--steps=2M").path for change in changes] == paths
    assert plan("Pong-v5").path == paths[3]
    with pytest.raises(InvalidArgument, match=r"gamma = 0.99, not 0.9\. To start another"):
        plan("pong", "--gamma=0.9", "--run-dir", paths[0])


def test_an_edited_config_never_changes_its_run():
    path = begin("pong")
    (path / "config.toml").write_text((path / "config.toml").read_text().replace("gamma = 0.99", "gamma = 0.5"))
    assert plan("--config", path / "config.toml").path != path
    assert Run(path).config.learn.gamma == 0.99
    with pytest.raises(InvalidArgument, match=r"was edited: the run was trained with gamma = 0.99, not 0.5"):
        plan("pong")


def test_an_unfinished_run_cannot_end_behind_where_it_is():
    begin("pong", steps=5000)
    assert plan("pong", "--steps=6000").config.run.steps == 6000
    with pytest.raises(InvalidArgument, match="already at step 5,000, so it cannot end at 1,000"):
        plan("pong", "--steps=1000")


def test_a_stored_run_does_not_choose_code_to_import():
    path = begin("pong", "--network=mynets:Wide")
    assert plan("pong").path != path
    assert plan("pong", "--network=mynets:Wide").path == path
    with pytest.raises(InvalidArgument, match="if you trust it, pass --network mynets:Wide"):
        plan("pong", "--run-dir", path)
