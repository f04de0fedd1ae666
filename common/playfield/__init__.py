"""What the Playfield services share, the Python client, and the names of the Python API."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from playfield.errors import PlayfieldError

if TYPE_CHECKING:
    from playfield.client.asynchronous import AsyncPolicyClient, Decisions
    from playfield.client.blocking import PolicyClient
    from playfield_lab.api import Run, evaluate, load_torch, train
    from playfield_lab.evaluation import Evaluation
    from playfield_lab.local_policy import LocalPolicy, load

__all__ = [
    "AsyncPolicyClient",
    "Decisions",
    "Evaluation",
    "LocalPolicy",
    "PlayfieldError",
    "PolicyClient",
    "Run",
    "evaluate",
    "load",
    "load_torch",
    "train",
]

_HOMES = {
    "playfield.client.asynchronous": ("AsyncPolicyClient", "Decisions"),
    "playfield.client.blocking": ("PolicyClient",),
    # The one place where an import points up.
    "playfield_lab.api": ("Run", "evaluate", "load_torch", "train"),
    "playfield_lab.evaluation": ("Evaluation",),
    "playfield_lab.local_policy": ("LocalPolicy", "load"),
}


def __getattr__(name: str) -> Any:
    # On demand, so that `playfield --help` loads neither gRPC nor NumPy.
    for home, names in _HOMES.items():
        if name in names:
            if not find_spec(home.partition(".")[0]):
                raise AttributeError(f"playfield.{name} needs all of Playfield, and only its client is installed")
            return getattr(import_module(home), name)
    raise AttributeError(f"module 'playfield' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
