"""From what the user gave to the run that it means: new, or one to resume."""

import glob
import itertools
import math
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium

from playfield.errors import InvalidArgument
from playfield.names import split_name
from playfield.settings import read_toml, settings_of
from playfield_env_client.games import NamedGame, registered_game, resolve_game
from playfield_lab.extras import require_extra
from playfield_lab.launch.parcel import FUNCTION_PREFIX
from playfield_lab.launch.sizing import batch_scale
from playfield_trainer.config.algorithms import ALGORITHMS
from playfield_trainer.config.recipes import RECIPES, default_algo
from playfield_trainer.config.resolve import (
    GROUPS,
    Config,
    chosen_algo,
    is_whole_run_of_0_1,
    new_config,
    overridden,
    reads_all,
    resumed_config,
)
from playfield_trainer.config.settings import MOST_ROLLOUTS
from playfield_trainer.run.checkpoints import newest_checkpoint_steps
from playfield_trainer.run.stored import CONFIG, Run

Values = Mapping[str, Any]


class RunPlan(NamedTuple):
    config: Config
    path: Path


def _default_path(given: Values) -> Path:
    game = given["game"].rpartition(":")[2].replace("/", "-")
    has_origin = "init_from" in given and given["init_from"].exists()
    algo = chosen_algo(with_origin(given) if has_origin else given)
    rnd = "-rnd" if given.get("rnd") else ""
    return Path("runs", f"{game}-{algo.rpartition(':')[2]}{rnd}-{given.get('seed', 0)}")


def _earlier_runs(given: Values, run_dir: Path | None) -> list[Config]:
    """Those that `given` may mean to resume. The game's kind is not known yet, so nor is its default algorithm."""
    elsewhere = {"algo": default_algo(given.get("recipe", RECIPES[-1])), **given}
    paths = [run_dir] if run_dir else dict.fromkeys([_default_path(given), _default_path(elsewhere)])
    return [run.config for run in map(Run, paths) if run.begun and run.config.run.game.endswith(given["game"].strip())]


def _with_stored_actions(given: Values, run_dir: Path | None) -> dict[str, Any]:
    """Like any setting they may be left out of a resume, and only they tell that the game is a harness's."""
    earlier = _earlier_runs(given, run_dir)
    if earlier and earlier[0].run.actions and earlier[0].run.game == given["game"].strip():
        return {"actions": earlier[0].run.actions, **given}
    return dict(given)


def _named_game(given: Values, run_dir: Path | None) -> NamedGame:
    typed, env_args = given["game"], given.get("env_args", ())
    if "env_args" not in given and (earlier := _earlier_runs(given, run_dir)):
        # They too may be left out of a resume, and the env may need them.
        env_args = earlier[0].game.env_args
    if not typed.startswith(FUNCTION_PREFIX):
        return resolve_game(typed, outside="actions" in given, env_args=env_args)
    if typed.removeprefix(FUNCTION_PREFIX) not in gymnasium.registry:
        raise InvalidArgument(f"{typed} was made by a Python function; pass that function to playfield.train")
    return registered_game(typed, env_args)


def _read_given(values: Values) -> tuple[dict[str, Any], NamedGame]:
    """The settings that the user stated: in a file, in the game's name, and directly."""
    from_file = read_toml(values["config"], GROUPS) if "config" in values else {}
    if is_whole_run_of_0_1(from_file):
        from_file["recipe"] = RECIPES[0]
    direct = {name: values[name] for name in settings_of(*GROUPS) if name in values}
    given = overridden(from_file, direct)
    if not given.get("game"):
        raise InvalidArgument("name a game, as in `playfield train pong`")
    given = _with_stored_actions(given, values.get("run_dir"))
    game = _named_game(given, values.get("run_dir"))
    # A bare name states nothing. A "-v5" that is given directly outranks the file.
    implied = game.implied if split_name(given["game"])[1] else {}
    if "game" in direct and any(implied.values()):
        given = overridden(from_file | implied, direct)
    return {**implied, **given, "game": game.name}, game


def with_origin(given: Values) -> dict[str, Any]:
    """Adds what the weights of `init_from` need."""
    if "init_from" not in given:
        return dict(given)
    from playfield_trainer.run.origin import read_origin

    path = given["init_from"].absolute()
    origin = read_origin(path)
    if ":" in origin.network and "network" not in given:
        raise InvalidArgument(f"{path} has a network of its own; if you trust it, pass --network {origin.network}")
    for name, value in origin.settings().items():
        if given.get(name, value) != value:
            raise InvalidArgument(f"the weights of {path} need {name} = {value}, not {given[name]}")
    played = origin.spec.game
    same_play = (
        ("action_repeat", "all_actions", "channels", "pixel_max", "max_pool", "env_args")
        if played.name == given["game"]
        else ()
    )
    inherited = {name: getattr(played, name) for name in same_play} | origin.settings()
    theirs = origin.spec.algorithm.removesuffix("-rnd")
    if same_play and theirs in ALGORITHMS and reads_all(theirs, given):
        # Another algorithm might have no use for its heads.
        inherited["algo"] = theirs
    return {**inherited, **given, "init_from": path}


def _new(given: Values, game: NamedGame, env_clients: int, cores: int = 1) -> Config:
    given = with_origin(given)
    if game.env_args != given.get("env_args", ()) and ":" in game.name:
        game = registered_game(game.name, given.get("env_args", ()))
    alone = new_config(given, game.defaults)
    if env_clients == 1:
        return new_config({"batch_scale": batch_scale(alone, given, cores), **given}, game.defaults)
    if "batch_rollouts" in given:
        return new_config({"envs": math.ceil(alone.learn.batch_rollouts / env_clients), **given}, game.defaults)
    # Each client keeps the emulators that one alone would have, and the batch grows to use them all.
    batch = min(alone.learn.batch_rollouts * env_clients, MOST_ROLLOUTS)
    return new_config({"envs": alone.envs, "batch_rollouts": batch, **given}, game.defaults)


def _unnamed_classes(stored: Config, given: Values) -> dict[str, str]:
    return {setting: name for setting, name in stored.classes.items() if setting not in given}


def resume(given: Values, run: Run) -> Config:
    """The config to go on with. Whatever would change what the run is, or import code unasked, is refused."""
    stored = run.config
    in_file = run.config_file() if (run.path / CONFIG).exists() else stored
    if edits := stored.differences(in_file.values()):
        name = min(edits)
        raise InvalidArgument(
            f"{run.path / CONFIG} was edited: the run was trained with {name} = {stored.values().get(name)}, not "
            f"{edits[name]}. Restore it to resume, or pass it with --config and a new --run-dir"
        )
    config = resumed_config(given, in_file, run.path)
    if unnamed := _unnamed_classes(stored, given):
        flags = " ".join(f"--{setting} {name}" for setting, name in unnamed.items())
        raise InvalidArgument(f"{run.path} was trained with code of its own; if you trust it, pass {flags}")
    learned = newest_checkpoint_steps(run.path) or 0
    if config.run.steps <= learned < stored.run.steps and not run.finished:
        raise InvalidArgument(f"{run.path} is already at step {learned:,}, so it cannot end at {config.run.steps:,}")
    timed = config.run.measure != "steps" and config.run.limits != stored.run.limits
    if timed and learned and not run.finished and config.run.share_done(run.summary) >= 1:
        raise InvalidArgument(f"{run.path} has already trained for longer than that")
    return config


def _find_default_run(given: Values, game: NamedGame, env_clients: int, fresh: bool, claimed: Collection[Path]) -> Path:
    """The usual folder, unless it holds a run with other settings. Then it is that name with a number."""
    usual = Run(_default_path(given))
    if not usual.begun and usual.path not in claimed:
        return usual.path
    if not fresh:
        if usual.begun and not usual.config.differences(given) and not _unnamed_classes(usual.config, given):
            return usual.path
        for path in sorted(usual.path.parent.glob(f"{glob.escape(usual.path.name)}-[0-9]*")):
            if Run(path).begun:
                stored = Run(path).config
                as_then = {"recipe": stored.run.recipe, "batch_scale": stored.run.batch_scale}
                wanted = _new({**as_then, **given}, game, env_clients)
                if not stored.differences(wanted.values()) and not wanted.differences(stored.values()):
                    return path
    numbered = (usual.path.with_name(f"{usual.path.name}-{number}") for number in itertools.count(2))
    return next(path for path in numbered if not Run(path).begun and path not in claimed)


def plan_run(
    values: Values, env_clients: int = 1, *, cores: int = 1, fresh: bool = False, claimed: Collection[Path] = ()
) -> RunPlan:
    """`values` are parsed settings. With `fresh`, no run is resumed unless `run_dir` names it.

    A new run's batch is sized for `cores`. `claimed` are folders in which other launchers are about to begin a run.
    """
    require_extra("train", "training")
    given, game = _read_given(values)
    if "init_from" in given:
        given["init_from"] = given["init_from"].absolute()
    run = Run(values.get("run_dir") or _find_default_run(given, game, env_clients, fresh, claimed))
    return RunPlan(resume(given, run) if run.begun else _new(given, game, env_clients, cores), run.path)
