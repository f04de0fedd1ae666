"""What the Playfield services share, and the Python client."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from playfield.errors import PlayfieldError

if TYPE_CHECKING:
    from playfield.client.asynchronous import AsyncPolicyClient, Decisions
    from playfield.client.blocking import PolicyClient

__all__ = ["AsyncPolicyClient", "Decisions", "PlayfieldError", "PolicyClient"]

_HOMES = {
    "AsyncPolicyClient": "client.asynchronous",
    "Decisions": "client.asynchronous",
    "PolicyClient": "client.blocking",
}


def __getattr__(name: str) -> Any:
    # On demand, so that `playfield --help` loads neither gRPC nor NumPy.
    if name not in _HOMES:
        raise AttributeError(f"module 'playfield' has no attribute {name!r}")
    return getattr(import_module(f"playfield.{_HOMES[name]}"), name)
