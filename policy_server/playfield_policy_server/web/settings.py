"""The settings of a listener that browsers can reach."""

from dataclasses import dataclass
from pathlib import Path

from playfield.settings import setting


@dataclass(frozen=True)
class Audience:
    """Which pages may call."""

    allow_origins: str = setting(
        "", "pages of other origins that may call, such as http://localhost:5173", metavar="ORIGIN[,...]"
    )
    allow_hosts: str = setting(
        "", "names that it may be called by, besides localhost, IP addresses and its own", metavar="NAME[,...]"
    )


@dataclass(frozen=True)
class WebSettings(Audience):
    """Browsers and HTTP callers."""

    web: str | None = setting(None, "where to serve JSON, WebSockets and playfield.js", metavar="HOST:PORT")
    web_root: Path | None = setting(None, "a folder, such as a game's page, to serve there to anyone", metavar="DIR")
