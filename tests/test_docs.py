import importlib
import re
import runpy
import shlex
import tarfile

import pytest

from playfield_cli.arguments import parse_command_line
from playfield_env_client.scores import baselines
from tests.support.processes import ROOT, run, soak

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_configuration_reference_is_current():
    page = runpy.run_path(ROOT / "docs" / "write_configuration.py")["page"]()
    assert (ROOT / "docs" / "configuration.md").read_text() == page, "run `make docs`"


def test_every_documented_command_parses():
    text = "".join(page.read_text() for page in PAGES).replace("\\\n", " ")
    commands = re.findall(r"(?m)^playfield (.*)", text)
    assert len(commands) > 15
    for command in commands:
        parse_command_line(shlex.split(command, comments=True))


@pytest.mark.slow
def test_every_benchmark_can_be_imported():
    for path in (ROOT / "benchmarks").glob("[a-z]*.py"):
        if path.stem != "stopwatch":
            assert importlib.import_module(f"benchmarks.{path.stem}").__doc__


def test_the_scoreboard_totals_all_games_and_the_untuned_ones(tmp_path, monkeypatch):
    from benchmarks import atari57

    shares = {"pong": 3.0, "breakout": 2.0, "alien": 0.1, "krull": 1.5, "surround": 0.5}
    scores = {
        game: random + shares[game] * (human - random) for game in shares for random, human in [baselines()[game]]
    }
    rows = [{"game": game, "evaluation": score, "steps": 9, "precision": "float32"} for game, score in scores.items()]
    everything, untuned = atari57.describe(rows).splitlines()[2:4]
    assert re.fullmatch(r"\| All \| 5 \| 150% \(10% to 300%\) \| 133% \(.*\) \| 3 \|", everything)
    assert untuned == "| Not used in tuning | 3 | 50% | 70% | 1 |"
    monkeypatch.setattr(atari57, "PLOT", tmp_path / "plot.png")
    atari57.draw(rows)
    assert atari57.PLOT.stat().st_size


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            assert not anchor or anchor in anchors(target), f"{page.name}: {path}#{anchor}"


@pytest.mark.parametrize("study", ["scoreboard", *soak("ablation")])
def test_a_published_study_opens_and_gives_its_published_scores(study, tmp_path):
    results = ROOT / "studies" / "results"
    with tarfile.open(results / f"{study}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    run("report", tmp_path / study, "--out", tmp_path / "again.html", "--video-seconds=0")
    assert (tmp_path / "again-scores.csv").read_text() == (results / f"{study}-scores.csv").read_text()
    finished = (results / f"{study}-runs.csv").read_text().count(",finished,")
    plan = run("study", ROOT / "studies" / f"{study}.toml", "--run-dir", tmp_path / study, "--check")
    assert plan.stdout.startswith(f"{finished} of ")
