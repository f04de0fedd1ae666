"""A user's own networks and objectives. One is imported when the user names it, never when a file or a peer does."""

import contextlib
import functools
import importlib
import sys
import traceback
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from playfield.errors import InvalidArgument, PlayfieldError, first_line, printable

provided: dict[str, Any] = {}
"""Classes that came as objects and not as names, such as those of a notebook."""


@contextlib.contextmanager
def providing(classes: Mapping[str, Any]) -> Iterator[None]:
    provided.update(classes)
    try:
        yield
    finally:
        for name in classes:
            provided.pop(name, None)


def load_class(name: str) -> Any:
    """`name` is module:Class. The module may be installed, or lie in the working directory."""
    if name in provided:
        return provided[name]
    module, _, attributes = name.partition(":")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return functools.reduce(getattr, attributes.split("."), importlib.import_module(module))
    except Exception as error:
        raise InvalidArgument(f"cannot load {name}: {_describe(error, [name])}") from error


def _place(error: BaseException, names: Collection[str]) -> str:
    """The innermost line that is in the package of one of the named classes."""
    packages = {name.partition(":")[0].partition(".")[0] for name in names}
    places = [
        f" ({frame.f_code.co_filename}, line {line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] in packages
    ]
    return places[-1] if places else ""


def _describe(error: BaseException, names: Collection[str]) -> str:
    return printable(f"{type(error).__name__}: {first_line(error)[:300]}{_place(error, names)}")


@contextlib.contextmanager
def blaming(names: Collection[str], doing: str) -> Iterator[None]:
    """With classes of the user's own in play, a failure is theirs to mend, and a restart would only repeat it."""
    try:
        yield
    except (PlayfieldError, OSError):
        raise
    except Exception as error:
        if not names:
            raise
        raise InvalidArgument(f"{' with '.join(names)} failed while {doing}: {_describe(error, names)}") from error
