"""The user's own harness, in a run that has no env client."""

import contextlib
import shutil
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from playfield.errors import InvalidArgument, PlayfieldError
from playfield.rpc.security import Address
from playfield.settings import build, settings_of
from playfield_lab.launch.child import Child
from playfield_lab.launch.command_lines import flags
from playfield_lab.launch.notes import Notes
from playfield_lab.launch.settings import Listening
from playfield_policy_server.web.settings import WebSettings
from playfield_trainer.run.stored import Run

ADDRESS_VARIABLE = "PLAYFIELD_ADDRESS"
_TETHER = "playfield_lab.launch.tether"
_PARTING_SECONDS = 2.0


@dataclass(frozen=True)
class HarnessPlan:
    listen: Address
    server_flags: Sequence[str]
    command: Sequence[str]


def plan_harness(values: Mapping[str, Any], has_harness: bool) -> HarnessPlan | None:
    command = values.get("command", ())
    if not has_harness:
        if command:
            raise InvalidArgument("a command after -- is a game's harness, which needs the game's --actions")
        if unused := values.keys() & settings_of(Listening, WebSettings).keys():
            raise InvalidArgument(f"{min(unused)} is for a game's own harness, which needs --actions; leave it out")
        return None
    if "ray" in values:
        raise InvalidArgument("a harness's game cannot go to Ray; run `playfield trainer` and `playfield serve`")
    listen = Address.parse(build(Listening, values).listen, listening=True)
    for address in [listen, *([Address.parse(values["web"], listening=True)] if "web" in values else [])]:
        if not address.is_loopback:
            raise InvalidArgument(
                f"{address} is not loopback; for TLS and tokens, run `playfield trainer` and `playfield serve`"
            )
    if command and not shutil.which(command[0]):
        raise InvalidArgument(f"cannot run {command[0]}: there is no such program")
    web = {name: values[name] for name in settings_of(WebSettings) if name in values}
    return HarnessPlan(listen, flags(web, WebSettings), command)


class Harness:
    """Announces the server once that can answer, and only then starts the user's command, which need not retry."""

    def __init__(self, command: Sequence[str], address: str, run: Run, notes: Notes) -> None:
        self._command, self._address, self._run, self._notes = command, address, run, notes
        self._announced, self._steps = False, run.steps
        self.child: Child | None = None

    def _server_answers(self) -> bool:
        from playfield.client.blocking import PolicyClient

        with contextlib.suppress(PlayfieldError), PolicyClient(self._address, timeout=0.5, retries=0) as client:
            return bool(client.describe())
        return False

    def supervise(self) -> None:
        if not self._announced and self._server_answers():
            self._announced = True
            self._notes.add(f"harnesses can connect to {self._address}")
            self._start()
        elif self.child and (status := self.child.status()) is not None and not self._run.finished:
            # One that plays a few games and leaves has not failed.
            if status == 0 and self._run.steps > self._steps:
                self._start()
            else:
                self.child.restart()

    def _start(self) -> None:
        if self._command:
            self._steps = self._run.steps
            arguments = [argument.replace("{address}", self._address) for argument in self._command]
            variables = {ADDRESS_VARIABLE: self._address}
            self.child = Child("harness", arguments, variables, self._notes, stall_seconds=0, module=_TETHER)

    def let_part(self) -> None:
        """A moment for harnesses to hear from the server that the run is over."""
        deadline = time.monotonic() + _PARTING_SECONDS
        while time.monotonic() < deadline and not (self.child and self.child.has_ended()):
            time.sleep(0.02)
