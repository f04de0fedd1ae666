"""Code that the user gave as objects: a function that makes an env, a network, an objective.

It travels only from the launcher to its own children, in a file that has no name, never over a socket or into a run.
"""

import contextlib
import os
import pickle
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import IO, Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from playfield import user_code
from playfield.errors import InvalidArgument, first_line

PARCEL_VARIABLE = "PLAYFIELD_PARCEL_FD"
FUNCTION_PREFIX = "function:"
"""Of the name of a game that a function makes."""

MakeEnv = Callable[..., gymnasium.Env[Any, Any]]


def _spec(game: str, make: MakeEnv) -> EnvSpec:
    # Gymnasium copies a spec, and reads attributes off its entry point. A bare function is safe from both.
    def entry_point(render_mode: str | None = None, **arguments: Any) -> gymnasium.Env[Any, Any]:
        env = make(**arguments)
        env.unwrapped.render_mode = render_mode or env.render_mode
        return env

    return EnvSpec(game.removeprefix(FUNCTION_PREFIX), entry_point, order_enforce=False)


@contextlib.contextmanager
def registered(game: str, make: MakeEnv) -> Iterator[None]:
    spec = _spec(game, make)
    earlier = gymnasium.registry.get(spec.id)
    gymnasium.registry[spec.id] = spec
    try:
        yield
    finally:
        del gymnasium.registry[spec.id]
        if earlier:
            gymnasium.registry[spec.id] = earlier


@dataclass
class Parcel:
    games: dict[str, MakeEnv] = field(default_factory=dict)
    classes: dict[str, Any] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.games or self.classes)

    def write(self) -> IO[bytes]:
        """Children also get our import path, so that they find the modules that we do."""
        import cloudpickle

        try:
            contents = cloudpickle.dumps(self)
        except Exception as error:
            raise InvalidArgument(
                f"the function or class cannot be sent to the processes that train: {first_line(error)}. "
                "Make what it refers to inside it"
            ) from error
        file = tempfile.TemporaryFile()  # noqa: SIM115
        pickle.dump((sys.path, contents), file)
        file.flush()
        return file


def open_parcel() -> None:
    """In a child: makes the launcher's objects known under their names."""
    if PARCEL_VARIABLE not in os.environ:
        return
    descriptor = int(os.environ.pop(PARCEL_VARIABLE))
    paths, contents = pickle.loads(os.pread(descriptor, os.fstat(descriptor).st_size, 0))
    os.close(descriptor)
    sys.path += [path for path in paths if path not in sys.path]
    parcel: Parcel = pickle.loads(contents)
    user_code.provided.update(parcel.classes)
    for game, make in parcel.games.items():
        gymnasium.registry[_spec(game, make).id] = _spec(game, make)
