"""Recipes: the presets as one release had them, each in a file of `recipes/`.

A file has a table for each preset, which states every learning setting. `[PRESET.ALGO]` changes that for one algorithm,
and then `[PRESET.ALGO.TRAIT]` for each trait of the run: `other_games` if it is not of an Atari ROM,
`small_games` if that has a grid or no screen, `rnd`, and `with_target` for DQN's target network. Last, `[TRAIT]` holds
for every preset. No preset depends on which game it is.
A released file never changes: a setting that came later has its `absent` value there.
"""

import functools
import tomllib
from collections.abc import Sequence
from importlib import resources
from typing import Any

RECIPES = ("0.1.0", "0.2.0")
"""Oldest first. The last is the default."""


@functools.cache
def _read(recipe: str) -> dict[str, Any]:
    return tomllib.loads((resources.files(__package__) / "recipes" / f"{recipe}.toml").read_text("utf-8"))


def default_algo(recipe: str, *, fast_on_atari: bool = False) -> str:
    file = _read(recipe)
    return str(file.get("atari_algo", file["algo"]) if fast_on_atari else file["algo"])


def preset_values(recipe: str, preset: str, algo: str, traits: Sequence[str]) -> dict[str, Any]:
    file = _read(recipe)
    own = file[preset].get(algo, {})
    layers = [file[preset], own, *(table.get(trait, {}) for table in (own, file) for trait in traits)]
    return {name: value for layer in layers for name, value in layer.items() if not isinstance(value, dict)}
