"""The settings that belong to commands rather than to a service."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from playfield.settings import setting


@dataclass(frozen=True)
class RunFiles:
    """Files."""

    run_dir: Path | None = setting(None, "where the run lives; else runs/GAME-ALGO-SEED", metavar="DIR")
    config: Path | None = setting(None, "a TOML file of settings; flags override it", metavar="FILE")


@dataclass(frozen=True)
class Cluster:
    """On a Ray cluster."""

    ray: str | None = setting(None, "the cluster's address, or auto", metavar="ADDRESS")
    env_clients: int = setting(1, "env clients, of one CPU each; the batch grows with them", low=1, high=1024)
    policy_servers: int = setting(1, "policy servers, of one CPU each", low=1, high=1024)
    learners: int = setting(1, "learner processes, of --threads CPUs and any one GPU each", low=1, high=64)


@dataclass(frozen=True)
class Studying:
    """Running a study."""

    run_dir: Path | None = setting(None, "where its runs live; else runs/ and the file's name", metavar="DIR")
    jobs: int = setting(0, "runs at a time; 0 means one for every two cores", low=0, high=4096)
    ray: str | None = setting(None, "spread the runs over this Ray cluster, or auto", metavar="ADDRESS")
    check: bool = setting(False, "check the file and list the runs that are left, without starting any")


@dataclass(frozen=True)
class Reporting:
    """The report."""

    out: Path | None = setting(None, "the page to write; its CSV files go beside it", metavar="FILE.html")
    video_seconds: int = setting(20, "gameplay to show of each game; 0 shows none", low=0, high=600)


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
class WhichPolicy:
    """Choosing among a server's policies."""

    name: str = setting("", "the policy, where there are several", metavar="NAME")
    revision: str = setting("", "pin a revision of it", metavar="REVISION")


@dataclass(frozen=True)
class Imports:
    """Games that are not Atari ROMs."""

    import_: str | None = setting(None, "a Python module that registers the Gymnasium env", metavar="MODULE")


@dataclass(frozen=True)
class Logging:
    """Logs."""

    log_format: Literal["text", "json"] = setting("text", "json writes one object a line")


@dataclass(frozen=True)
class Output:
    """Output."""

    json: bool = setting(False, "print one JSON object")


@dataclass(frozen=True)
class Video:
    """Video."""

    video: Path | None = setting(None, "record the first game as a .gif or .mp4", metavar="FILE")


@dataclass(frozen=True)
class Out:
    """The file to write."""

    out: Path | None = setting(None, "the policy file to write", metavar="FILE")


@dataclass(frozen=True)
class Quantizing:
    """Quantising."""

    int8: bool = setting(False, "quantise, calibrated on real play; refused if it plays clearly worse")
    games: int = setting(16, "games that each of the two policies plays for that comparison", low=4, high=10_000)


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
