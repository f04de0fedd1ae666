"""`playfield import`."""

from collections.abc import Mapping
from typing import Any

from playfield.errors import InvalidArgument
from playfield.settings import build
from playfield.spec import GameSettings
from playfield_cli.policy_files import output_path, write_policy
from playfield_env_client.games import game_spec, resolve_game
from playfield_policy_server.convert.foreign import wrap_policy
from playfield_policy_server.convert.settings import Convention


def import_policy(values: Mapping[str, Any]) -> None:

    named = resolve_game(values["game"])
    game = game_spec(named.name, build(GameSettings, {**named.defaults, **named.implied, **values}))
    try:
        data = wrap_policy(values["path"].read_bytes(), game, build(Convention, values))
    except InvalidArgument as error:
        raise InvalidArgument(f"cannot import {values['path']}: {error}") from None
    print(game)
    write_policy(output_path(values), data)
