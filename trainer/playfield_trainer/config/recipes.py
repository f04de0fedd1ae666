"""Recipes: the presets as one release had them, each in a file of `recipes/`.

A file has a table for each preset, which states every learning setting. `[PRESET.ALGO]` and then `[PRESET.ALGO.rnd]`
change that for one algorithm, and `[other_games]` for any game that is not an Atari ROM. No preset depends on which
game it is. A released file never changes: a setting that came later has its `absent` value there.
"""

import functools
import tomllib
from importlib import resources
from typing import Any

RECIPES = ("0.1.0", "0.2.0")
"""Oldest first. The last is the default."""


@functools.cache
def _read(recipe: str) -> dict[str, Any]:
    return tomllib.loads((resources.files(__package__) / "recipes" / f"{recipe}.toml").read_text("utf-8"))


def default_algo(recipe: str) -> str:
    return str(_read(recipe)["algo"])


def preset_values(recipe: str, preset: str, algo: str, *, rnd: bool, atari: bool) -> dict[str, Any]:
    shared = _read(recipe)[preset]
    own = shared.get(algo, {})
    layers = [shared, own]
    if rnd:
        layers.append(own.get("rnd", {}))
    if not atari:
        layers.append(_read(recipe)["other_games"])
    return {name: value for layer in layers for name, value in layer.items() if not isinstance(value, dict)}
