"""`playfield watch`."""

import asyncio
import contextlib
import logging
import os
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

from playfield.errors import InvalidArgument
from playfield.rpc.security import ClientSecurity, ServerSecurity
from playfield.settings import build
from playfield.supervisor import FOR_USER, launcher_line
from playfield.tasks import first_of
from playfield_cli.process import keep_freed_memory, run_service
from playfield_lab.settings import WhichPolicy
from playfield_lab.watch.settings import WatchSettings
from playfield_lab.watch.site import Site
from playfield_lab.watch.subject import Subject
from playfield_trainer.run.stored import IDENTITY

log = logging.getLogger(__name__)


def _subject(values: Mapping[str, Any], settings: WatchSettings) -> Subject:
    if ("path" in values) == ("policy" in values):
        raise InvalidArgument("watch needs either a run directory or a policy file, or --policy HOST:PORT")
    path = values.get("path")
    if path and not path.exists():
        raise InvalidArgument(f"there is no run directory or policy file {path}")
    # A launcher has claimed its folder, though its trainer may not have begun.
    is_run = path and ((path / IDENTITY).exists() or (path / ".launcher.lock").exists())
    if is_run and "name" in values:
        raise InvalidArgument("a run has one policy, so --name is not used; leave it out")
    which, security = build(WhichPolicy, values), build(ClientSecurity, values)
    run = path if is_run else None
    return Subject(path or values["policy"], run, which, security, settings.greedy, values.get("import_"))


def _open_in_browser(url: str) -> None:
    has_screen = sys.platform == "darwin" or any(map(os.getenv, ["DISPLAY", "WAYLAND_DISPLAY", "BROWSER"]))
    if has_screen:
        # In a session of its own, so that Ctrl-C here does not close the user's browser.
        quiet: dict[str, Any] = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
        subprocess.Popen([sys.executable, "-P", "-m", "webbrowser", "-t", url], start_new_session=True, **quiet)


def watch(values: Mapping[str, Any]) -> None:
    settings = build(WatchSettings, values)
    subject = _subject(values, settings)
    keep_freed_memory(32)

    def announce(url: str) -> None:
        if launcher_line():
            log.info("watch it at %s", url, extra=FOR_USER)
        else:
            print(f"Watch it at {url}\nCtrl-C stops.", flush=True)
        if not settings.no_browser:
            _open_in_browser(url.replace("//0.0.0.0:", "//localhost:").replace("//[::]:", "//localhost:"))

    async def run(stop: asyncio.Event, hurry: asyncio.Event) -> None:
        with contextlib.closing(Site(subject, settings, build(ServerSecurity, values))) as site:
            # A launcher has tried the game itself.
            if not launcher_line():
                await first_of(site.rehearse(), stop.wait())
            if not stop.is_set():
                await site.serve(stop, announce)

    run_service(run)
