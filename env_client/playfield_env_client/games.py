"""Game names as people type them, and what each game's actions are."""

import contextlib
import re
from typing import Any, NamedTuple

import gymnasium
from ale_py import ALEInterface, LoggerMode, roms

from playfield.errors import InvalidArgument, suggestion
from playfield.names import split_name
from playfield.spec import NOT_ATARI, Action, GameSettings, GameSpec
from playfield_env_client.env_failures import refusing_failures
from playfield_env_client.gym_games import CheckedEnv, GymGame, import_module
from playfield_env_client.gym_spaces import action_names, kept_planes, screen_defaults

ALEInterface.setLoggerMode(LoggerMode.Error)

_MULTIPLAYER_ONLY = {"combat", "joust", "maze_craze", "warlords"}
_TRIAL_STEPS = 8


class NamedGame(NamedTuple):
    name: str
    implied: dict[str, Any]
    """Settings that the name itself states."""
    defaults: dict[str, Any]
    """What suits this game, for a new run. The user's settings go on top."""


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
        return NamedGame(typed, {}, {**NOT_ATARI, "color": True})
    if re.fullmatch(r"[\w.]+:[\w./-]+", typed) and not typed.startswith("ale_py:"):
        import_module(typed.partition(":")[0])
        return registered_game(typed)

    key, version = split_name(typed)
    rom = {split_name(rom)[0]: rom for rom in roms.get_all_rom_ids()}.get(key)
    if rom is None:
        if typed in gymnasium.registry and "-ram" not in typed:
            return registered_game(f"gymnasium:{typed}")
        hint = suggestion(key, atari_games()) or "; expected an Atari game such as pong, or module:EnvId"
        raise InvalidArgument(f"unknown game {typed!r}{hint}")
    if rom in _MULTIPLAYER_ONLY:
        raise InvalidArgument(f"{rom} has no one-player mode in ale-py")
    return NamedGame(rom, {"sticky": 0.25 if version in ("0", "5") else 0.0}, {})


def registered_game(name: str) -> NamedGame:
    """`name` is `anything:EnvId`, of an env that Gymnasium already knows. It is made once, to see what it shows."""
    with refusing_failures(), contextlib.closing(CheckedEnv(name)) as env:
        return NamedGame(name, {}, {**NOT_ATARI, **screen_defaults(env.screens, env.sample_screens)})


def game_spec(name: str, settings: GameSettings, actions: str | None = None) -> GameSpec:
    """`name` is a resolved one. `actions` names those of an outside game, with commas between."""
    if actions:
        _refuse_unused(settings, "a harness's game", "channels", "all_actions", "fire_after_life")
        names = [action.strip() for action in actions.strip(", ").split(",")]
        if len(names) < 2 or not all(names) or len(set(names)) < len(names):
            raise InvalidArgument(f"actions must be two or more different names with commas between, not {actions!r}")
        return GameSpec.of(name, tuple(map(Action, names)), settings)
    if ":" in name:
        _refuse_unused(settings, "a Gymnasium env", "all_actions", "fire_after_life")
        with refusing_failures(), contextlib.closing(CheckedEnv(name)) as env:
            planes = kept_planes(env.id, env.screens.shape, settings)
            return GameSpec.of(name, tuple(map(Action, action_names(env.env))), settings, planes)
    _refuse_unused(settings, "a ROM", "channels", "pixel_max")
    ale = load_rom(name)
    codes = ale.getLegalActionSet() if settings.all_actions else ale.getMinimalActionSet()
    return GameSpec.of(name, tuple(Action(code.name, code.value) for code in codes), settings)


def _refuse_unused(settings: GameSettings, kind: str, *names: str) -> None:
    for name in names:
        if getattr(settings, name) != getattr(GameSettings, name):
            raise InvalidArgument(f"{name} is not used by {kind}; leave it out")


def load_rom(name: str) -> ALEInterface:
    ale = ALEInterface()
    ale.loadROM(str(roms.get_rom_path(name)))
    return ale


def try_game(spec: GameSpec, instances: int = 2) -> None:
    """Plays a Gymnasium env for a moment as training would, and raises InvalidArgument with whatever goes wrong."""
    if not spec.gym_module:
        return
    with refusing_failures(), contextlib.ExitStack() as stack:
        games = [stack.enter_context(contextlib.closing(GymGame(spec))) for _ in range(instances)]
        for seed, game in enumerate(games):
            game.reset(seed)
        for step in range(_TRIAL_STEPS):
            for game in games:
                if game.step(step % len(spec.actions)).ended:
                    game.reset()
