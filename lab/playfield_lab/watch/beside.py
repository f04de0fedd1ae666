"""A watch page beside a run that is being launched. It has a process of its own, so nothing in it can hurt the run."""

import contextlib
from collections.abc import Iterator

from playfield.watchdog import Stalls
from playfield_lab.launch.child import Child, Stop, stop_children
from playfield_lab.launch.command_lines import playing_arguments
from playfield_lab.launch.launcher import View
from playfield_lab.launch.notes import Notes
from playfield_lab.launch.plan import RunPlan
from playfield_trainer.run.stored import Row

_PARTING_SECONDS = 1.0


class _WatchedView:
    def __init__(self, view: View, child: Child, notes: Notes) -> None:
        self._view, self._notes = view, notes
        self._child: Child | None = child

    def show(self, notes: list[str], summary: Row, rows: list[Row], *, last: bool = False) -> None:
        if self._child and self._child.has_ended():
            self._notes.add(f"{self._child.death}; training goes on, and `playfield watch` opens another")
            self._child = None
        self._view.show([*notes, *self._notes.take()], summary, rows, last=last)


def watch_arguments(plan: RunPlan) -> list[str]:
    imports = [flag for flag in playing_arguments(plan.config) if flag.startswith("--import")]
    return ["watch", str(plan.path), *imports]


@contextlib.contextmanager
def watching(view: View, plan: RunPlan, *, no_browser: bool) -> Iterator[View]:
    """Yields a view that also passes on what the page's process has to say."""
    notes = Notes()
    arguments = [*watch_arguments(plan), *(["--no-browser"] if no_browser else [])]
    patience = plan.config[Stalls].stall_seconds
    child = Child("watch page", [*arguments, f"--stall-seconds={patience}"], {}, notes, stall_seconds=patience)
    try:
        yield _WatchedView(view, child, notes)
    finally:
        stop_children([child], Stop(), seconds=_PARTING_SECONDS)
