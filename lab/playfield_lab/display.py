"""Training progress: a live panel on a terminal, and plain lines anywhere else."""

import contextlib
import json
import queue
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Any

import numpy as np
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from playfield_lab.launch.plan import RunPlan
from playfield_trainer.run.directory import METRICS

_LINE_SECONDS = 10.0
_BLOCKS = " ▁▂▃▄▅▆▇█"
_CURVE_ROWS, _WIDTH = 6, 72


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def _facts(summary: Mapping[str, Any]) -> tuple[str, str]:
    steps, total, rate = summary["steps"], summary["total_steps"], summary["recent_steps_per_second"]
    score = "no game finished yet" if summary["score"] is None else f"score {summary['score']:,.1f}"
    progress = f"step {steps:,} of {total:,}, {score}, {clock(summary['wall_seconds'])} in"
    if summary["finished"]:
        return progress, f"{summary['steps_per_second']:,.0f} steps/s overall"
    if not rate:
        return progress, "starting"
    slowest = summary["slowest_stage"].replace("_", " ")
    return (
        f"{progress}, {clock((total - steps) / rate)} left",
        f"{rate:,.0f} steps/s, policy lag {summary['policy_lag']:.1f}, slowest stage: {slowest}",
    )


def draw_curve(curve: Mapping[int, float], width: int) -> Sequence[str]:
    """Score against steps, in block characters."""
    steps, scores = zip(*sorted(curve.items()), strict=True)
    low, high = min(scores), max(scores)
    columns = np.interp(np.linspace(steps[0], steps[-1], max(width - 10, 1)), steps, scores)
    eighths = 1 + np.round((columns - low) / (high - low or 1) * (8 * _CURVE_ROWS - 1)).astype(int)
    labels = {0: f"{low:,.1f}", _CURVE_ROWS - 1: f"{high:,.1f}"}
    return [
        f"{labels.get(row, ''):>9} " + "".join(_BLOCKS[level] for level in np.clip(eighths - 8 * row, 0, 8))
        for row in reversed(range(_CURVE_ROWS))
    ]


class View:
    def __init__(self, plan: RunPlan, lines: queue.SimpleQueue[str], live: Live | None) -> None:
        self._lines, self._live = lines, live
        self._shown: Mapping[str, Any] | None = None
        self._printed_at = time.monotonic()
        self._curve: dict[int, float] = {}
        if live:
            # A resumed run's curve goes on from its log, whose last line may be cut off.
            with contextlib.suppress(OSError, ValueError), (plan.path / METRICS).open() as file:
                for row in map(json.loads, file):
                    self._add_point(row["step"], row["score"])

    def show(self, summary: Mapping[str, Any] | None, *, last: bool = False) -> None:
        while not self._lines.empty():
            if self._live:
                self._live.console.print(Text(self._lines.get()), soft_wrap=True)
            else:
                print(self._lines.get(), flush=True)
        if summary and self._live and summary != self._shown:
            self._shown = summary
            self._add_point(summary["steps"], summary["score"])
            self._live.update(self._panel(summary, min(self._live.console.width, _WIDTH)), refresh=True)
        elif summary and not self._live and (last or time.monotonic() - self._printed_at > _LINE_SECONDS):
            self._printed_at = time.monotonic()
            print(", ".join(_facts(summary)), flush=True)

    def _add_point(self, steps: int, score: float | None) -> None:
        if score is not None:
            self._curve[steps] = score
        if len(self._curve) > 40 * _WIDTH:
            self._curve = dict(list(self._curve.items())[::2])

    def _panel(self, summary: Mapping[str, Any], width: int) -> RenderableType:
        progress, pace = _facts(summary)
        curve = draw_curve(self._curve, width) if self._curve else []
        bar = ProgressBar(summary["total_steps"], summary["steps"], width)
        return Group(Text("\n".join(curve), "cyan"), bar, Text(), Text(progress, "bold"), Text(pace))


@contextlib.contextmanager
def open_view(plan: RunPlan, lines: queue.SimpleQueue[str]) -> Iterator[View]:
    console = Console()
    if not (sys.stdout.isatty() and console.is_interactive):
        yield View(plan, lines, None)
        return
    with Live(Text("starting"), console=console, auto_refresh=False, redirect_stderr=False) as live:
        yield View(plan, lines, live)
