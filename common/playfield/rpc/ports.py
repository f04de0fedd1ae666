"""Binding ports, and those that a launcher keeps for its children, so that no stranger takes one in a restart."""

import os
import socket

from playfield.errors import PlayfieldError
from playfield.rpc.security import Address

HELD_VARIABLE = "PLAYFIELD_HELD_ADDRESS"
"""One address, or several with commas between."""


def bind(address: Address) -> socket.socket:
    shared = is_held_for_us(address)
    try:
        # As for gRPC, either way of saying "every address" means those of both families.
        if address.host in ("0.0.0.0", "::") and socket.has_dualstack_ipv6():
            return socket.create_server(
                ("::", address.port), family=socket.AF_INET6, dualstack_ipv6=True, reuse_port=shared
            )
        return socket.create_server(
            address, family=socket.AF_INET6 if ":" in address.host else socket.AF_INET, reuse_port=shared
        )
    except OSError as error:
        reason = str(error.strerror).partition(" (while")[0]
        raise PlayfieldError(f"cannot listen on {address}: {reason}") from None


def hold_port(host: str, port: int = 0) -> tuple[socket.socket, Address]:
    """Bound but not listening. Only a process of the same user that asks to share the port can listen on it."""
    if port:
        # Sharing would also succeed where another launcher's children listen.
        bind(Address(host, port)).close()
    holder = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    # Connections of an earlier server may linger on a port that was named.
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, bool(port))
    try:
        holder.bind((host, port))
    except OSError as error:
        holder.close()
        raise PlayfieldError(f"cannot listen on {Address(host, port)}: {error.strerror}") from None
    return holder, Address(host, holder.getsockname()[1])


def is_held_for_us(address: Address) -> bool:
    return str(address) in os.getenv(HELD_VARIABLE, "").split(",")
