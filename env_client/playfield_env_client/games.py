"""Game names as people type them, and what each game's actions are."""

import re
from typing import Any, NamedTuple

import gymnasium
from ale_py import ALEInterface, LoggerMode, roms

from playfield.errors import InvalidArgument, suggestion
from playfield.names import split_name
from playfield.spec import NOT_ATARI, Action, GameSettings, GameSpec
from playfield_env_client.gym_games import gym_actions, import_module

ALEInterface.setLoggerMode(LoggerMode.Error)

_MULTIPLAYER_ONLY = {"combat", "joust", "maze_craze", "warlords"}


class NamedGame(NamedTuple):
    name: str
    implied: dict[str, Any]
    """Settings that the name itself states."""
    defaults: dict[str, Any]


def atari_games() -> list[str]:
    return sorted(set(roms.get_all_rom_ids()) - _MULTIPLAYER_ONLY)


def resolve_game(typed: str, *, outside: bool = False) -> NamedGame:
    """Imports the module of a `module:EnvId`, so give it only what the user typed.

    An `outside` game is one that a harness plays. It may be called anything.
    """
    typed = typed.strip()
    if outside:
        if not re.fullmatch(r"\w[\w .-]{0,99}", typed):
            raise InvalidArgument(f"expected a game name of letters, digits, spaces, dots and dashes, not {typed!r}")
        return NamedGame(typed, {}, NOT_ATARI)
    if re.fullmatch(r"[\w.]+:[\w./-]+", typed) and not typed.startswith("ale_py:"):
        import_module(typed.partition(":")[0])
        return NamedGame(typed, {}, NOT_ATARI)

    key, version = split_name(typed)
    rom = {split_name(rom)[0]: rom for rom in roms.get_all_rom_ids()}.get(key)
    if rom is None:
        if typed in gymnasium.registry and "-ram" not in typed:
            return NamedGame(f"gymnasium:{typed}", {}, NOT_ATARI)
        hint = suggestion(key, atari_games()) or "; expected an Atari game such as pong, or module:EnvId"
        raise InvalidArgument(f"unknown game {typed!r}{hint}")
    if rom in _MULTIPLAYER_ONLY:
        raise InvalidArgument(f"{rom} has no one-player mode in ale-py")
    return NamedGame(rom, {"sticky": 0.25 if version in ("0", "5") else 0.0}, {})


def game_spec(name: str, settings: GameSettings, actions: str | None = None) -> GameSpec:
    """`name` is a resolved one. `actions` names those of an outside game, with commas between."""
    if actions:
        names = [action.strip() for action in actions.strip(", ").split(",")]
        if len(names) < 2 or not all(names) or len(set(names)) < len(names):
            raise InvalidArgument(f"actions must be two or more different names with commas between, not {actions!r}")
        return GameSpec.of(name, tuple(map(Action, names)), settings)
    if ":" in name:
        return GameSpec.of(name, gym_actions(name), settings)
    ale = ALEInterface()
    ale.loadROM(str(roms.get_rom_path(name)))
    return GameSpec.of(name, tuple(Action(action.name, action.value) for action in ale.getMinimalActionSet()), settings)
