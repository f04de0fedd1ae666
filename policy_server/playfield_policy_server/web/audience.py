"""Which pages may call a listener. A browser lets any page send requests to loopback, so loopback alone is no guard."""

import ipaddress
import re
from collections.abc import Mapping

from playfield.errors import InvalidArgument
from playfield_policy_server.web.refusals import Forbidden
from playfield_policy_server.web.settings import Audience

_ANY, _OPAQUE = "*", "null"
_USUAL_PORTS = {"http": ":80", "https": ":443"}
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::[0-9]{1,5})?", re.ASCII)


def _items(text: str) -> list[str]:
    return [item.strip().lower() for item in text.split(",") if item.strip()]


def _host_name(host: str) -> str | None:
    match = _HOST.fullmatch(host)
    return (match[1] or match[2]) if match else None


def _origin(typed: str) -> str:
    """As a browser spells it."""
    if typed in (_ANY, _OPAQUE):
        return typed
    scheme, _, host = typed.removesuffix("/").partition("://")
    if not (re.fullmatch(r"[a-z][a-z0-9+.-]*", scheme) and _host_name(host)):
        raise InvalidArgument(f"allow_origins must be like http://localhost:5173, with no path, not {typed!r}")
    return f"{scheme}://{host.removesuffix(_USUAL_PORTS.get(scheme, ''))}"


def _allowed_host(typed: str) -> str:
    if name := _ANY if typed == _ANY else _host_name(typed):
        return name
    raise InvalidArgument(f"allow_hosts must be names like games.example.com, not {typed!r}")


def _is_ip_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


class Welcome:
    def __init__(self, settings: Audience, own_name: str) -> None:
        self.origins = [_origin(origin) for origin in _items(settings.allow_origins)]
        self._hosts = {"localhost", own_name, *map(_allowed_host, _items(settings.allow_hosts))}

    def check(self, headers: Mapping[str, str]) -> str | None:
        """Raises, or returns the origin of a welcome page that is not our own."""
        host, origin = headers.get("Host", "localhost").lower(), headers.get("Origin")
        self._check_host(host)
        if origin is None:
            # An image or a script tag names no origin.
            elsewhere = headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
            if elsewhere and headers.get("Sec-Fetch-Mode") != "navigate":
                raise Forbidden("another site may not embed this; load it as a module, and pass --allow-origins")
            return None
        if origin.lower() in (f"http://{host}", f"https://{host}"):
            return None
        if not {_ANY, origin.lower()}.intersection(self.origins):
            raise Forbidden(f"pages of {origin[:200]} may not call this server; if they should, pass --allow-origins")
        return origin

    def _check_host(self, host: str) -> None:
        """Whoever owns a name can point it at us, and their page is then of our origin. An address has no owner."""
        name = _host_name(host)
        if not (name and (_is_ip_address(name) or {_ANY, name} & self._hosts)):
            raise Forbidden(
                f"this server is not known as {host[:200]}; if it should be, pass --allow-hosts", reason="wrong_host"
            )
