import csv
import json
import re
import signal
import subprocess
import unicodedata
from types import SimpleNamespace

import pytest

from playfield.errors import InvalidArgument, PlayfieldError
from playfield_lab.launch.child import Stop
from playfield_lab.study import runner
from playfield_lab.study.job import State
from playfield_lab.study.plan import plan_study
from playfield_lab.study.record import write_manifest
from tests.support.processes import ROOT, refusal, rows, run, summary, wait_for
from tests.support.toys import MATCH, toy_study

STUDY = """\
games = ["pong", "breakout"]
seeds = [0, 1]
frames = 1_600_000
baseline = "ppo"
cross = [[["repeat 2", "repeat 8"], "rnd"]]

[variants]
a3c = { algo = "a3c" }
"repeat 2" = { action_repeat = 2 }
"repeat 8" = { action_repeat = 8 }
rnd = { rnd = true }
"""


def plan(tmp_path, text, encoding="utf-8"):
    (path := tmp_path / "study.toml").write_bytes(text.encode(encoding))
    return plan_study(path, tmp_path / "runs")


def test_variants_get_equal_frames_and_equal_lag(tmp_path):
    configs = {trial: task.config for trial, task in plan(tmp_path, STUDY).tasks.items()}
    variants = list(dict.fromkeys(trial.variant for trial in configs))
    assert variants == ["ppo", "a3c", "repeat 2", "repeat 8", "rnd", "repeat 2 + rnd", "repeat 8 + rnd"]
    assert len(configs) == 2 * 2 * 7
    assert {config.run.steps * config.game.action_repeat for config in configs.values()} == {1_600_000}
    assert {config.learn.max_lag for config in configs.values()} == {1}
    trial, config = list(configs.items())[-1]
    assert (trial.parts, config.run.game, config.run.seed) == (("repeat 8", "rnd"), "breakout", 1)
    assert (config.run.rnd, config.run.steps) == (True, 200_000)


@pytest.mark.parametrize(("change", "algo"), [("gamma = 0.9", "dqn"), ("clip = 0.1", "ppo"), ("rnd = true", "dqn")])
def test_variants_that_name_no_algorithm_share_one(tmp_path, change, algo):
    tasks = plan(tmp_path, f'games = ["pong"]\n[variants]\nchanged = {{ {change} }}\na2c = {{ algo = "a2c" }}').tasks
    assert [task.config.run.algo for task in tasks.values()] == [algo, algo, "a2c"]


def test_a_file_as_people_save_it_is_the_clean_one(tmp_path):
    typed = STUDY.replace("1_600_000", "1.6e6").replace('"pong", "breakout"', '"Pong", "BreakoutNoFrameskip-v4"')
    typed = typed.replace("action_repeat", "action-repeat").replace("\n", "\r\n")
    assert plan(tmp_path, typed, "utf-8-sig") == plan(tmp_path, STUDY)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"breakout"', '"brekout"', "did you mean 'breakout'"),
        ('"breakout"', '"PONG"', "games lists pong twice"),
        ("[0, 1]", "3", "could be a count or one seed"),
        ("frames", "steps", "so set frames"),
        ("frames", "frams", "did you mean 'frames'"),
        ("rnd = true", "rdn = true", "variant 'rnd': unknown setting 'rdn'; did you mean 'rnd'"),
        ("rnd = true", "seed = 4", "variant 'rnd' cannot set seed"),
        ('algo = "a3c"', 'algo = "a3c", clip = 0.1', "variant 'a3c': clip is not used by a3c"),
        ('"rnd"]]', '"rdn"]]', "cross names 'rdn'"),
        ('[["repeat 2", "repeat 8"], "rnd"]', '["repeat 2", "repeat 8"]', "both set action_repeat"),
        ("a3c = {", "ppo = {", "two variants are called 'ppo'"),
        ("a3c = {", "RND = {", "would share the folder"),
        ("a3c = {", "eval_games = 3\na3c = {", r"eval_games must stand above \[variants\]"),
        ("[0, 1]", str(list(range(1000))), "at most 10,000"),
    ],
)
def test_a_mistake_is_named(tmp_path, old, new, message):
    with pytest.raises(InvalidArgument, match=f"study.toml: .*{message}"):
        plan(tmp_path, STUDY.replace(old, new))


@pytest.mark.parametrize(("name", "runs"), [("ablation", 84), ("scoreboard", 12), ("atari57", 57)])
def test_the_shipped_studies_are_sound(tmp_path, name, runs):
    assert len(plan_study(ROOT / "studies" / f"{name}.toml", tmp_path).tasks) == runs


@pytest.mark.slow
def test_a_study_resumes_passes_a_failure_and_reports(playfield, tmp_path):
    variants = {"diverges": {"learning_rate": 1, "value_coef": 1e300}, "no learning": {"learning_rate": 0}}
    path, folder = toy_study(tmp_path, frames=12_000, eval_games=8, variants=variants), tmp_path / "runs"
    command = ["study", path, "--run-dir", folder, "--jobs=1"]
    learns, fails, idles = (folder / f"match-v0-{name}-0" for name in ("baseline", "diverges", "no-learning"))

    first = playfield(*command)
    wait_for(lambda: summary(learns)["steps"] > 0)
    first.signal(signal.SIGINT)
    assert first.wait() == 130, first.output
    assert not fails.exists()
    output = run(*command[:-1], "--jobs=2", status=2)
    assert "diverges-0 failed: learning diverged" in output.stdout
    assert "1 of 3 runs failed" in output.stderr
    assert json.loads((learns / "run.json").read_text())["incarnation"] == 2

    run("report", folder, "--out", tmp_path / "toy.html", env={"XDG_STATE_HOME": str(tmp_path)})
    assert "data:video/mp4" not in (tmp_path / "toy.html").read_text()
    run("report", folder, "--out", tmp_path / "toy.html", "--import", MATCH.partition(":")[0])
    assert "data:video/mp4" in (tmp_path / "toy.html").read_text()
    with (tmp_path / "toy-scores.csv").open() as file:
        scores = {row["variant"]: row for row in csv.DictReader(file)}
    assert list(scores) == ["baseline", "no learning"]
    assert float(scores["baseline"]["score"]) == json.loads((learns / "evaluation.json").read_text())["mean"] > 6
    assert float(scores["no learning"]["score"]) < 5
    assert float(scores["baseline"]["cpu_seconds"]) > 1

    toy_study(tmp_path, frames=12_000, eval_games=8, variants={"no learning": {"learning_rate": 0}})
    assert "2 of 2 runs done" in run(*command).stdout
    toy_study(tmp_path, frames=12_000, variants={"no learning": {"learning_rate": 0.1}})
    assert f"{idles} holds a run with learning_rate = 0.0, not 0.1" in refusal(*command)


def test_time_left_goes_by_the_pace_of_play_and_not_of_starting(tmp_path, monkeypatch):
    clock = SimpleNamespace(now=0)

    def poll():
        """A run of 1,000 steps that takes a minute to start, and then plays ten a second."""
        clock.now += 25 if clock.now else 60
        steps = 10 * (clock.now - 60)
        return State({"steps": steps}, done=steps == 1000)

    monkeypatch.setattr(runner, "time", SimpleNamespace(monotonic=lambda: clock.now, sleep=lambda _: None))
    runs = runner.Runner(plan(tmp_path, 'games = ["pong"]\nframes = 4000'), tmp_path)
    engine = runner.Engine(lambda *_: SimpleNamespace(poll=poll), lambda *_: None, 1)
    assert [runs.seconds_left for _ in runs.keep_full(engine, Stop())] == pytest.approx([None, 75, 50, 25, None])


@pytest.mark.slow
@pytest.mark.soak
def test_a_study_that_is_made_longer_gives_old_and_new_runs_one_schedule(tmp_path):
    command = ["study", toy_study(tmp_path, frames=1024), "--run-dir", tmp_path / "runs", "--jobs=2"]
    run(*command)
    toy_study(tmp_path, frames=3072, variants={"same": {"gamma": 0.99}})
    run(*command)
    old, new = ([row["learning_rate"] for row in rows(path)] for path in tmp_path.glob("runs/*/metrics.jsonl"))
    assert old == new == pytest.approx([0.0015, 0.001, 0.0005])
    toy_study(tmp_path, frames=2048)
    assert "cannot be made shorter" in refusal(*command)
    toy_study(tmp_path, frames=3072, variants={"same": {"envs": 4}})
    assert "holds a run with envs = 0, not 4" in refusal(*command)


def test_a_study_goes_on_with_the_recipe_that_it_began_with(tmp_path):
    text = 'games = ["pong"]\n[settings]\npreset = "reference"'
    begun = plan(tmp_path, text)
    (tmp_path / "runs").mkdir()
    write_manifest(tmp_path / "runs", begun.manifest._replace(recipe="0.1.0"))
    weights = [
        next(iter(study.tasks.values())).config.values()["value_coef"] for study in (begun, plan(tmp_path, text))
    ]
    assert weights == [0.25, 0.5]


def test_names_beyond_ascii_work_in_any_locale_and_in_either_unicode_form(tmp_path):
    text = 'games = ["pong"]\n[variants]\n"café" = { epochs = 1 }\n"学习" = { epochs = 3 }\n"探索" = { epochs = 4 }'
    assert plan(tmp_path, unicodedata.normalize("NFD", text)) == plan(tmp_path, text)
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    listed = run("study", tmp_path / "study.toml", "--check", cwd=tmp_path, env=ascii_locale).stdout
    assert re.search(r"pong-cafe-\w+-0: caf\\xe9", listed)


def test_a_folder_with_another_study_json_is_not_taken_over(tmp_path):
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs" / "study.json").write_text('{"title": "mine"}')
    with pytest.raises(PlayfieldError, match="not a Playfield study's"):
        plan(tmp_path, STUDY)


@pytest.mark.slow
def test_no_run_outlives_a_killed_study(playfield, tmp_path):
    study = playfield("study", toy_study(tmp_path, frames=10**9), "--run-dir", tmp_path)
    wait_for(lambda: summary(tmp_path / "match-v0-baseline-0")["steps"] > 0)
    assert "in use" in refusal("study", tmp_path / "toy.toml", "--run-dir", tmp_path)
    study.signal(signal.SIGKILL)
    wait_for(lambda: subprocess.run(["pgrep", "-f", f"run-dir={tmp_path}"], capture_output=True).returncode == 1, 20)
