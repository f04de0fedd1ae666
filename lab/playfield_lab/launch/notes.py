"""What children have to tell the user, on its way from their reading threads to the display."""

import time
from collections import deque

from playfield.errors import printable

_BURST_LINES, _LINES_A_SECOND, _LAST_LINES = 200, 5.0, 30


class Notes:
    def __init__(self) -> None:
        self._lines: deque[str] = deque(maxlen=10_000)

    def add(self, text: str) -> None:
        self._lines.extend(map(printable, text.split("\n")))

    def take(self) -> list[str]:
        return [self._lines.popleft() for _ in range(len(self._lines))]


class Throttle:
    """Lets a child's output through at a rate that can be read. An env may print at every step."""

    def __init__(self, name: str, notes: Notes) -> None:
        self._name, self._notes = name, notes
        self._allowance, self._at = float(_BURST_LINES), time.monotonic()
        self._held: deque[str] = deque(maxlen=_LAST_LINES)
        self._left_out = 0

    def add(self, line: str) -> None:
        now = time.monotonic()
        self._allowance = min(_BURST_LINES, self._allowance + (now - self._at) * _LINES_A_SECOND)
        self._at = now
        self._held.append(line)
        self._left_out += 1
        if self._allowance >= (1 if self._left_out == 1 else _LAST_LINES):
            self._allowance -= len(self._held)
            self.flush()

    def flush(self) -> None:
        """The last lines are kept for this, since they say why a child ended."""
        if self._left_out > len(self._held):
            self._notes.add(f"{self._name}({self._left_out - len(self._held):,} lines left out)")
        for line in self._held:
            self._notes.add(self._name + line)
        self._held.clear()
        self._left_out = 0
