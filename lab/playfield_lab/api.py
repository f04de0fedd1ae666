"""The functions that `playfield` offers under its own name. docs/python.md describes them."""

import contextlib
import os
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium

from playfield import user_code
from playfield.errors import InvalidArgument
from playfield.keywords import as_arguments, as_keywords
from playfield.rpc.security import ClientSecurity
from playfield.settings import build, parse_values, settings_of
from playfield.spec import PolicySpec
from playfield_env_client.env_failures import FAILURES, describe
from playfield_env_client.gym_envs import import_module
from playfield_env_client.settings import EvalSettings
from playfield_lab import evaluation
from playfield_lab.display import Silent, open_view
from playfield_lab.evaluation import Evaluation
from playfield_lab.extras import require_extra
from playfield_lab.launch.child import Stop
from playfield_lab.launch.launcher import Launch, OnUpdate
from playfield_lab.launch.parcel import FUNCTION_PREFIX, MakeEnv, Parcel
from playfield_lab.launch.settings import Cluster, Listening, RunFiles
from playfield_lab.local_policy import read_model
from playfield_lab.settings import Imports, Video, WhichPolicy
from playfield_policy_server.web.settings import WebSettings
from playfield_trainer.config.resolve import GROUPS
from playfield_trainer.run import stored
from playfield_trainer.run.checkpoints import load_checkpoint

if TYPE_CHECKING:
    from playfield_trainer.models.networks import Policy

_CLASS_SETTINGS = ("network", "algo")


class Run(stored.Run):
    """A run directory. One that `train` returned also remembers the code that it was given."""

    def __init__(
        self, path: str | os.PathLike[str], parcel: Parcel | None = None, named: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(Path(path).expanduser().absolute())
        self._parcel, self._named = parcel or Parcel(), dict(named or {})


def _parse(settings: Mapping[str, Any], *groups: type) -> dict[str, Any]:
    """As the command line's are. None stands for a setting that is left out."""
    known = settings_of(*groups)
    return parse_values(
        {name: value for name, value in settings.items() if value is not None or name not in known}, known
    )


def _game_name(make: MakeEnv, env_args: object) -> str:
    arguments = as_arguments(as_keywords(env_args or ()))
    try:
        env = make(**arguments)
    except FAILURES as error:
        raise InvalidArgument(f"cannot make the env: {describe(error)}") from error
    if not isinstance(env, gymnasium.Env):
        raise InvalidArgument(f"the function must return a Gymnasium env, and returned a {type(env).__name__}")
    with contextlib.closing(env):
        return FUNCTION_PREFIX + re.sub(r"\W", "_", env.spec.name if env.spec else type(env.unwrapped).__name__)


def _name_classes(settings: Mapping[str, Any], parcel: Parcel) -> dict[str, Any]:
    """Puts each class that is given as an object into the parcel, and its name in its place."""
    named = dict(settings)
    for setting in _CLASS_SETTINGS:
        if callable(given := settings.get(setting)):
            name = re.sub(r"\W", "", getattr(given, "__name__", setting))
            named[setting] = f"{getattr(given, '__module__', '__main__')}:{name}"
            if named[setting] in parcel.classes:
                named[setting] += f"_{setting}"
            parcel.classes[named[setting]] = given
    return named


def train(
    game: str | MakeEnv | None = None,
    *,
    on_update: OnUpdate | None = None,
    progress: bool = True,
    command: Sequence[str] = (),
    **settings: Any,
) -> Run:
    """Trains as `playfield train` does, and returns when the run is finished or stopped.

    Args:
        game: a name as on the command line, or a function that makes a Gymnasium env.
        on_update: gets each row of metrics. Returning False checkpoints and stops.
        progress: show it, in the way that suits a terminal, a notebook or a log.
        command: the program and arguments of the harness, for a game with `actions`.
        settings: any setting of `playfield train`. `network` and `algo` may also be classes.
    """
    started, parcel = time.time(), Parcel()
    if isinstance(game, gymnasium.Env):
        raise InvalidArgument("training needs many envs, so pass a function that makes one, as in lambda: MyGame()")
    if callable(game):
        make, game = game, _game_name(game, settings.get("env_args") or settings.get("env_arg"))
        parcel.games[game] = make
    if isinstance(command, str):
        raise InvalidArgument("command must be a list of a program and its arguments, not one string")
    values = _parse(
        {"game": game, **_name_classes(settings, parcel)}, RunFiles, *GROUPS, Cluster, Listening, WebSettings
    )
    launch = Launch({**values, "command": list(map(str, command))}, started, parcel)
    run = Run(launch.plan.path, parcel, launch.plan.config.classes)
    with open_view(run.metrics) if progress else contextlib.nullcontext(Silent()) as view:
        launch.run(view, Stop(), on_update)
    return run


def evaluate(policy: str | os.PathLike[str], *, env: MakeEnv | None = None, **settings: Any) -> Evaluation:
    """Plays whole games, as `playfield eval` does.

    Args:
        policy: a run, the path of one or of a policy file, or the address of a policy server.
        env: the function that makes the game, if one did and `policy` is not what `train` returned.
        settings: any setting of `playfield eval`, such as `games`, `sticky`, `greedy` or `video`.
    """
    values = _parse(settings, EvalSettings, Video, WhichPolicy, Imports, ClientSecurity)
    import_module(values.get("import_"))
    if env is None and isinstance(policy, Run):
        env = next(iter(policy._parcel.games.values()), None)
    path = Path(policy).expanduser()
    is_address = isinstance(policy, str) and re.search(r":[0-9]+\s*$", policy) and not path.exists()
    return evaluation.evaluate(
        str(policy) if is_address else path,
        build(EvalSettings, values),
        build(WhichPolicy, values),
        build(ClientSecurity, values),
        make_env=env,
        video=values.get("video"),
    )


def load_torch(run: str | os.PathLike[str], **classes: Any) -> "Policy":
    """A run's newest policy, as a `torch.nn.Module` from uint8 observations to logits and value, in eval mode.

    A run with a `network` or an `algo` of your own needs it named again, as a class or as module:Class.
    """
    require_extra("train", "load_torch")
    from playfield_trainer.learning.agent import trained_policy

    run = run if isinstance(run, Run) else Run(run)
    checkpoint = load_checkpoint(run.path) if run.path.is_dir() else None
    if checkpoint is None:
        raise InvalidArgument(f"{run.path} is not a run directory with a checkpoint")
    if unknown := classes.keys() - set(_CLASS_SETTINGS):
        raise InvalidArgument(f"load_torch takes network and algo, not {min(unknown)}")
    config, objects = run.config, {}
    for setting, name in config.classes.items():
        given = classes.get(setting) or run._parcel.classes.get(name) or run._named.get(setting)
        if given is None:
            raise InvalidArgument(
                f"{run.path} was trained with code of its own; if you trust it, pass {setting}={name!r}"
            )
        objects[name] = given if callable(given) else user_code.load_class(given)
    spec: PolicySpec = read_model(run.path)[1].spec
    with user_code.providing(objects):
        return trained_policy(spec.game, config, checkpoint.arrays, spec.steps)
