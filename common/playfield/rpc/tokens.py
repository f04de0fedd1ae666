"""A token file: one token, or a line of `NAME TOKEN` for each caller."""

import hashlib
import re
from collections.abc import Sequence

from playfield.errors import InvalidArgument

UNNAMED = "default"
MOST_TOKENS = 1024
WITHDRAWN = "this stream's token has been withdrawn"

_TOKEN = r"[!-~]+"
_LINE = re.compile(rf"(?:([\w.@/-]{{1,64}}):?\s+)?({_TOKEN})")


def _digest(token: str) -> bytes:
    """Tokens are compared by these, so the time that it takes tells nothing of them."""
    return hashlib.sha256(token.encode(errors="replace")).digest()


class Tokens:
    """A server accepts them all. A client shows the first."""

    def __init__(self, named: Sequence[tuple[str, str]] = ()) -> None:
        self.first = named[0][1] if named else None
        self._names = {_digest(token): name for name, token in named}

    def __len__(self) -> int:
        return len(self._names)

    def name_of(self, offered: object) -> str | None:
        return self._names.get(_digest(offered)) if isinstance(offered, str) else None

    def overlaps(self, other: "Tokens") -> bool:
        return not self._names.keys().isdisjoint(other._names)


def one_token(text: str, source: object) -> Tokens:
    if not re.fullmatch(_TOKEN, text.strip()):
        raise InvalidArgument(f"{source} must hold a token: printable ASCII, no spaces")
    return Tokens([(UNNAMED, text.strip())])


def parse_tokens(text: str, source: object) -> Tokens:
    """No message quotes a line, since it may hold a secret."""
    if len(text.split()) <= 1:
        return one_token(text, source)
    names: dict[str, str] = {}
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if not line or line.startswith("#"):
            continue
        match = _LINE.fullmatch(line)
        if not match:
            raise InvalidArgument(
                f"{source}, line {number}, must hold a token (printable ASCII, no spaces), or a name and a token"
            )
        name, token = match[1] or UNNAMED, match[2]
        if names.setdefault(token, name) != name:
            raise InvalidArgument(f"{source}, line {number}, gives a second name to a token")
    if not 1 <= len(names) <= MOST_TOKENS:
        raise InvalidArgument(f"{source} must hold a token, and at most {MOST_TOKENS}; it has {len(names)}")
    return Tokens([(name, token) for token, name in names.items()])
