"""What goes wrong in a user's env, told in one line that says where."""

import contextlib
import sysconfig
import traceback
from collections.abc import Iterator
from pathlib import Path

import gymnasium

from playfield.errors import InvalidArgument, PlayfieldError, first_line, printable

FAILURES = (Exception, SystemExit)
"""A game that calls `sys.exit` has failed like any other."""

OLD_STEP = "step must return five values (observation, reward, terminated, truncated, info)"

_CALLERS = (Path(__file__).parent, Path(gymnasium.__file__).parent)
_LIBRARIES = tuple(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib"))


class EnvFailed(PlayfieldError):
    """A Gymnasium env raised an exception, or returned something other than it declares."""


class NoSecondInstance(EnvFailed):
    """An env that was made once could not be made again."""


def _within(frame: traceback.FrameSummary, folders: tuple[Path, ...]) -> bool:
    return any(Path(frame.filename).is_relative_to(folder) for folder in folders)


def _place(error: BaseException) -> str:
    """The innermost line of the user's own code, or else of the installed package that the env comes from."""
    # Gymnasium raises a constructor's TypeError anew, so the first one has the place.
    relayed = isinstance(error, TypeError) and isinstance(error.__context__, TypeError)
    frames = traceback.extract_tb(error.__traceback__)
    if relayed and error.__context__ and _within(frames[-1], _CALLERS):
        frames = traceback.extract_tb(error.__context__.__traceback__)
    called = [frame for frame in frames if not _within(frame, _CALLERS) and not frame.filename.startswith("<frozen")]
    own = [frame for frame in called if not _within(frame, _LIBRARIES)]
    installed = [frame for frame in called if _within(frame, _LIBRARIES[1:])]
    suspects = own or installed
    return f" ({suspects[-1].filename}, line {suspects[-1].lineno})" if suspects else ""


def describe(error: BaseException) -> str:
    kind, text = type(error).__name__, first_line(error)[:300]
    cause = kind if text == kind else f"{kind}: {text}"
    # A wrapper, such as Gymnasium's time limit, trips over an old-style step before we can see what it returned.
    hint = f"; {OLD_STEP}" if "expected 5, got 4" in text else ""
    return printable(cause + _place(error) + hint)


@contextlib.contextmanager
def refusing_failures() -> Iterator[None]:
    """Before a run has begun, an env that fails is a bad argument."""
    try:
        yield
    except EnvFailed as error:
        raise InvalidArgument(str(error)) from error.__cause__
