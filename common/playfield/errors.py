"""Errors whose one-line message is meant for the user. Each names the gRPC status that carries it."""

import difflib
from collections.abc import Iterable


class PlayfieldError(Exception):
    status = "FAILED_PRECONDITION"
    reason = "failed_precondition"
    """Under which a server counts this refusal."""

    def __init__(self, *message: object, reason: str = "") -> None:
        super().__init__(*message)
        if reason:
            self.reason = reason


class InvalidArgument(PlayfieldError, ValueError):
    status, reason = "INVALID_ARGUMENT", "invalid"


class NotFound(PlayfieldError):
    status, reason = "NOT_FOUND", "not_found"


class Unauthenticated(PlayfieldError):
    status, reason = "UNAUTHENTICATED", "wrong_token"


class Unavailable(PlayfieldError):
    """Trying again, later or elsewhere, may work."""

    status, reason = "UNAVAILABLE", "unavailable"


class StreamEnded(Unavailable):
    """The server asks for a new stream, as a matter of routine. No call has failed."""


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` could be a slip for: nearly the same letters, or the same in another order."""
    choices = list(choices)
    swapped = [choice for choice in choices if len(choice) == len(word) and sorted(choice) == sorted(word)]
    return next(iter(swapped or difflib.get_close_matches(word[:200], choices, n=1, cutoff=0.75)), None)


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown `word`: the nearest choice, if any is near."""
    choice = nearest(word, choices)
    return f"; did you mean {choice!r}?" if choice else ""


def printable(text: object) -> str:
    """Text from a file, a peer or a user, for a log or a terminal: line breaks and escape codes are spelt out."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in str(text))


def first_line(error: BaseException) -> str:
    """A library's error, cut down to fit in one of our messages."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count} {one if count == 1 else many or f'{one}s'}"
