"""The plots, as SVG."""

import io
import textwrap
from collections.abc import Iterator, Sequence

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from playfield_lab.report.comparison import Comparison, Row

_TOGETHER = 4
"""More variants than this are each drawn beside the baseline alone."""
_AXIS_LABELS = {"frames": "emulator frames", "wall_seconds": "minutes", "cpu_seconds": "CPU minutes"}
_GREY, _COLOURS = "#555555", ("#0072b2", "#d55e00", "#009e73")

matplotlib.rcParams.update(
    {
        # Names are text, whatever dollar signs they hold.
        "text.parse_math": False,
        "svg.fonttype": "none",
        "svg.hashsalt": "playfield",
        "font.size": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.grid": True,
        "axes.axisbelow": True,
        "grid.color": "#e8e8e8",
    }
)


def _svg(figure: Figure) -> bytes:
    data = io.BytesIO()
    figure.savefig(data, format="svg", metadata={"Date": None, "Creator": None})
    return data.getvalue()


def _label(name: str, width: int) -> str:
    printable = "".join(letter if letter.isprintable() else " " for letter in name)
    return textwrap.fill(printable, width, max_lines=2, placeholder="…")


def draw_curves(axes: Axes, comparison: Comparison, game: str, variants: Sequence[str], axis: str) -> None:
    """The legend goes above the axes, where it hides no curve."""
    colours = iter(_COLOURS if comparison.baseline in variants else (*_COLOURS, _GREY))
    lines, scale = [], 1 if axis == "frames" else 60
    for variant in variants:
        colour = _GREY if variant == comparison.baseline and len(variants) > 1 else next(colours)
        curve = comparison.curve(game, variant, axis)
        axes.fill_between(curve["at"] / scale, curve["lowest"], curve["highest"], color=colour, alpha=0.18, linewidth=0)
        lines += axes.plot(
            curve["at"] / scale, curve["score"], color=colour, marker="." if len(curve["at"]) < 9 else ""
        )
    labels = [_label(variant, 40) for variant in variants]
    axes.legend(lines, labels, loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0, frameon=False, fontsize=8)
    axes.set(xlabel=_AXIS_LABELS[axis], xlim=(0, None))
    if axis == "frames":
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    if max(map(abs, axes.get_ylim())) >= 10_000:
        axes.yaxis.set_major_formatter(EngFormatter(sep=""))


def _curves(comparison: Comparison, game: str, variants: Sequence[str], axis: str) -> bytes:
    height = 2.7 + 0.15 * len(variants) + 0.12 * sum("\n" in _label(variant, 40) for variant in variants)
    figure = Figure((3.6, height))
    draw_curves(figure.add_axes((0.16, 0.43 / height, 0.8, 2.1 / height)), comparison, game, variants, axis)
    return _svg(figure)


def learning_curves(comparison: Comparison, axis: str) -> Iterator[tuple[str, bytes]]:
    """With the caption of each."""
    for game in comparison.games:
        variants = [variant for variant in comparison.variants if (game, variant) in comparison.cells]
        if len(variants) > _TOGETHER:
            for variant in variants[1:]:
                yield f"{game}: {variant}", _curves(comparison, game, [variants[0], variant], axis)
        elif variants:
            yield game, _curves(comparison, game, variants, axis)


def intervals(rows: Sequence[Row], name: str, value: str, label: str, *, percent: bool, mark: float) -> bytes:
    """A dot for each row, with its interval if it has one, and a line at `mark`."""
    figure = Figure((4.2, 0.75 + 0.27 * len(rows)), layout="constrained")
    axes = figure.add_subplot()
    axes.axvline(mark, color=_GREY, linewidth=1)
    for place, row in enumerate(rows):
        if row.get("low") is not None:
            axes.hlines(place, row["low"], row["high"], _COLOURS[0], linewidth=5, alpha=0.35)
    axes.plot([row[value] for row in rows], range(len(rows)), "o", color=_COLOURS[0], markersize=5)
    axes.set_yticks(range(len(rows)), [_label(row[name], 24) for row in rows], fontsize=8)
    axes.set(xlabel=label, ylim=(len(rows) - 0.5, -0.5))
    axes.locator_params("x", nbins=5)
    if percent:
        axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
    return _svg(figure)
