"""The settings of watching."""

from dataclasses import dataclass

from playfield.settings import setting
from playfield_policy_server.web.settings import Audience

USUAL_ADDRESS = "127.0.0.1:8770"


@dataclass(frozen=True)
class WatchSettings(Audience):
    """Watching."""

    listen: str | None = setting(
        None, f"where to serve the page; else {USUAL_ADDRESS}, or a free port if that is taken", metavar="HOST:PORT"
    )
    no_browser: bool = setting(False, "only print the page's address")
    greedy: bool = setting(False, "take the most likely action instead of sampling")


@dataclass(frozen=True)
class WatchTraining:
    """Watching."""

    watch: bool = setting(False, "open a page on which the policy plays as it learns", elsewhere="render_mode")
    no_browser: bool = setting(False, "with --watch, only print the page's address")
