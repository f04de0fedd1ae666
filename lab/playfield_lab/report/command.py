"""`playfield report`: checks what it was asked, and writes the files."""

import csv
import io
from collections.abc import Mapping, Sequence
from typing import Any

from playfield.errors import InvalidArgument
from playfield.files import replace_file
from playfield.settings import build
from playfield_cli.settings import Reporting
from playfield_lab.extras import require_extra


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.10g}" if abs(value) >= 1e4 else f"{value:.6g}"
    # A spreadsheet would run it as a formula.
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


def to_csv(rows: Sequence[Mapping[str, object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows([*map(list, rows[:1]), *(map(_cell, row.values()) for row in rows)])
    return text.getvalue().encode()


def report(values: Mapping[str, Any]) -> None:
    require_extra("report", "report")
    settings, out = build(Reporting, values), values["out"]
    if out.suffix.lower() not in (".html", ".htm"):
        raise InvalidArgument(f"the report must end in .html, not {out.name!r}")
    from playfield_env_client.gym_games import import_module
    from playfield_lab.report.runs import load_runs

    import_module(values.get("import_"))
    runs = load_runs(values["paths"])
    out.parent.mkdir(parents=True, exist_ok=True)

    from playfield_lab.report.comparison import Comparison
    from playfield_lab.report.page import render

    comparison = Comparison(runs)
    tables = comparison.tables()
    title = ", ".join(path.resolve().name for path in values["paths"][:3]) + ", …" * (len(values["paths"]) > 3)
    replace_file(out, render(title, comparison, tables, settings.video_seconds).encode())
    for name, rows in tables.items():
        replace_file(out.with_name(f"{out.stem}-{name}.csv"), to_csv(rows))
    print(f"The report is {out}, and its numbers are in {out.with_name(out.stem)}-*.csv")
