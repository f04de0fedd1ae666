"""Markdown for the figures."""

import statistics


def table(header, rows):
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [header, ["---"] * len(header), *rows])


def spread(values, digits=0):
    """The median, and the range if there is one."""
    middle, low, high = (f"{pick(values):,.{digits}f}" for pick in (statistics.median, min, max))
    return middle if low == high else f"{middle} ({low} to {high})"


def rewrite(page, part, text):
    """Replaces what stands between the part's comment and the next `<!-- end -->`."""
    before, begin, rest = page.read_text().partition(f"<!-- {part} -->")
    page.write_text(f"{before}{begin}\n{text}\n{rest[rest.index('<!-- end -->') :]}")
