import re
import runpy
import shlex

from playfield_cli.arguments import parse_command_line
from tests.support.processes import ROOT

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


def test_every_link_leads_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
