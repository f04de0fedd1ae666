"""Plays the game at its own speed, with actions from the policy server, for as long as a page is open."""

import asyncio
import contextlib
import functools
import gc
import time
from collections.abc import AsyncIterator

from playfield.client.asynchronous import Decisions
from playfield.errors import PlayfieldError, Unavailable
from playfield.spec import PolicySpec
from playfield.tasks import first_of
from playfield_env_client.emulator_thread import EmulatorThread
from playfield_env_client.env_failures import EnvFailed
from playfield_env_client.scores import baselines
from playfield_lab.watch.controls import Controls
from playfield_lab.watch.game import PlayedElsewhere
from playfield_lab.watch.match import Match
from playfield_lab.watch.policies import Choice, NoPolicyYet, Policies, open_policies
from playfield_lab.watch.subject import Subject
from playfield_lab.watch.viewers import FRAME, Viewers
from playfield_trainer.run.stored import POLICY

_LOOK_SECONDS = _RETRY_SECONDS = 1.0
_LINGER_SECONDS = 3.0
_MOST_FRAMES_A_SECOND = 30
# After a hiccup the game catches up by no more than this.
_CATCH_UP_SECONDS = 0.1


def _stop_timers() -> None:
    """Those of a server that was closed tick until it is collected."""
    gc.collect()


class Stage:
    def __init__(self, subject: Subject, controls: Controls, viewers: Viewers) -> None:
        self._subject, self._controls, self._viewers = subject, controls, viewers
        self._thread = EmulatorThread()
        self._match: Match | None = None
        self._choice = Choice("")
        self._looked_at = self._shown_at = self._due_at = 0.0
        self._asked_revision = ""

    async def rehearse(self) -> None:
        """Raises whatever would keep the game from being played."""
        if self._awaits_first_policy:
            return
        async with open_policies(self._subject) as policies:
            if revision := self._controls.revision:
                await policies.check_revision(revision)
            try:
                with contextlib.suppress(NoPolicyYet):
                    await self._look(policies)
            except PlayedElsewhere as reason:
                if not self._subject.run:
                    raise PlayfieldError(f"there is nothing to watch: {reason}") from None

    async def run(self) -> None:
        """With no page open, no policy server runs and no file is looked at."""
        while True:
            _stop_timers()
            await self._viewers.someone()
            await first_of(self._keep_playing(), self._viewers.nobody_for(_LINGER_SECONDS))

    def close(self) -> None:
        with self._thread:
            self._thread.at_exit(self._close_match)

    @property
    def _awaits_first_policy(self) -> bool:
        run = self._subject.run
        return run is not None and not (run / POLICY).exists()

    async def _keep_playing(self) -> None:
        while self._awaits_first_policy:
            self._say("waiting", "Waiting for the run's first policy")
            await asyncio.sleep(_RETRY_SECONDS)
        try:
            while True:
                async with self._reporting():
                    await self._play_through_a_server()
        except PlayedElsewhere as reason:
            self._viewers.tell("policies", None)
            self._say("elsewhere", f"Only the run is shown: {reason}.")
        await asyncio.Future()

    async def _play_through_a_server(self) -> None:
        async with open_policies(self._subject) as policies:
            while True:
                async with self._reporting():
                    await self._play(policies)

    @contextlib.asynccontextmanager
    async def _reporting(self) -> AsyncIterator[None]:
        """Puts what went wrong on the page, and waits before it is tried again."""
        try:
            yield
        except Unavailable as error:
            self._say("waiting", "Waiting for the policy server", str(error))
        except EnvFailed as error:
            self._say("failed", "The game failed. Starting it again", str(error))
            await self._thread.run(self._close_match)
        except (PlayfieldError, OSError) as error:
            self._say("failed", "The policy cannot play. Trying again", str(error))
        await asyncio.sleep(_RETRY_SECONDS)

    def _say(self, kind: str, text: str, detail: str = "") -> None:
        self._viewers.tell("notice", {"kind": kind, "text": text, "detail": detail})

    async def _play(self, policies: Policies) -> None:
        await self._look(policies)
        while True:
            await self._viewers.someone()
            if self._is_time_to_look:
                await self._look(policies)
            assert self._match
            if self._controls.wants_new_game:
                self._controls.wants_new_game = False
                await self._thread.run(self._match.restart, starting=True)
            await self._play_a_step(policies, self._match)

    @property
    def _is_time_to_look(self) -> bool:
        return self._controls.revision != self._asked_revision or time.monotonic() > self._looked_at + _LOOK_SECONDS

    async def _look(self, policies: Policies) -> None:
        """Settles which policy plays, and opens its game."""
        self._looked_at, self._asked_revision = time.monotonic(), self._controls.revision
        offer = await policies.offer()
        pinned = [choice for choice in offer.earlier if choice.revision == self._asked_revision]
        self._choice = pinned[0] if pinned else offer.newest
        earlier = [{"revision": choice.revision, "steps": choice.steps} for choice in offer.earlier]
        playing = {"revision": pinned[0].revision if pinned else "", "steps": self._choice.steps}
        self._viewers.tell("policies", {"earlier": earlier, "newest_steps": offer.newest.steps, "playing": playing})
        spec = await policies.spec(self._choice)
        self._introduce(spec)
        if not self._match or self._match.spec != spec.game:
            await self._thread.run(functools.partial(self._open_match, spec), starting=True)
        assert self._match
        pace = {"steps_per_second": self._match.steps_per_second, "remembered": self._match.remembered}
        self._viewers.tell("pace", pace)

    def _introduce(self, spec: PolicySpec) -> None:
        game = spec.game
        random, human = (
            baselines().get(game.name, (None, None)) if game.is_atari and not game.env_args else (None, None)
        )
        facts = {
            "name": game.name,
            "is_atari": game.is_atari,
            "algorithm": spec.algorithm,
            "actions": [action.name for action in game.actions],
            "shape": game.observation_shape,
            "planes": game.planes,
            "branches": game.choices,
            "features": game.features,
            "random": random,
            "human": human,
        }
        self._viewers.tell("game", facts)

    def _open_match(self, spec: PolicySpec) -> None:
        self._close_match()
        self._match = Match(spec.game)

    def _close_match(self) -> None:
        match, self._match = self._match, None
        if match:
            with contextlib.suppress(EnvFailed):
                match.game.close()

    async def _play_a_step(self, policies: Policies, match: Match) -> None:
        client = await policies.client(self._choice)
        features, legal = match.game.state.rows(None)
        decision = await client.act(
            match.game.observation[None], features=features, legal=legal, greedy=self._subject.greedy, logits=True
        )
        self._viewers.tell("notice", None)
        if await self._await_turn(policies, match, decision):
            await self._thread.run(functools.partial(match.step, decision, self._controls.take_step()))

    async def _await_turn(self, policies: Policies, match: Match, decision: Decisions) -> bool:
        """Shows the decision until it is time to play it. False if it must be made again instead."""
        controls, choice = self._controls, self._choice
        rate = match.steps_per_second * controls.speed
        now = time.monotonic()
        on_time = now < self._due_at + _CATCH_UP_SECONDS
        self._due_at = (min(self._due_at, now) if on_time else now) + 1 / rate
        # Half a step's grace keeps the rhythm even.
        is_shown = rate <= _MOST_FRAMES_A_SECOND or now + 0.5 / rate >= self._shown_at + 1 / _MOST_FRAMES_A_SECOND
        if is_shown:
            self._show(match, decision)
        while True:
            controls.changed.clear()
            if self._is_time_to_look:
                await self._look(policies)
            if controls.wants_new_game or self._choice != choice or self._match is not match:
                self._due_at = time.monotonic()
                return False
            if controls.allow_a_step and (controls.paused or time.monotonic() >= self._due_at):
                return True
            if not (controls.allow_a_step or is_shown):
                self._show(match, decision)
                is_shown = True
            # The loop's timers are no finer than a millisecond.
            wait = max(self._due_at - time.monotonic(), 0.002) if controls.allow_a_step else _LOOK_SECONDS
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(wait, _LOOK_SECONDS)):
                    await controls.changed.wait()

    def _show(self, match: Match, decision: Decisions) -> None:
        self._shown_at = time.monotonic()
        self._viewers.show(FRAME, match.frame(decision))
