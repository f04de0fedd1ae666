"""Game names as people type them, and what each game's actions are."""

import re
from typing import Any, NamedTuple

import gymnasium
from ale_py import ALEInterface, LoggerMode, roms

from playfield.errors import InvalidArgument, suggestion
from playfield.spec import Action, GameSettings, GameSpec
from playfield_env_client.gym_games import gym_actions, import_module

ALEInterface.setLoggerMode(LoggerMode.Error)

_MULTIPLAYER_ONLY = {"combat", "joust", "maze_craze", "warlords"}
_TITLES = {"montezumasrevenge": "montezuma_revenge", "pitfallii": "pitfall2", "jamesbond007": "jamesbond"}


class NamedGame(NamedTuple):
    name: str
    implied: dict[str, Any]
    """Settings that the name itself states."""
    defaults: dict[str, Any]


def is_atari(name: str) -> bool:
    return ":" not in name


def atari_games() -> list[str]:
    return sorted(set(roms.get_all_rom_ids()) - _MULTIPLAYER_ONLY)


def _squash(text: str) -> str:
    return re.sub(r"[^a-z0-9]", "", text.lower())


def resolve_game(typed: str) -> NamedGame:
    """Imports the module of a `module:EnvId`, so give it only what the user typed."""
    typed = typed.strip()
    # An env's steps are its own, and its action 0 need not be a no-op.
    not_atari = {"action_repeat": 1, "noop_max": 0}
    if re.fullmatch(r"[\w.]+:[\w./-]+", typed) and not typed.startswith("ale_py:"):
        import_module(typed.partition(":")[0])
        return NamedGame(typed, {}, not_atari)

    match = re.fullmatch(
        r"(?i)(?:ale_py:)?(?:ale\s*/)?(.*?)(?:(?:no[\W_]?frame[\W_]?skip|deterministic)?[\W_]*v([045]))?", typed
    )
    key, version = (_squash(match[1]), match[2]) if match else ("", None)
    key = key.removesuffix("noframeskip")
    known = {_squash(rom): rom for rom in roms.get_all_rom_ids()} | _TITLES
    if key not in known:
        if typed in gymnasium.registry:
            return NamedGame(f"gymnasium:{typed}", {}, not_atari)
        hint = suggestion(key, atari_games()) or "; expected an Atari game such as pong, or module:EnvId"
        raise InvalidArgument(f"unknown game {typed!r}{hint}")
    if known[key] in _MULTIPLAYER_ONLY:
        raise InvalidArgument(f"{known[key]} has no one-player mode in ale-py")
    return NamedGame(known[key], {"sticky": 0.25 if version in ("0", "5") else 0.0}, {})


def check_rom(name: str) -> None:
    if name not in atari_games():
        raise InvalidArgument(f"this ale-py has no game {name!r}")


def game_spec(name: str, settings: GameSettings) -> GameSpec:
    if not is_atari(name):
        return GameSpec.of(name, gym_actions(name), settings)
    check_rom(name)
    ale = ALEInterface()
    ale.loadROM(str(roms.get_rom_path(name)))
    return GameSpec.of(name, tuple(Action(action.name, action.value) for action in ale.getMinimalActionSet()), settings)
