"""Prints configuration.md from the settings' own definitions. `make docs` runs it, and a test checks the page."""

from playfield.settings import settings_of
from playfield_cli.arguments import shown_default
from playfield_cli.commands import COMMANDS
from playfield_trainer.config.resolve import GROUPS, new_config

INTRODUCTION = """\
# Configuration

Written by `make docs` from the code. `playfield COMMAND --help` shows the same settings.

A count may be written `1000000`, `1_000_000`, `1,000,000`, `1e6` or `1M`.

The [training settings](#training-settings) can also go in a TOML file, given with `--config`. The key is the flag
without its dashes (`learning_rate` or `learning-rate`), at the top level. A flag overrides the file, and the file
overrides the preset. A run's `config.toml` is such a file, complete. A training switch is turned off with `--no-`, as
in `--no-whiten`. A setting that the algorithm would ignore is refused.
"""


def shown(value):
    if value in (None, ()):
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:,.6g}"
    return f"{value:,}" if isinstance(value, int) else value


def table(header, rows):
    return "\n".join("| " + " | ".join(row) + " |" for row in [header, ["---"] * len(header), *rows]) + "\n"


def settings_table(settings):
    rows = [
        [f"`{item.flag}`", shown(shown_default(item)), item.metavar or item.expects, item.help] for item in settings
    ]
    return table(["Flag", "Default", "Value", "Meaning"], rows)


def presets_table(preset):
    plain = {name: shown_default(item) for name, item in settings_of(*GROUPS).items()}
    variants = [{"algo": algo} for algo in settings_of(*GROUPS)["algo"].choices]
    variants += [{"algo": algo, "rnd": True} for algo in ("ppo", "dqn")]
    configs = [new_config({"preset": preset, **variant}) for variant in variants]
    changed = [
        name
        for name in plain
        if name not in ("algo", "preset", "rnd")
        and any(config.values().get(name, plain[name]) != plain[name] for config in configs)
    ]
    rows = [[f"`{name}`", *(shown(config.values().get(name)) for config in configs)] for name in changed]
    return table(["Setting", *(config.algorithm for config in configs)], rows)


def page():
    parts = [INTRODUCTION, "## Commands\n"]
    for name, command in COMMANDS.items():
        positional, about = command.positional or ("", "")
        trains = command.trains
        own = settings_of(*(group for group in command.groups if not (trains and group in GROUPS)))
        text = (
            command.help[0].upper()
            + command.help[1:]
            + "."
            + (f" {positional.upper()}: {about}." if positional else "")
        )
        parts += [
            f"### playfield {name}\n",
            f"{text} It also takes the training settings.\n" if trains else f"{text}\n",
            settings_table(own.values()),
        ]
    parts.append(
        "## Training settings\n\n"
        "The defaults are those of `fast` DQN on Atari, or of the first algorithm that reads a setting. "
        "Any other game has the defaults in [Games](games.md), and no `clip_rewards`.\n"
    )
    for group in GROUPS:
        parts += [f"### {group.__doc__.rstrip('.')}\n", settings_table(settings_of(group).values())]
    parts.append(
        "## Presets\n\nOnly settings that some algorithm changes are listed. A blank is one that it does not use.\n"
    )
    for preset in ("fast", "reference"):
        parts += [f"### {preset}\n", presets_table(preset)]
    return "\n".join(parts)


if __name__ == "__main__":
    print(page(), end="")
