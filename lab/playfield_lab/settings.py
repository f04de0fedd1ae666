"""The settings of evaluating, quantising, studies and reports."""

from dataclasses import dataclass
from pathlib import Path

from playfield.settings import setting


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
class WhichPolicy:
    """Choosing among a server's policies."""

    name: str = setting("", "the policy, where there are several", metavar="NAME")
    revision: str = setting("", "pin a revision of it", metavar="REVISION")


@dataclass(frozen=True)
class Imports:
    """Games that are not Atari ROMs."""

    import_: str | None = setting(None, "a Python module that registers the Gymnasium env", metavar="MODULE")


@dataclass(frozen=True)
class Video:
    """Video."""

    video: Path | None = setting(
        None, "record the first game as a .gif or .mp4", metavar="FILE", elsewhere="render capture_video"
    )


@dataclass(frozen=True)
class Quantizing:
    """Quantising."""

    int8: bool = setting(False, "quantise, calibrated on real play; refused if it plays clearly worse")
    games: int = setting(16, "games that each of the two policies plays for that comparison", low=4, high=10_000)
