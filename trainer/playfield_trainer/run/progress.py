"""How far a run has come."""

import statistics
from dataclasses import dataclass, field

from playfield_trainer.config.settings import RunSettings

SCORE_WINDOW = 20


def reaches_end(run: RunSettings, steps: int, games: int, score: float | None) -> bool:
    """Whether there is nothing left to learn. A run is finished only once it is also stored."""
    if run.target_score is not None and score is not None and games >= SCORE_WINDOW and score >= run.target_score:
        return True
    return steps >= run.steps


@dataclass
class Progress:
    """A checkpoint stores these under their names. A new one needs a default, which older checkpoints then have."""

    steps: int = 0
    updates: int = 0
    games: int = 0
    recent_scores: list[float] = field(default_factory=list)
    wall_seconds: float = 0.0
    command_started: float = 0.0
    earlier_seconds: float = 0.0
    """The wall time of commands before the one that began at `command_started`."""
    log_bytes: dict[str, int] = field(default_factory=dict)
    best_score: float | None = None
    best_steps: int | None = None
    earlier_lengths: list[list[int]] = field(default_factory=list)
    """For each time that the run's length was changed: the step, and the length until then."""

    @property
    def score(self) -> float | None:
        return statistics.fmean(self.recent_scores) if self.recent_scores else None

    def add_game(self, score: float) -> None:
        self.games += 1
        self.recent_scores = [*self.recent_scores, score][-SCORE_WINDOW:]

    def note_best(self) -> bool:
        """Whether the policy is now the best so far. Until there are enough games to tell, the newest is."""
        if self.score is None or self.games < SCORE_WINDOW:
            self.best_steps = self.steps
        elif self.best_score is None or self.score >= self.best_score:
            self.best_steps, self.best_score = self.steps, self.score
        return self.best_steps == self.steps

    def enter_command(self, started: float) -> None:
        """A trainer that the same command restarts keeps that command's clock, lost time included."""
        if started != self.command_started:
            self.command_started, self.earlier_seconds = started, self.wall_seconds

    def tick(self, now: float) -> None:
        self.wall_seconds = self.earlier_seconds + now - self.command_started

    def reaches_end(self, run: RunSettings) -> bool:
        return reaches_end(run, self.steps, self.games, self.score)
