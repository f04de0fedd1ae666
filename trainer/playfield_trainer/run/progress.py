"""How far a run has come."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from playfield_trainer.config.settings import RunSettings

SCORE_WINDOW = 20


def reaches_end(run: RunSettings, summary: Mapping[str, Any]) -> bool:
    """Whether there is nothing left to learn. A run is finished only once it is also stored."""
    score, enough_games = summary["score"], summary["games"] >= SCORE_WINDOW and summary.get("score_is_fair", True)
    if run.target_score is not None and score is not None and enough_games and score >= run.target_score:
        return True
    return bool(summary["steps"]) and run.share_done(summary) >= 1


@dataclass
class Progress:
    """A checkpoint stores these under their names. A new one needs a default, which older checkpoints then have."""

    steps: int = 0
    updates: int = 0
    games: int = 0
    recent_scores: list[float] = field(default_factory=list)
    score_is_fair: bool = True
    """Not just after emulators have started together: the first games to end are then the shortest."""
    wall_seconds: float = 0.0
    command_started: float = 0.0
    earlier_seconds: float = 0.0
    """The wall time of commands before the one that began at `command_started`."""
    cpu_seconds: float | None = None
    """Of all the services. None if any part of the run was not counted."""
    earlier_cpu_seconds: float | None = None
    log_bytes: dict[str, int] = field(default_factory=dict)
    best_score: float | None = None
    best_steps: int | None = None
    earlier_lengths: list[list[float]] = field(default_factory=list)
    """For each time that the run's length was changed: the step, and the length until then, in its own measure."""

    @property
    def score(self) -> float | None:
        return statistics.fmean(self.recent_scores) if self.recent_scores else None

    def add_game(self, score: float) -> None:
        self.games += 1
        self.recent_scores = [*self.recent_scores, score][-SCORE_WINDOW:]

    def note_best(self) -> bool:
        """Whether the policy is now the best so far. Until there are enough games to tell, the newest is."""
        if self.score is None or self.games < SCORE_WINDOW or (self.best_score is None and not self.score_is_fair):
            self.best_steps = self.steps
        elif self.score_is_fair and (self.best_score is None or self.score >= self.best_score):
            self.best_steps, self.best_score = self.steps, self.score
        return self.best_steps == self.steps

    def enter_command(self, started: float) -> None:
        """A trainer that the same command restarts keeps that command's clock, lost time included."""
        if started != self.command_started:
            self.command_started, self.earlier_seconds = started, self.wall_seconds
            self.earlier_cpu_seconds = self.cpu_seconds if self.steps else 0.0

    def tick(self, now: float, command_cpu_seconds: float | None) -> None:
        self.wall_seconds = round(self.earlier_seconds + now - self.command_started, 3)
        if self.earlier_cpu_seconds is None or command_cpu_seconds is None:
            self.cpu_seconds = None
        else:
            self.cpu_seconds = round(self.earlier_cpu_seconds + command_cpu_seconds, 2)

    def share_done(self, run: RunSettings) -> float:
        return min(run.share_done(vars(self)), 1.0)

    def reaches_end(self, run: RunSettings) -> bool:
        return reaches_end(run, {**vars(self), "score": self.score})


class Start:
    """Tells when the games that have ended since a trainer started stand for all those that began."""

    def __init__(self) -> None:
        self._steps = self._games = self._steps_of_games = 0
        self._is_over = False

    def is_over(self, steps: int, lengths: Sequence[int]) -> bool:
        """Takes an update's steps, and the length of each game that ended in it, or 0 if that is not known."""
        self._steps += steps
        self._games += len(lengths)
        self._steps_of_games += sum(lengths)
        # The second test is for harnesses that leave most of their games unfinished.
        self._is_over |= 2 * self._steps_of_games > self._steps or self._games >= 10 * SCORE_WINDOW or 0 in lengths
        return self._is_over
