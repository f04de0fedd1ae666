"""A setting is one dataclass field. Its definition gives the flag, the TOML key, the help and the check."""

import contextlib
import dataclasses
import functools
import math
import os
import re
import tomllib
import types
import typing
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal, TypeVar

from playfield.errors import InvalidArgument, nearest, suggestion
from playfield.keywords import as_keywords

T = TypeVar("T")


FROM_RECIPE: Any = dataclasses.MISSING
"""The default of a setting that has none of its own: every preset states it."""
ALWAYS_STORED: Any = object()
"""The `absent` of a setting that every release has written."""


def setting(
    default: T,
    help: str,
    *,
    low: float | None = None,
    high: float | None = None,
    metavar: str = "",
    absent: T = ALWAYS_STORED,
    choices: Iterable[str] = (),
    or_class: bool = False,
    elsewhere: str = "",
) -> T:
    """Declares a field as a setting. `low` and `high` are inclusive.

    `absent` is what a stored file means by not having this setting: the behaviour of the releases before it. Unlike
    the default, it never changes. `or_class` allows a user's module:Class beside the choices. `elsewhere` lists other
    libraries' names for the setting, with spaces between.
    """
    metadata = {
        "help": help,
        "low": low,
        "high": high,
        "metavar": metavar,
        "absent": absent,
        "choices": tuple(choices),
        "or_class": or_class,
        "elsewhere": tuple(elsewhere.split()),
    }
    return dataclasses.field(default=default, metadata=metadata)


@dataclasses.dataclass(frozen=True)
class Setting:
    name: str
    kind: type
    choices: tuple[str, ...]
    default: Any
    help: str
    low: float | None
    high: float | None
    metavar: str
    absent: Any
    or_class: bool
    elsewhere: tuple[str, ...]

    @property
    def flag(self) -> str:
        # A flag gives one keyword at a time.
        name = self.name.removesuffix("s") if self.kind is tuple else self.name
        return "--" + name.rstrip("_").replace("_", "-")

    @property
    def expects(self) -> str:
        if self.choices:
            return "one of " + ", ".join(self.choices) + (", or module:Class" if self.or_class else "")
        if self.kind is tuple:
            return "KEY=VALUE"
        noun = {bool: "true or false", int: "a whole number", float: "a number", Path: "a path", str: "text"}[self.kind]
        if self.low is None:
            return noun
        return f"{noun} of at least {self.low:,}" if self.high is None else f"{noun} from {self.low:,} to {self.high:,}"

    def parse(self, value: object) -> Any:
        """Checks a value from a flag or a file, and gives it this setting's type."""
        if self.kind is tuple:
            return as_keywords(value)
        text = str(value).strip()
        if self.choices:
            if text.lower() in self.choices:
                return text.lower()
            if self.or_class and re.fullmatch(r"[\w.]+:[\w.]+", text):
                return text
        elif self.kind is bool:
            if text.lower() in ("true", "false"):
                return text.lower() == "true"
        elif self.kind in (int, float):
            if (number := self._number(text)) is not None:
                return number
        elif text and isinstance(value, str | os.PathLike):
            return Path(os.path.expanduser(os.fspath(value).strip())) if self.kind is Path else text  # noqa: PTH111
        raise InvalidArgument(f"{self.name} must be {self.expects}, not {value!r}{suggestion(text, self.choices)}")

    def _number(self, text: str) -> float | None:
        scale = {"k": 1000, "K": 1000, "M": 1_000_000}.get(text[-1:], 1)
        # In a number that need not be whole, a comma could be a decimal point.
        if self.kind is int and re.fullmatch(r"[1-9][0-9]{0,2}(,[0-9]{3})+", text):
            text = text.replace(",", "")
        with contextlib.suppress(ArithmeticError, ValueError):
            number = Decimal(text[:-1] if scale > 1 else text) * scale
            too_low = self.low is not None and float(number) < self.low
            too_high = self.high is not None and float(number) > self.high
            if math.isfinite(number) and not (too_low or too_high):
                if self.kind is float:
                    return float(number)
                if number == int(number):
                    return int(number)
        return None


@functools.cache
def settings_of(*groups: type) -> Mapping[str, Setting]:
    """Every setting that the given dataclasses declare, by name."""
    found = {}
    for group in groups:
        for field in dataclasses.fields(group):
            if not field.metadata:
                continue
            kind: Any = field.type
            if typing.get_origin(kind) in (types.UnionType, typing.Union):
                kind = typing.get_args(kind)[0]
            facts = dict(field.metadata)
            if typing.get_origin(kind) is Literal:
                kind, facts["choices"] = str, typing.get_args(kind)
            kind = typing.get_origin(kind) or kind
            found[field.name] = Setting(name=field.name, kind=kind, default=field.default, **facts)
    return found


def nearest_setting(typed: str, known: Mapping[str, Setting]) -> Setting | None:
    """What an unknown flag or key may have meant: another library's name for a setting, or a slip."""
    name = typed.lower().lstrip("-").replace("-", "_")
    for candidate in known.values():
        if name in candidate.elsewhere:
            return candidate
    return known.get(nearest(name, known) or "")


def parse_values(values: Mapping[str, object], known: Mapping[str, Setting]) -> dict[str, Any]:
    parsed = {}
    for key, value in values.items():
        name = key.lower().replace("-", "_")
        if f"{name}s" in known and known[f"{name}s"].kind is tuple:
            name += "s"
        if name not in known:
            meant = nearest_setting(key, known)
            hint = f"; did you mean {meant.name!r}?" if meant else ""
            if isinstance(value, dict):
                hint = "; settings go at the top level, not in a [table]"
            raise InvalidArgument(f"unknown setting {key!r}{hint}")
        if name in parsed:
            raise InvalidArgument(f"{name} is set twice")
        parsed[name] = known[name].parse(value)
    return parsed


def with_absent(stored: Mapping[str, Any], *groups: type) -> dict[str, Any]:
    """The groups' settings as a stored file means them, whichever release wrote it. No default has a say."""
    values = {}
    for name, known in settings_of(*groups).items():
        values[name] = stored.get(name, known.absent)
        if values[name] is ALWAYS_STORED:
            raise InvalidArgument(f"{name} is missing")
    return values


@contextlib.contextmanager
def reading_toml(path: Path) -> Iterator[dict[str, Any]]:
    """Whatever is found wrong within the block is reported with the file's name."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        yield tomllib.loads(text)
    except UnicodeDecodeError:
        raise InvalidArgument(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        # Quoted, the line shows what an editor hides, such as a no-break space from a web page.
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else ""
        raise InvalidArgument(f"{path}: {error} in {line[:100]!r}" if line else f"{path}: {error}") from None
    except InvalidArgument as error:
        raise InvalidArgument(f"{path}: {error}") from None


def read_toml(path: Path, groups: Iterable[type]) -> dict[str, Any]:
    with reading_toml(path) as table:
        return parse_values(table, settings_of(*groups))


def build(group: type[T], values: Mapping[str, Any]) -> T:
    """Makes one group from the parsed values that belong to it."""
    names = settings_of(typing.cast(type, group))
    return group(**{name: values[name] for name in names if name in values})
