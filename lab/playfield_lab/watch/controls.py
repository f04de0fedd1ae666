"""What the people who watch have asked for. There is one game, so every page has the same controls."""

import asyncio
import json
from typing import Any

from playfield.errors import InvalidArgument

SPEEDS = (0.25, 0.5, 1, 2, 4, 8)

_LONGEST_REVISION = 2048


class Controls:
    def __init__(self, revision: str) -> None:
        self.paused = self.wants_new_game = False
        self.speed: float = 1
        self.revision = revision
        """Empty to follow the newest."""
        self.driver: int | None = None
        """The number of the page that has taken over."""
        self.changed = asyncio.Event()
        self._steps_asked = 0
        self._held: int | None = None
        self._tapped: int | None = None

    def obey(self, text: str | bytes, page: int) -> None:
        """`text` is a JSON object of one order."""
        try:
            ((order, value),) = json.loads(text).items()
        except (ValueError, AttributeError, RecursionError):
            raise InvalidArgument('expected a JSON object of one order, such as {"pause": true}') from None
        self._obey(order, value, page)
        self.changed.set()

    def _obey(self, order: str, value: Any, page: int) -> None:
        match order, value:
            case "pause", bool():
                self.paused, self._steps_asked = value, 0
            case "step", True:
                self.paused, self._steps_asked = True, self._steps_asked + 1
            case "speed", int() | float() if value in SPEEDS:
                self.speed = float(value)
            case "new_game", True:
                self.wants_new_game = True
            case "revision", str() if len(value) <= _LONGEST_REVISION:
                self.revision = value
            case "take_over", True:
                self.driver, self._held, self._tapped = page, None, None
            case "take_over", False:
                self.release(page)
            case "hold" | "rest", int() | None:
                if self.driver == page:
                    self._held = value
                    self._tapped = value if order == "hold" else self._tapped
            case _:
                raise InvalidArgument(f"cannot do {order[:40]!r} with {json.dumps(value)[:40]}")

    def release(self, page: int) -> None:
        if self.driver == page:
            self.driver = None
            self.changed.set()

    @property
    def allow_a_step(self) -> bool:
        """A game that has no action for doing nothing waits for its driver."""
        waits_for_key = self.driver is not None and self._held is None and self._tapped is None
        return not waits_for_key and (not self.paused or self._steps_asked > 0)

    def take_step(self) -> int | None:
        """The driver's action, if there is a driver. A tap counts even if it was over before the step."""
        self._steps_asked = max(self._steps_asked - 1, 0)
        action, self._tapped = self._held if self._tapped is None else self._tapped, None
        return None if self.driver is None else action
