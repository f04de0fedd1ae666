"""Training progress: a live panel on a terminal or in a notebook, and plain lines anywhere else."""

import contextlib
import html
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Any

import numpy as np
from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from playfield_env_client.scores import format_score
from playfield_lab.launch.launcher import View
from playfield_trainer.run.stored import Row

_LINE_SECONDS = _QUIET_SECONDS = 10.0
_BLOCKS = " ▁▂▃▄▅▆▇█"
_CURVE_ROWS, _WIDTH = 6, 72


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(min(seconds, 1e12))))


def draw_curve(curve: Mapping[int, float], width: int) -> Sequence[str]:
    """Score against steps, in block characters."""
    if not curve:
        return []
    steps, scores = zip(*sorted(curve.items()), strict=True)
    low, high = min(scores), max(scores)
    columns = np.interp(np.linspace(steps[0], steps[-1], max(width - 10, 1)), steps, scores)
    eighths = 1 + np.round((columns - low) / (high - low or 1) * (8 * _CURVE_ROWS - 1)).astype(int)
    labels = {0: format_score(low), _CURVE_ROWS - 1: format_score(high)}
    return [
        f"{labels.get(row, ''):>9} " + "".join(_BLOCKS[level] for level in np.clip(eighths - 8 * row, 0, 8))
        for row in reversed(range(_CURVE_ROWS))
    ]


class _State:
    """What there is to show of a run."""

    def __init__(self) -> None:
        self.summary: Row = {}
        self.curve: dict[int, float] = {}
        self._moved_at = time.monotonic()

    def add(self, summary: Row, rows: list[Row]) -> None:
        if summary.get("steps") != self.summary.get("steps"):
            self._moved_at = time.monotonic()
        self.summary = summary
        self.curve |= {row["step"]: row["score"] for row in rows if row["score"] is not None}
        while len(self.curve) > 40 * _WIDTH:
            self.curve = dict(list(self.curve.items())[::2])

    @property
    def share_done(self) -> float:
        return float(self.summary.get("share_done", 1))

    def facts(self) -> tuple[str, str]:
        summary = self.summary
        steps, total, rate = summary["steps"], summary["total_steps"], summary["recent_steps_per_second"]
        score = "no game finished yet" if summary["score"] is None else f"score {format_score(summary['score'])}"
        of_total = f" of {total:,}" if total else ""
        progress = f"step {steps:,}{of_total}, {score}, {clock(summary['wall_seconds'])} in"
        if summary["finished"]:
            return progress, f"{summary['steps_per_second']:,.0f} steps/s overall"
        if (quiet := time.monotonic() - self._moved_at) > _QUIET_SECONDS:
            return progress, f"no update for {quiet:.0f} s"
        if summary["seconds_left"] is None:
            return progress, "starting"
        # Only env clients say where their time goes.
        slowest = summary["slowest_stage"].replace("_", " ") or "the harness or its server"
        return (
            f"{progress}, {clock(summary['seconds_left'])} left",
            f"{rate:,.0f} steps/s, policy lag {summary['policy_lag']:.1f}, slowest stage: {slowest}",
        )


class Silent:
    def show(self, notes: list[str], summary: Row, rows: list[Row], *, last: bool = False) -> None:
        """Nothing."""


class _Lines:
    def __init__(self, state: _State) -> None:
        self._state, self._printed_at = state, time.monotonic()

    def show(self, notes: list[str], summary: Row, rows: list[Row], *, last: bool = False) -> None:
        self._state.add(summary, [])
        if summary and (last or (not summary["finished"] and time.monotonic() - self._printed_at > _LINE_SECONDS)):
            self._printed_at = time.monotonic()
            notes = [*notes, ", ".join(self._state.facts())]
        if notes:
            print("\n".join(notes), flush=True)


class _Panel:
    """Drawn again only when it would differ."""

    def __init__(self, state: _State, canvas: "_Terminal | _Cell") -> None:
        self._state, self._canvas = state, canvas
        self._shown: tuple[str, str] | None = None

    def show(self, notes: list[str], summary: Row, rows: list[Row], *, last: bool = False) -> None:
        self._state.add(summary, rows)
        if notes:
            self._canvas.print("\n".join(notes))
        if summary and self._state.facts() != self._shown:
            self._shown = self._state.facts()
            self._canvas.draw(self._state, *self._shown)


class _Terminal:
    def __init__(self, live: Live) -> None:
        self._live = live

    def print(self, text: str) -> None:
        self._live.console.print(Text(text), soft_wrap=True)

    def draw(self, state: _State, progress: str, pace: str) -> None:
        width = min(self._live.console.width, _WIDTH)
        curve = Text("\n".join(draw_curve(state.curve, width)), "cyan")
        bar = ProgressBar(1, state.share_done, width)
        self._live.update(Group(curve, bar, Text(), Text(progress, "bold"), Text(pace)), refresh=True)


class _Cell:
    """One output of a notebook, which is replaced in place."""

    def __init__(self) -> None:
        self._notes: list[str] = []
        self._plain, self._rich = "starting", "starting"
        self._handle: Any = sys.modules["IPython.display"].display(self._bundle(), raw=True, display_id=True)

    def _bundle(self) -> dict[str, str]:
        notes = "\n".join(self._notes)
        return {"text/plain": f"{notes}\n{self._plain}", "text/html": f"<pre>{html.escape(notes)}</pre>{self._rich}"}

    def print(self, text: str) -> None:
        self._notes = [*self._notes, *text.split("\n")][-200:]
        self._handle.update(self._bundle(), raw=True)

    def draw(self, state: _State, progress: str, pace: str) -> None:
        curve = "\n".join(draw_curve(state.curve, _WIDTH))
        self._plain = f"{curve}\n{progress}\n{pace}"
        self._rich = (
            f'<pre style="line-height: 1; color: #0a84b0">{curve}</pre>'
            f'<progress value="{state.share_done}" style="width: 30em"></progress>'
            f"<pre><b>{html.escape(progress)}</b>\n{html.escape(pace)}</pre>"
        )
        self._handle.update(self._bundle(), raw=True)


@contextlib.contextmanager
def open_view(earlier_rows: list[Row]) -> Iterator[View]:
    """The curve of a resumed run goes on from its `earlier_rows`."""
    state, console = _State(), Console()
    state.add({}, earlier_rows)
    # Threads may train side by side, and a terminal has room for one panel.
    is_main = threading.current_thread() is threading.main_thread()
    if console.is_jupyter:
        yield _Panel(state, _Cell())
    elif is_main and sys.stdout.isatty() and console.is_interactive:
        with Live(Text("starting"), console=console, auto_refresh=False, redirect_stderr=False) as live:
            yield _Panel(state, _Terminal(live))
    else:
        yield _Lines(state)
