"""The policy server's settings."""

from dataclasses import dataclass

from playfield.settings import setting


@dataclass(frozen=True)
class ServeSettings:
    """Serving."""

    listen: str = setting("127.0.0.1:50051", "where to serve gRPC; port 0 takes a free one", metavar="HOST:PORT")
    http: str | None = setting(None, "where to serve /livez, /readyz and /metrics", metavar="HOST:PORT")
    replica: str | None = setting(None, "this server's name in replies; else its host name and port", metavar="NAME")
    threads: int = setting(0, "inference threads; 0 means one for each usable core", low=0, high=1024)
    processes: int = setting(
        1, "processes that share the ports and those threads; 0 means one for each core", low=0, high=1024
    )
    max_observations: int = setting(4096, "most observations in one call", low=1, high=1_000_000)
    max_queue: int = setting(2048, "observations waiting before calls are refused", low=1, high=1_000_000)
    request_megabytes: int = setting(
        320, "memory that all callers together may use; a message may be a tenth of it", low=64, high=1_000_000
    )
    max_policies: int = setting(256, "most policies served from one folder", low=1, high=1_000_000)
    poll_seconds: float = setting(0.5, "how often to look for changed policy files", low=0.01, high=3600)
    drain_seconds: float = setting(5.0, "after SIGTERM, how long to go on answering while not ready", low=0, high=3600)
    max_age_seconds: float = setting(120.0, "when to end a stream or connection, so it can move", low=0.1, high=86_400)
