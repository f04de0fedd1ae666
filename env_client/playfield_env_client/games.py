"""Game names as people type them, and what each game's actions are."""

import contextlib
import re
import time
from dataclasses import replace
from typing import Any, NamedTuple

import gymnasium
from ale_py import ALEInterface, LoggerMode, roms

from playfield.errors import InvalidArgument, suggestion
from playfield.keywords import Keywords, as_keywords
from playfield.names import split_name
from playfield.spec import NOT_ATARI, Action, GameSettings, GameSpec
from playfield_env_client.env_failures import NoSecondInstance, refusing_failures
from playfield_env_client.gym_envs import CheckedEnv, import_module
from playfield_env_client.gym_games import GymGame
from playfield_env_client.gym_screens import kept_planes, screen_defaults
from playfield_env_client.rom_variants import ALL_ACTIONS, checked_arguments

ALEInterface.setLoggerMode(LoggerMode.Error)

_MULTIPLAYER_ONLY = {"combat", "joust", "maze_craze", "warlords"}
_TRIAL_STEPS = 8


class NamedGame(NamedTuple):
    name: str
    implied: dict[str, Any]
    """Settings that the name itself states."""
    defaults: dict[str, Any]
    """What suits this game, for a new run. The user's settings go on top."""
    env_args: Keywords = ()
    """Those that it was made with to find that out."""


def atari_games() -> list[str]:
    return sorted(set(roms.get_all_rom_ids()) - _MULTIPLAYER_ONLY)


def resolve_game(typed: str, *, outside: bool = False, env_args: Keywords = ()) -> NamedGame:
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
        return registered_game(typed, env_args)

    key, version = split_name(typed)
    rom = {split_name(rom)[0]: rom for rom in roms.get_all_rom_ids()}.get(key)
    if rom is None:
        if typed in gymnasium.registry and "-ram" not in typed:
            return registered_game(f"gymnasium:{typed}", env_args)
        hint = suggestion(key, atari_games()) or "; expected an Atari game such as pong, or module:EnvId"
        raise InvalidArgument(f"unknown game {typed!r}{hint}")
    if rom in _MULTIPLAYER_ONLY:
        raise InvalidArgument(f"{rom} has no one-player mode in ale-py")
    return NamedGame(rom, {"sticky": 0.25 if version in ("0", "5") else 0.0}, {})


def registered_game(name: str, env_args: Keywords = ()) -> NamedGame:
    """`name` is `anything:EnvId`, of an env that Gymnasium already knows. It is made once, to see what it shows."""
    with refusing_failures(), contextlib.closing(CheckedEnv.open(name, env_args)) as env:
        screens = env.reader.screens
        seen = screen_defaults(screens, env.sample_screens) if screens else {"screen": False, "stack": 1}
    return NamedGame(name, {}, {**NOT_ATARI, **seen}, env_args)


def _harness_spec(name: str, settings: GameSettings, actions: str) -> GameSpec:
    _refuse_unused(settings, "a harness's game", "channels", "all_actions", "fire_after_life", "env_args")
    branches = [
        [action.strip() for action in branch.strip(", ").split(",")] for branch in actions.strip("; ").split(";")
    ]
    for names in branches:
        if len(names) < 2 or not all(names) or len(set(names)) < len(names):
            raise InvalidArgument(f"actions must be two or more different names with commas between, not {actions!r}")
    sizes = tuple(map(len, branches)) if len(branches) > 1 else ()
    return GameSpec.of(name, tuple(Action(action) for names in branches for action in names), settings, 0, sizes)


def _gym_spec(name: str, settings: GameSettings) -> GameSpec:
    _refuse_unused(settings, "a Gymnasium env", "all_actions", "fire_after_life", "features")
    with refusing_failures(), contextlib.closing(CheckedEnv.open(name, settings.env_args)) as env:
        screens, actions = env.reader.screens, tuple(map(Action, env.actions.names(env.env)))
    if screens and not settings.screen:
        raise InvalidArgument("screen is not used by a Gymnasium env; leave it out")
    planes = kept_planes(env.id, screens.shape, settings) if screens else 0
    settings = replace(settings, screen=bool(screens), features=env.reader.features)
    return GameSpec.of(name, actions, settings, planes, env.actions.branches)


def _rom_spec(name: str, settings: GameSettings) -> GameSpec:
    _refuse_unused(settings, "a ROM", "channels", "pixel_max", "features", "screen")
    ale = load_rom(name)
    arguments = checked_arguments(name, settings.env_args, ale)
    all_actions = bool(arguments.pop(ALL_ACTIONS, settings.all_actions))
    codes = ale.getLegalActionSet() if all_actions else ale.getMinimalActionSet()
    settings = replace(settings, all_actions=all_actions, env_args=as_keywords(arguments))
    return GameSpec.of(name, tuple(Action(code.name, code.value) for code in codes), settings)


def game_spec(name: str, settings: GameSettings, actions: str | None = None) -> GameSpec:
    """`name` is a resolved one. `actions` names an outside game's, with commas between, and `;` between branches."""
    if actions:
        return _harness_spec(name, settings, actions)
    return _gym_spec(name, settings) if ":" in name else _rom_spec(name, settings)


def _refuse_unused(settings: GameSettings, kind: str, *names: str) -> None:
    for name in names:
        if getattr(settings, name) != getattr(GameSettings, name):
            raise InvalidArgument(f"{name} is not used by {kind}; leave it out")


def load_rom(name: str) -> ALEInterface:
    ale = ALEInterface()
    ale.loadROM(str(roms.get_rom_path(name)))
    return ale


class Findings(NamedTuple):
    parts: str = ""
    """What became of each part of its observation."""
    step_seconds: float = 0.0
    """What Python spends on a step. ale-py's own emulators need none."""
    shares_process: bool = True


def try_game(spec: GameSpec, instances: int = 2) -> Findings:
    """Plays a Gymnasium env for a moment as training would, and raises InvalidArgument with whatever goes wrong."""
    if not spec.is_stepped_in_python:
        return Findings()
    with refusing_failures(), contextlib.ExitStack() as stack:
        games = [stack.enter_context(contextlib.closing(GymGame(spec)))]
        with contextlib.suppress(NoSecondInstance):
            while len(games) < instances:
                games.append(stack.enter_context(contextlib.closing(GymGame(spec))))
        for seed, game in enumerate(games):
            game.reset(seed)
        seconds = []
        for step in range(_TRIAL_STEPS):
            for game in games:
                action, began = game.env.actions.nth_legal(step, game.state.legal), time.perf_counter()
                ended = game.step(action).ended
                seconds.append(time.perf_counter() - began)
                if ended:
                    game.reset()
    return Findings(games[0].env.reader.describe(), sorted(seconds)[len(seconds) // 4], len(games) == instances)
