"""Ports that a launcher keeps for its children, so that no stranger can take one while a child restarts."""

import os
import socket

from playfield.rpc.security import Address

HELD_VARIABLE = "PLAYFIELD_HELD_ADDRESS"


def hold_port(host: str) -> tuple[socket.socket, Address]:
    """Bound but not listening. Only a process of the same user that asks to share the port can listen on it."""
    holder = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    holder.bind((host, 0))
    return holder, Address(host, holder.getsockname()[1])


def is_held_for_us(address: Address) -> bool:
    return os.getenv(HELD_VARIABLE) == str(address)
