"""Keyword arguments as a setting: a sorted tuple of KEY=VALUE, each value a Python literal.

As text they fit a flag, a TOML file, JSON and protobuf alike, and come back as exactly what they were.
"""

import ast
import contextlib
import json
from collections.abc import Mapping
from typing import Any

from playfield.errors import InvalidArgument

Keywords = tuple[str, ...]

_LONGEST = 10_000
_NO_LITERAL = (ValueError, SyntaxError, TypeError, MemoryError, RecursionError)


def _value(text: str) -> Any:
    """As Python or JSON would write it. Anything else is text, which then needs no quotes."""
    for read in (ast.literal_eval, json.loads):
        with contextlib.suppress(*_NO_LITERAL):
            return read(text)
    return text


def as_arguments(keywords: Keywords) -> dict[str, Any]:
    arguments = {}
    for keyword in keywords:
        key, has_value, text = str(keyword).partition("=")
        if not has_value or len(text) > _LONGEST:
            raise InvalidArgument(f"expected KEY=VALUE of up to {_LONGEST:,} characters, not {str(keyword)[:100]!r}")
        arguments[key.strip()] = _value(text.strip())
    return arguments


def as_keywords(given: object) -> Keywords:
    """From a table, or from one or more KEY=VALUE."""
    if not isinstance(given, Mapping):
        given = as_arguments(tuple(given) if isinstance(given, list | tuple) else (str(given),))
    for key, value in given.items():
        if not str(key).isidentifier():
            raise InvalidArgument(f"{str(key)[:100]!r} cannot be the name of an argument")
        if repr(_value(repr(value))) != repr(value):
            raise InvalidArgument(f"{key} must be a finite number, text, true, false, None, or a list or dict of those")
    return tuple(sorted(f"{key}={value!r}" for key, value in given.items()))


def merged(lower: Mapping[str, Any], upper: Mapping[str, Any]) -> dict[str, Any]:
    """Two layers of settings. Keywords are overridden one by one."""
    values = {**lower, **upper}
    for name in lower.keys() & upper.keys():
        if isinstance(lower[name], tuple):
            values[name] = as_keywords(lower[name] + upper[name])
    return values
