"""From a command line to a command and its checked settings."""

import argparse
import functools
from collections import ChainMap
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from playfield.errors import InvalidArgument, suggestion
from playfield.settings import FROM_RECIPE, Setting, nearest_setting, parse_values, settings_of
from playfield_cli.commands import COMMANDS, Command
from playfield_trainer.config.algorithms import ALGORITHMS
from playfield_trainer.config.resolve import GROUPS, new_config


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InvalidArgument(f"{message}; see `{self.prog} --help`")


@functools.cache
def _usual_values() -> dict[str, Any]:
    """Those of the default run, and for a setting that it does not read, of the first that does."""
    variants: list[dict[str, Any]] = [{"game": "pong"}, {"optimizer": "adamw"}, {"game": "pong", "rnd": True}]
    variants += [*({"algo": algo} for algo in ALGORITHMS), {"algo": "dqn", "target_network": True}]
    variants.append({"algo": "ppo", "rnd": True})
    return dict(ChainMap(*(new_config(variant).values() for variant in variants)))


def shown_default(setting: Setting) -> Any:
    return _usual_values()[setting.name] if setting.default is FROM_RECIPE else setting.default


def _add_flag(section: Any, setting: Setting, from_presets: bool) -> None:
    options: dict[str, Any] = {"dest": setting.name, "help": setting.help}
    default = shown_default(setting)
    if setting.kind is bool:
        options["action"] = argparse.BooleanOptionalAction if from_presets else "store_true"
    elif setting.kind is tuple:
        options |= {"action": "append", "metavar": setting.expects}
    else:
        choices = [*setting.choices, "module:Class"] if setting.or_class else setting.choices
        placeholder = {int: "N", float: "X", Path: "FILE"}.get(setting.kind)
        options["metavar"] = "|".join(choices) or setting.metavar or placeholder
    if default not in (None, "", ()) and (setting.kind is not bool or default):
        options["help"] += f" [{str(default).lower()}]"
    section.add_argument(setting.flag, **options)


def _parser(name: str, command: Command) -> _Parser:
    positional, about = command.positional or ("", "")
    known = settings_of(*command.groups)
    required = [f"{known[key].flag} {known[key].metavar}" for key in command.required if key != positional]
    sentence = f"{command.help[0].upper()}{command.help[1:]}."
    parser = _Parser(
        prog=f"playfield {name}",
        usage=" ".join(filter(None, ["%(prog)s", positional.upper(), *required, "[options]"])),
        description=f"{sentence} For example:\n\n  playfield {name} {command.example}\n\nDefaults are in brackets.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        epilog="The defaults shown are those of a run on Atari." if command.trains else None,
        allow_abbrev=False,
        argument_default=argparse.SUPPRESS,
    )
    if positional:
        parser.add_argument(
            positional, nargs="*" if positional == "paths" else "?", metavar=positional.upper(), help=about
        )
    added = {positional}
    for group in command.groups:
        section = parser.add_argument_group((group.__doc__ or "").rstrip("."))
        for setting in settings_of(group).values():
            if setting.name not in added:
                added.add(setting.name)
                _add_flag(section, setting, group in GROUPS)
    return parser


def parse_command_line(arguments: Sequence[str]) -> tuple[Command, dict[str, Any]]:
    """Returns only the settings that were given."""
    name = arguments[0] if arguments else "--help"
    if name in ("-h", "--help", "help"):
        print("usage: playfield COMMAND [options]\n\nTrain Atari agents and serve them over gRPC.\n")
        print(*(f"  {name:10}{command.help}" for name, command in COMMANDS.items()), sep="\n")
        print("\n`playfield COMMAND --help` lists a command's options.")
        raise SystemExit(0)
    if name == "--version":
        from importlib import metadata

        print("playfield", metadata.version("playfield"))
        raise SystemExit(0)
    if name not in COMMANDS:
        raise InvalidArgument(f"unknown command {name!r}{suggestion(name, COMMANDS) or '; see `playfield --help`'}")

    command = COMMANDS[name]
    known = settings_of(*command.groups)
    harness: dict[str, Any] = {}
    if name == "train" and "--" in arguments[2:]:
        end = arguments.index("--", 2)
        arguments, harness = arguments[:end], {"command": arguments[end + 1 :]}
    namespace, extras = _parser(name, command).parse_known_args(arguments[1:])
    given = vars(namespace)
    if unknown := [extra.partition("=")[0] for extra in extras if extra.startswith("-")]:
        meant = nearest_setting(unknown[0], known)
        hint = f"did you mean {meant.flag!r}?" if meant else f"see `playfield {name} --help`"
        raise InvalidArgument(f"unknown option {unknown[0]}; {hint}")
    if extras and "game" in given and command.trains:
        # `playfield train space invaders`
        given["game"] = " ".join([given["game"], *extras])
    elif extras and "paths" in given:
        given["paths"] += extras
    elif extras:
        raise InvalidArgument(f"unexpected argument {extras[0]!r}; see `playfield {name} --help`")
    for key in command.required:
        if key not in given:
            raise InvalidArgument(
                f"{name} needs {known[key].flag if key in known else key.upper()}; see `playfield {name} --help`"
            )
    path = {"path": Path(given.pop("path")).expanduser()} if "path" in given else {}
    paths = {"paths": [Path(typed).expanduser() for typed in given.pop("paths")]} if "paths" in given else {}
    return command, parse_values(given, known) | path | paths | harness
