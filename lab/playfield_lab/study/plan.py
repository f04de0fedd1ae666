"""From a study file to its runs, each checked before any begins."""

import functools
import hashlib
import itertools
import math
import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from playfield.errors import InvalidArgument, suggestion
from playfield.keywords import as_arguments, merged
from playfield.settings import build, parse_values, reading_toml, setting, settings_of
from playfield_env_client.games import game_spec, resolve_game
from playfield_env_client.gym_envs import reusing_envs
from playfield_lab.extras import require_extra
from playfield_lab.launch.plan import with_origin
from playfield_lab.study.job import Task
from playfield_lab.study.record import Manifest, Trial, read_manifest
from playfield_trainer.config.recipes import default_algo
from playfield_trainer.config.resolve import (
    GROUPS,
    Config,
    chosen_algo,
    new_config,
    overridden,
    resumed_config,
    stored_config,
)
from playfield_trainer.config.settings import RunSettings
from playfield_trainer.run.stored import Run

MOST_RUNS = 10_000

_SET_BY_THE_STUDY = {
    "game": "list it under games",
    "seed": "list it under seeds",
    "steps": "every run has the same length, so set frames: 4 to a step by default",
    "minutes": "every run has the same length, so it stands above the first [table]",
    "cpu_seconds": "every run has the same length, so it stands above the first [table]",
    "target_score": "every run has the same length, which frames sets",
    "actions": "a study cannot start a game's own harness",
}


@dataclass(frozen=True)
class _Scalars:
    frames: int = setting(4_000_000, "emulator frames in each run", low=1, high=10**15)
    minutes: float | None = setting(None, "or the length of each run in minutes", low=0.01, high=1e7)
    cpu_seconds: float | None = setting(None, "or in CPU seconds", low=1, high=1e10)
    eval_games: int = setting(0, "games that each finished policy plays", low=0, high=100_000)
    baseline: str = setting("baseline", "what to call the runs with no change")


class Variant(NamedTuple):
    changes: dict[str, Any]
    parts: tuple[str, ...] = ()
    """The variants that it is a cross of."""

    @property
    def keys(self) -> set[str]:
        return (self.changes.keys() - {"env_args"}) | as_arguments(self.changes.get("env_args", ())).keys()


class Study(NamedTuple):
    tasks: dict[Trial, Task]
    """In the order to run them. Each seed is complete before the next begins."""
    manifest: Manifest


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
    if taken := changes.keys() & _SET_BY_THE_STUDY.keys():
        raise InvalidArgument(f"{where} cannot set {min(taken)}: {_SET_BY_THE_STUDY[min(taken)]}")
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
                if shared := variants[first].keys & variants[second].keys:
                    raise InvalidArgument(f"{first!r} and {second!r} cannot be crossed: both set {min(shared)}")
            if len(parts) > 1:
                changes = functools.reduce(merged, [variants[part].changes for part in parts])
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


def _composed(value: Any) -> Any:
    """Editors write an accented letter in two ways. Names must not depend on which."""
    if isinstance(value, dict):
        return {_composed(key): _composed(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(_composed, value))
    return unicodedata.normalize("NFC", value) if isinstance(value, str) else value


def _folder_name(game: str, variant: str, seed: int) -> str:
    """In ASCII, which every locale and file system has. A hash stands for the other letters."""
    name = f"{game.rpartition(':')[2]} {variant[:60]}"
    if not name.isascii():
        digest = hashlib.sha256(name.encode()).hexdigest()[:6]
        name = f"{unicodedata.normalize('NFKD', name).encode('ascii', 'ignore').decode()} {digest}"
    return re.sub(r"\W+", "-", f"{name} {seed}").lower()


def _config(typed: str, given: Mapping[str, Any]) -> Config:
    game = resolve_game(typed, env_args=given.get("env_args", ()))
    config = new_config(with_origin({**game.implied, **given, "game": game.name}), game.defaults)
    if ":" in game.name or config.game.env_args:
        game_spec(game.name, config.game)
    return config


def _sized(config: Config, seed: int, scalars: _Scalars) -> Config:
    times = {name: limit for name in ("minutes", "cpu_seconds") if (limit := getattr(scalars, name))}
    length = times or {"steps": math.ceil(scalars.frames / config.game.action_repeat)}
    return stored_config(overridden(config.values(), {"seed": seed, "init_from": config.run.init_from, **length}))


def _common_algo(games: list[str], shared: Mapping[str, Any], variants: Mapping[str, Variant]) -> str:
    """For the variants that name none. Left to choose alone, one that sets `clip` would differ in its algorithm too."""
    unnamed = [merged(shared, variant.changes) for variant in variants.values() if "algo" not in variant.changes]
    names = [resolve_game(typed, env_args=shared.get("env_args", ())).name for typed in games]
    algos = {chosen_algo({**given, "game": name}) for given in unnamed for name in names}
    return algos.pop() if len(algos) == 1 else default_algo(shared["recipe"])


def _configs(table: dict[str, Any], scalars: _Scalars, earlier: Manifest) -> dict[Trial, Config]:
    games = [str(typed) for typed in _listed(table.get("games", []))]
    seeds = [settings_of(RunSettings)["seed"].parse(seed) for seed in _listed(table.get("seeds", [0]))]
    if not isinstance(table.get("seeds", []), list):
        raise InvalidArgument(f"seeds = {seeds[0]} could be a count or one seed; list them, as in seeds = [0, 1, 2]")
    for what, listed in (("games", games), ("seeds", seeds)):
        if not listed:
            raise InvalidArgument(f"{what} must list at least one, above the first [table]")
        if len(set(listed)) < len(listed):
            raise InvalidArgument(f"{what} lists {max(listed, key=listed.count)} twice")
    shared = {"recipe": earlier.recipe, **_changes(table.get("settings", {}), "settings")}
    variants = _variants(table.get("variants", {}), table.get("cross", []), scalars.baseline)
    # Presets differ in their lag, which would otherwise be compared along with the algorithms.
    shared = {"max_lag": new_config(shared).learn.max_lag, "algo": _common_algo(games, shared, variants), **shared}
    if (count := len(games) * len(variants) * len(seeds)) > MOST_RUNS:
        raise InvalidArgument(f"that makes {count:,} runs, and a study has at most {MOST_RUNS:,}")

    unsized: dict[tuple[str, str], Config] = {}
    for game, (name, variant) in itertools.product(games, variants.items()):
        try:
            config = _config(game, merged(shared, variant.changes))
        except InvalidArgument as error:
            raise InvalidArgument(f"variant {name!r}: {error}" if variant.changes else str(error)) from None
        if unsized.setdefault((config.run.game, name), config) is not config:
            raise InvalidArgument(f"games lists {config.run.game} twice")
    kept_folders = {(trial.game, _composed(trial.variant), trial.seed): trial.folder for trial in earlier.trials}
    configs: dict[Trial, Config] = {}
    owners: dict[str, str] = {}
    for seed, ((game_name, name), config) in itertools.product(seeds, unsized.items()):
        folder = kept_folders.get((game_name, name, seed)) or _folder_name(game_name, name, seed)
        if folder in owners:
            raise InvalidArgument(f"{owners[folder]!r} and {name!r} would share the folder {folder}; rename one")
        owners[folder] = name
        configs[Trial(folder, game_name, name, variants[name].parts, seed)] = _sized(config, seed, scalars)
    return configs


def _check_keys(table: Mapping[str, Any]) -> None:
    keys = ["games", "seeds", "cross", "settings", "variants", *settings_of(_Scalars)]
    if unknown := table.keys() - set(keys):
        key = min(unknown)
        hint = f"; {_SET_BY_THE_STUDY.get(key, 'it belongs under [settings]')}"
        raise InvalidArgument(f"unknown key {key!r}{hint if key in settings_of(*GROUPS) else suggestion(key, keys)}")
    if len(lengths := sorted(table.keys() & {"frames", "minutes", "cpu_seconds"})) > 1:
        raise InvalidArgument(f"{' and '.join(lengths)} each give the runs' length; keep one")
    for name, key in itertools.product(("settings", "variants"), keys):
        within = table.get(name)
        if isinstance(within, dict) and not isinstance(within.get(key, {}), dict):
            raise InvalidArgument(f"{key} must stand above [{name}]")


def _stored_frames(run: Run, config: Config) -> int | None:
    """Checks that a run which has begun is the one that the file now describes. Returns its length, if that differs."""
    stored = run.config
    resumed_config(config.values(), stored, run.path)
    # A lone run may change these on a resume. Here its fellows would not have.
    for name in ("envs", "precision"):
        had, has = getattr(stored.run, name), getattr(config.run, name)
        if had != has:
            raise InvalidArgument(f"{run.path} holds a run with {name} = {had}, not {has}. Give its variant a new name")
    if stored.run.limits != config.run.limits and {stored.run.measure, config.run.measure} != {"steps"}:
        raise InvalidArgument(
            f"{run.path} is a run of another length, and only one in frames can be changed; pass a new --run-dir"
        )
    frames = stored.run.steps * stored.game.action_repeat
    if stored.run.steps > config.run.steps:
        raise InvalidArgument(
            f"{run.path} is a run of {frames:,} frames, and a study cannot be made shorter; pass a new --run-dir"
        )
    return frames if stored.run.steps < config.run.steps else None


def plan_study(path: Path, folder: Path) -> Study:
    """A study that was made longer takes new runs through its earlier lengths too, so all share one schedule."""
    require_extra("train", "training")
    earlier = read_manifest(folder)
    with reading_toml(path) as table, reusing_envs():
        table = {key.lower().replace("-", "_"): value for key, value in _composed(table).items()}
        _check_keys(table)
        known = settings_of(_Scalars)
        scalars = build(_Scalars, parse_values({key: table[key] for key in table if key in known}, known))
        configs = _configs(table, scalars, earlier)
    begun = {trial: Run(folder / trial.folder) for trial in configs if Run(folder / trial.folder).begun}
    shorter = list(filter(None, (_stored_frames(run, configs[trial]) for trial, run in begun.items())))
    # 0.1.0 did not record its lengths.
    before = (earlier.lengths or sorted(shorter)[:1]) if begun else ()
    lengths = [*(frames for frames in before if frames < scalars.frames), scalars.frames]
    stages = [replace(scalars, frames=frames) for frames in lengths]
    tasks = {
        trial: Task([_sized(config, trial.seed, stage) for stage in stages], scalars.eval_games)
        for trial, config in configs.items()
    }
    return Study(tasks, Manifest(list(tasks), earlier.recipe, lengths))
