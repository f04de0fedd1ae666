"""How far a run has come."""

import statistics
from dataclasses import dataclass, field

from playfield_trainer.config.settings import RunSettings

SCORE_WINDOW = 20


@dataclass
class Progress:
    steps: int = 0
    updates: int = 0
    games: int = 0
    recent_scores: list[float] = field(default_factory=list)
    wall_seconds: float = 0.0
    command_started: float = 0.0
    earlier_seconds: float = 0.0
    """The wall time of commands before the one that began at `command_started`."""
    log_bytes: dict[str, int] = field(default_factory=dict)

    @property
    def score(self) -> float | None:
        return statistics.fmean(self.recent_scores) if self.recent_scores else None

    def add_game(self, score: float) -> None:
        self.games += 1
        self.recent_scores = [*self.recent_scores, score][-SCORE_WINDOW:]

    def enter_command(self, started: float) -> None:
        """A trainer that the same command restarts keeps that command's clock, lost time included."""
        if started != self.command_started:
            self.command_started, self.earlier_seconds = started, self.wall_seconds

    def tick(self, now: float) -> None:
        self.wall_seconds = self.earlier_seconds + now - self.command_started

    def is_finished(self, run: RunSettings) -> bool:
        if run.target_score is not None and self.games >= SCORE_WINDOW and (self.score or 0) >= run.target_score:
            return True
        return self.steps >= run.steps
