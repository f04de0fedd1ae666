"""`playfield import`."""

from collections.abc import Mapping
from typing import Any

from playfield.errors import InvalidArgument
from playfield.settings import build
from playfield.spec import GameSettings, GameSpec
from playfield_cli.policy_files import output_path, write_policy
from playfield_env_client.games import NamedGame, game_spec, load_rom, resolve_game
from playfield_policy_server.convert.foreign import NeedsAllActions, wrap_policy
from playfield_policy_server.convert.foreign_files import read_foreign
from playfield_policy_server.convert.settings import Convention

# A game's other defaults are how we would choose to see it. A foreign policy has been trained already.
_DEFAULTS_THAT_APPLY = ("action_repeat", "noop_max", "channels", "screen")


def _game(named: NamedGame, values: Mapping[str, Any]) -> GameSpec:
    defaults = {name: value for name, value in named.defaults.items() if name in _DEFAULTS_THAT_APPLY}
    settings = {**defaults, **named.implied, **values}
    game = game_spec(named.name, build(GameSettings, settings)) if settings.get("screen", True) else None
    if not game or game.features or game.branches:
        raise InvalidArgument(
            f"only a policy from images to one action can be imported, which does not fit {named.name}"
        )
    # The usual Atari wrappers press FIRE after each lost life, so a policy trained with them never learns to.
    if game.is_atari and game.fire_action is not None and load_rom(game.name).lives():
        return game_spec(named.name, build(GameSettings, {"fire_after_life": True, **settings}))
    return game


def _wrap(data: bytes, named: NamedGame, values: Mapping[str, Any]) -> tuple[GameSpec, bytes]:
    game = _game(named, values)
    try:
        return game, wrap_policy(data, game, build(Convention, values))
    except NeedsAllActions:
        if "all_actions" in values:
            raise
        return _wrap(data, named, {**values, "all_actions": True})


def import_policy(values: Mapping[str, Any]) -> None:
    named = resolve_game(values["game"], env_args=values.get("env_args", ()))
    try:
        foreign = read_foreign(values["path"])
        if values["out"].resolve() in {file.resolve() for file in foreign.weight_files}:
            raise InvalidArgument(f"--out would overwrite its weights in {values['out']}; choose another name")
        game, data = _wrap(foreign.data, named, values)
    except InvalidArgument as error:
        raise InvalidArgument(f"cannot import {values['path']}: {error}") from None
    print(game)
    write_policy(output_path(values), data)
