"""The settings that belong to commands rather than to a service."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from playfield.settings import setting


@dataclass(frozen=True)
class TrainerListen:
    """Listening."""

    listen: str = setting("127.0.0.1:50050", "where to serve gRPC; port 0 takes a free one", metavar="HOST:PORT")
    http: str | None = setting(None, "where to serve /livez, /readyz and /metrics", metavar="HOST:PORT")


@dataclass(frozen=True)
class ToTrainer:
    """The trainer."""

    trainer: str | None = setting(None, "the trainer's address", metavar="HOST:PORT")


@dataclass(frozen=True)
class ToPolicy:
    """The policy servers."""

    policy: str | None = setting(None, "the policy servers' addresses", metavar="HOST:PORT[,...]")


@dataclass(frozen=True)
class Logging:
    """Logs."""

    log_format: Literal["text", "json"] = setting("text", "json writes one object a line")


@dataclass(frozen=True)
class Output:
    """Output."""

    json: bool = setting(False, "print one JSON object")


@dataclass(frozen=True)
class Out:
    """The file to write."""

    out: Path | None = setting(None, "the policy file to write", metavar="FILE")


@dataclass(frozen=True)
class ForeignGame:
    """The game."""

    game: str | None = setting(None, "the game that the policy plays", metavar="GAME")


@dataclass(frozen=True)
class Load:
    """The load."""

    callers: int = setting(16, "callers, each of which waits for its reply (closed loop)", low=1, high=10_000)
    rate: float | None = setting(None, "instead, calls a second whatever the replies do (open loop)", low=0.1, high=1e6)
    batch: int = setting(1, "observations in a call", low=1, high=100_000)
    seconds: float = setting(10.0, "how long to measure, after a short warm-up", low=0.1, high=86_400)
    unary: bool = setting(False, "call Act instead of ActStream")
