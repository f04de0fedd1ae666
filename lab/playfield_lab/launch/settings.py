"""The settings of launching a run."""

from dataclasses import dataclass
from pathlib import Path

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
    policy_servers: int = setting(
        1, "policy servers, of one CPU each; without --ray, chosen by the cores", low=1, high=1024
    )
    learners: int = setting(1, "learner processes, of --threads CPUs and any one GPU each", low=1, high=64)


@dataclass(frozen=True)
class Listening:
    """For a game that its own harness plays; a command after -- starts that."""

    listen: str = setting("127.0.0.1:50051", "where harnesses connect; port 0 takes a free one", metavar="HOST:PORT")
