import base64
import csv
import json
import logging
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import stats

from playfield.spec import NOT_ATARI
from playfield_cli.main import run as main
from playfield_lab.report.estimates import contrast, interquartile_mean
from playfield_lab.study.record import Manifest, Trial, write_manifest
from playfield_trainer.config.resolve import new_config

NAME = '=1+1 <script>alert("$x^$")</script>'


@pytest.fixture(autouse=True)
def own_log_handlers(monkeypatch):
    """A command that runs in this process would leave later tests logging to a closed stream."""
    monkeypatch.setattr(logging.root, "handlers", [])


def write_run(path, scores, *, finished=True, **settings):
    """One game ends every 100 steps."""
    path.mkdir(parents=True)
    (path / "run.json").write_text("{}")
    (path / "config.toml").write_text(new_config({"game": "pong", "algo": "ppo", **settings}).to_toml())
    games = [{"step": 100 * n, "wall_seconds": n, "score": score} for n, score in enumerate(scores, 1)]
    (path / "episodes.jsonl").write_text("".join(json.dumps(game) + "\n" for game in games))
    ends = {"steps": 100 * len(scores), "wall_seconds": len(scores), "finished": finished}
    (path / "summary.json").write_text(json.dumps(ends))


def report(tmp_path, *paths):
    assert main(["report", *map(str, paths), "--out", str(tmp_path / "out.html"), "--video-seconds=0"]) == 0
    return {path.stem[4:]: list(csv.DictReader(path.read_text().splitlines())) for path in tmp_path.glob("out-*.csv")}


def test_a_contrast_of_two_is_welchs_test():
    rng = np.random.default_rng(0)
    for _ in range(20):
        one, other = rng.normal(size=rng.integers(2, 6)), rng.normal(1, 3, rng.integers(2, 6))
        expected = stats.ttest_ind(one, other, equal_var=False).confidence_interval()
        assert contrast([(1, one), (-1, other)])[1:] == pytest.approx(tuple(expected))


def test_three_seeds_of_noise_are_seldom_called_an_effect():
    samples = np.random.default_rng(0).normal(size=(400, 2, 3))
    verdicts = [contrast([(1, one), (-1, other)]).verdict for one, other in samples]
    assert 0.93 < verdicts.count("the seeds cannot tell") / len(verdicts) < 0.995


def test_the_interquartile_mean_resamples_within_games():
    assert interquartile_mean([[0, 1, 2, 3], [4, 5, 6, 1000]]).value == 3.5
    # Pooling the games would give these a wide interval.
    assert interquartile_mean([[0, 0], [10, 10]]) == (5, 5, 5)
    assert interquartile_mean([[1], [3]]) == (2, None, None)


def test_a_studys_effects_and_interaction_with_names_kept_as_text(tmp_path):
    variants = {"base": (0, ()), NAME: (5, ()), "b": (0.01, ()), "both": (2.01, (NAME, "b"))}
    trials = []
    for game in ("pong", "boxing"):
        for index, (variant, (gain, parts)) in enumerate(variants.items()):
            for seed in range(3):
                trials.append(Trial(f"{game}-{index}-{seed}", game, variant, parts, seed))
                scores = [-20] * 10 + [gain + seed / 10] * 20
                write_run(tmp_path / "study" / trials[-1].folder, scores, game=game, seed=seed, epochs=index + 1)
    write_run(tmp_path / "study" / "short", [99] * 5, finished=False, seed=3, epochs=1)
    trials += [Trial("short", "pong", "base", (), 3), Trial("no", "pong", "b", (), 3)]
    write_manifest(tmp_path / "study", Manifest(trials))

    tables = report(tmp_path, tmp_path / "study")
    effects = {(row["kind"], row["variant"], row["game"]): row for row in tables["effects"]}
    for key, difference, verdict in [
        (("effect", f"'{NAME}", "pong"), 5, "higher"),
        (("effect", f"'{NAME}", "all games"), (5 / 35.3 + 5 / 12) / 2, "higher"),
        (("effect", "b", "pong"), 0.01, "the seeds cannot tell"),
        (("interaction", "both", "boxing"), -3, "lower"),
    ]:
        assert (float(effects[key]["difference"]), effects[key]["verdict"]) == (
            pytest.approx(difference, 1e-4),
            verdict,
        )
    assert [row["state"] for row in tables["runs"] if row["compared"] == "False"] == ["unfinished", "not begun"]

    page, tags, text = (tmp_path / "out.html").read_text(), [], []
    parser = HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, attributes: tags.append(tag), text.append
    parser.feed(page)
    assert NAME in text
    assert "script" not in tags
    assert "2 of 26 runs are left out" in page
    assert not re.search(r'(src|href)="(?!data:|#)', page)
    plots = [base64.b64decode(data) for data in re.findall(r'svg\+xml;base64,([^"]+)', page)]
    assert any("$x^$" in "".join(ElementTree.fromstring(plot).itertext()) for plot in plots)


def test_loose_runs_are_compared_at_equal_frames_despite_a_cut_log(tmp_path):
    write_run(tmp_path / "runs" / "a", range(40))
    write_run(tmp_path / "runs" / "b", range(100), action_repeat=2)
    with (tmp_path / "runs" / "a" / "episodes.jsonl").open("a") as file:
        file.write('{"step": 4100, "wall_sec')
    tables = report(tmp_path, tmp_path / "runs", tmp_path / "runs" / "a")
    assert [(row["variant"], row["frames"], row["score"]) for row in tables["scores"]] == [
        ("ppo", "16000", "29.5"),
        ("ppo (action_repeat = 2)", "16000", "69.5"),
    ]
    assert [row["verdict"] for row in tables["effects"]] == ["one seed cannot tell"]


def test_a_copy_and_a_short_run_are_not_seeds_and_move_no_score(tmp_path):
    write_run(tmp_path / "runs" / "a smoke run of another variant", [0] * 2, steps=200, epochs=5)
    for name, settings in {"b": {}, "c": {"gamma": 0.9}}.items():
        for copy in ("", " copy"):
            write_run(tmp_path / "runs" / (name + copy), range(40), steps=4000, **settings)
    write_run(tmp_path / "runs" / "d", range(30), steps=3000, seed=1)
    tables = report(tmp_path, tmp_path / "runs")
    assert [(row["seeds"], row["frames"], row["score"]) for row in tables["scores"]] == [("1", "16000", "29.5")] * 2
    assert [row["verdict"] for row in tables["effects"]] == ["one seed cannot tell"]
    reasons = [" ".join(row["left_out_because"].split()[:2]) for row in tables["runs"]]
    assert reasons == ["much shorter", "", "a repeat", "", "a repeat", "another length"]


def test_variants_that_annealed_over_other_lengths_get_no_verdict(tmp_path):
    for seed in range(3):
        write_run(tmp_path / "runs" / f"a{seed}", [seed] * 30, seed=seed, steps=3000)
        write_run(tmp_path / "runs" / f"b{seed}", [50 + seed] * 40, seed=seed, steps=4000, epochs=1)
    assert [row["verdict"] for row in report(tmp_path, tmp_path / "runs")["effects"]] == ["the schedules differ"]


def test_runs_of_two_recipes_are_one_variant_only_where_they_are_alike(tmp_path):
    for seed, recipe in enumerate(["0.1.0", "0.2.0"]):
        for algo in ("a2c", "ppo"):
            write_run(
                tmp_path / "runs" / f"{algo}-{seed}", [1] * 5, seed=seed, recipe=recipe, algo=algo, preset="reference"
            )
    names = [row["variant"] for row in report(tmp_path, tmp_path / "runs")["runs"]]
    assert names[:3] == ["a2c reference", "a2c reference", "ppo reference"]
    assert "value_coef = 0.25" in names[3]


def test_a_short_frame_cap_has_no_human_score_and_a_small_score_is_not_zero(tmp_path):
    write_run(tmp_path / "run", [0.0005] * 5, game="skiing", max_frames=400)
    tables = report(tmp_path, tmp_path / "run")
    assert (tables["scores"][0]["human_normalized"], tables["aggregates"]) == ("", [])
    assert "<td>0.0005</td>" in (tmp_path / "out.html").read_text()


def test_a_games_own_defaults_are_not_a_variant(tmp_path):
    write_run(tmp_path / "runs" / "a", [1] * 5)
    write_run(tmp_path / "runs" / "b", [1] * 5, game="toys:Maze-v0", **NOT_ATARI, color=True)
    write_run(tmp_path / "runs" / "c", [1] * 5, game="catch", actions="left,right", **NOT_ATARI, color=True)
    assert [row["variant"] for row in report(tmp_path, tmp_path / "runs")["runs"]] == ["ppo"] * 3


def test_a_run_whose_summary_was_lost_reports_from_its_logs(tmp_path):
    write_run(tmp_path / "run", [3] * 5)
    (tmp_path / "run" / "summary.json").write_text("")
    assert [(row["frames"], row["score"]) for row in report(tmp_path, tmp_path / "run")["scores"]] == [("2000", "3")]


def test_a_run_with_no_game_yet_reports(tmp_path):
    write_run(tmp_path / "run", [], finished=False)
    assert [row["compared"] for row in report(tmp_path, tmp_path / "run")["runs"]] == ["False"]


@pytest.mark.parametrize(
    ("path", "out", "message"),
    [("missing", "a.html", "missing: No such file"), (".", "a.html", "holds no run"), (".", "a.onnx", "end in .html")],
)
def test_a_mistake_is_named(tmp_path, capsys, path, out, message):
    assert main(["report", str(tmp_path / path), "--out", str(tmp_path / out)]) == 2
    assert message in capsys.readouterr().err
