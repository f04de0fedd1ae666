import importlib
import re
import runpy
import shlex
import tarfile

import pytest

from playfield_cli.arguments import parse_command_line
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


def test_every_link_leads_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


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
