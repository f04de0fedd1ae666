"""Markdown for the figures."""

import statistics
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
PLOTS = DOCS / "plots"


def table(header, rows):
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [header, ["---"] * len(header), *rows])


def spread(values, digits=0):
    """The median, and the range if there is one."""
    middle, low, high = (f"{pick(values):,.{digits}f}" for pick in (statistics.median, min, max))
    return middle if low == high else f"{middle} ({low} to {high})"


def rewrite(part, text):
    """Replaces what stands between the part's comment and the next `<!-- end -->`, on the page that has it."""
    mark = f"<!-- {part} -->"
    (page,) = (page for page in DOCS.glob("*.md") if mark in page.read_text())
    before, _, rest = page.read_text().partition(mark)
    page.write_text(f"{before}{mark}\n{text}\n{rest[rest.index('<!-- end -->') :]}")
