"""A report's files."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path

from playfield.errors import InvalidArgument, printable
from playfield.files import replace_file
from playfield_lab.extras import require_extra
from playfield_lab.report.runs import load_runs


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.10g}" if abs(value) >= 1e4 else f"{value:.6g}"
    # A spreadsheet would run it as a formula.
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


def to_csv(rows: Sequence[Mapping[str, object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows([*map(list, rows[:1]), *(map(_cell, row.values()) for row in rows)])
    return text.getvalue().encode()


def write_report(paths: Sequence[Path], out: Path, video_seconds: int) -> None:
    """`paths` are runs, studies, or folders of those. The CSV files go beside `out`."""
    require_extra("report", "report")
    if out.suffix.lower() not in (".html", ".htm"):
        raise InvalidArgument(f"the report must end in .html, not {out.name!r}")
    runs = load_runs(paths)
    out.parent.mkdir(parents=True, exist_ok=True)

    from playfield_lab.report.comparison import Comparison
    from playfield_lab.report.page import render

    comparison = Comparison(runs)
    tables, names = comparison.tables(), [printable(path.resolve().name) for path in paths]
    title = ", ".join(names if len(names) <= 3 else [*names[:3], "…"])
    replace_file(out, render(title, comparison, tables, video_seconds).encode())
    for name, rows in tables.items():
        replace_file(out.with_name(f"{out.stem}-{name}.csv"), to_csv(rows))
