"""From a study file to its runs, each checked before any begins."""

import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from playfield.errors import InvalidArgument, suggestion
from playfield.settings import build, parse_values, reading_toml, setting, settings_of
from playfield_env_client.games import NamedGame, resolve_game
from playfield_lab.launch.plan import plan_run
from playfield_lab.study.record import Trial
from playfield_trainer.config.resolve import GROUPS, Config, new_config
from playfield_trainer.config.settings import RunSettings

MOST_RUNS = 10_000

_SET_BY_THE_STUDY = {
    "game": "list it under games",
    "seed": "list it under seeds",
    "steps": "every run has the same length, so set frames: 4 to a step by default",
    "target_score": "every run has the same length, which frames sets",
    "actions": "a study cannot start a game's own harness",
}


@dataclass(frozen=True)
class _Scalars:
    frames: int = setting(4_000_000, "emulator frames in each run", low=1, high=10**15)
    eval_games: int = setting(0, "games that each finished policy plays", low=0, high=100_000)
    baseline: str = setting("baseline", "what to call the runs with no change")


class Variant(NamedTuple):
    changes: dict[str, Any]
    parts: tuple[str, ...] = ()
    """The variants that it is a cross of."""


class Study(NamedTuple):
    configs: dict[Trial, Config]
    """In the order to run them. Each seed is complete before the next begins."""
    eval_games: int


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _table(value: object, what: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InvalidArgument(f"{what} must be a table, not {value!r}")
    return value


def _changes(table: object, where: str) -> dict[str, Any]:
    try:
        changes = parse_values(_table(table, "it"), settings_of(*GROUPS))
    except InvalidArgument as error:
        raise InvalidArgument(f"{where}: {error}") from None
    for name in sorted(changes.keys() & _SET_BY_THE_STUDY.keys()):
        raise InvalidArgument(f"{where} cannot set {name}: {_SET_BY_THE_STUDY[name]}")
    return changes


def _crosses(cross: object, variants: Mapping[str, Variant]) -> Iterator[tuple[str, Variant]]:
    """Every combination of two or more factors. A factor is a variant, or a list of variants that are its levels."""
    groups = _listed(cross)
    for group in [groups] if any(isinstance(entry, str) for entry in groups) else groups:
        factors = [_listed(factor) for factor in _listed(group)]
        if len(factors) < 2:
            raise InvalidArgument(f"cross needs two or more variants in each list, not {group!r}")
        for name in itertools.chain(*factors):
            if not isinstance(name, str) or name not in variants:
                raise InvalidArgument(f"cross names {name!r}, which is no variant{suggestion(str(name), variants)}")
        for levels in itertools.product(*([None, *factor] for factor in factors)):
            parts = tuple(name for name in variants for level in levels if level == name)
            for first, second in itertools.combinations(parts, 2):
                for shared in sorted(variants[first].changes.keys() & variants[second].changes.keys()):
                    raise InvalidArgument(f"{first!r} and {second!r} cannot be crossed: both set {shared}")
            if len(parts) > 1:
                changes = {key: value for part in parts for key, value in variants[part].changes.items()}
                yield " + ".join(parts), Variant(changes, parts)


def _variants(table: object, cross: object, baseline: str) -> dict[str, Variant]:
    named = {name: Variant(_changes(of, f"variant {name!r}")) for name, of in _table(table, "variants").items()}
    unchanged = [name for name, variant in named.items() if not variant.changes]
    # An empty variant is the other way to name the baseline.
    variants = {unchanged[0] if unchanged and baseline == _Scalars.baseline else baseline: Variant({})}
    for name, variant in [*named.items(), *itertools.islice(_crosses(cross, named), MOST_RUNS)]:
        if variants.setdefault(name, variant) != variant:
            raise InvalidArgument(f"two variants are called {name!r}; the baseline and each cross have a name too")
    return variants


def _config(game: NamedGame, seed: int, given: Mapping[str, Any], frames: int) -> Config:
    given = {**game.implied, **given, "game": game.name, "seed": seed}
    repeat = new_config(given, game.defaults).game.action_repeat
    return new_config({**given, "steps": -(-frames // repeat)}, game.defaults)


def _configs(table: dict[str, Any], scalars: _Scalars) -> dict[Trial, Config]:
    games = [resolve_game(str(typed)) for typed in _listed(table.get("games", []))]
    seeds = [settings_of(RunSettings)["seed"].parse(seed) for seed in _listed(table.get("seeds", [0]))]
    if not isinstance(table.get("seeds", []), list):
        raise InvalidArgument(f"seeds = {seeds[0]} could be a count or one seed; list them, as in seeds = [0, 1, 2]")
    for what, listed in (("games", [game.name for game in games]), ("seeds", seeds)):
        if not listed:
            raise InvalidArgument(f"{what} must list at least one, above the first [table]")
        if len(set(listed)) < len(listed):
            raise InvalidArgument(f"{what} lists {max(listed, key=listed.count)} twice")
    shared = _changes(table.get("settings", {}), "settings")
    # Presets differ in their lag, which would otherwise be compared along with the algorithms.
    shared = {"max_lag": new_config(shared).learn.max_lag, **shared}
    variants = _variants(table.get("variants", {}), table.get("cross", []), scalars.baseline)
    if (count := len(games) * len(variants) * len(seeds)) > MOST_RUNS:
        raise InvalidArgument(f"that makes {count:,} runs, and a study has at most {MOST_RUNS:,}")

    configs: dict[Trial, Config] = {}
    folders: dict[str, str] = {}
    for seed, game, (name, variant) in itertools.product(seeds, games, variants.items()):
        folder = re.sub(r"\W+", "-", f"{game.name.rpartition(':')[2]} {name[:60]} {seed}").lower()
        if folder in folders:
            raise InvalidArgument(f"{folders[folder]!r} and {name!r} would share the folder {folder}; rename one")
        folders[folder] = name
        try:
            config = _config(game, seed, shared | variant.changes, scalars.frames)
        except InvalidArgument as error:
            raise InvalidArgument(f"variant {name!r}: {error}") from None
        configs[Trial(folder, game.name, name, variant.parts, seed)] = config
    return configs


def plan_study(path: Path, folder: Path) -> Study:
    """A run that is already in `folder` must have the settings that the file now gives it, but for its length."""
    with reading_toml(path) as table:
        table = {key.lower().replace("-", "_"): value for key, value in table.items()}
        scalar = settings_of(_Scalars)
        keys = ["games", "seeds", "cross", "settings", "variants", *scalar]
        for key in sorted(table.keys() - set(keys)):
            hint = f"; {_SET_BY_THE_STUDY.get(key, 'it belongs under [settings]')}"
            raise InvalidArgument(
                f"unknown key {key!r}{hint if key in settings_of(*GROUPS) else suggestion(key, keys)}"
            )
        for name, key in itertools.product(("settings", "variants"), keys):
            if isinstance(within := table.get(name), dict) and not isinstance(within.get(key, {}), dict):
                raise InvalidArgument(f"{key} must stand above [{name}]")
        scalars = build(_Scalars, parse_values({key: table[key] for key in table if key in scalar}, scalar))
        configs = _configs(table, scalars)
    for trial, config in configs.items():
        plan_run({**config.values(), "run_dir": folder / trial.folder})
    return Study(configs, scalars.eval_games)
