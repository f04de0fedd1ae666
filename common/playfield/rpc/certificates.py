"""PEM files, checked before gRPC sees them: it reports a bad one as a port or connection failure."""

import base64
import re
import ssl
from datetime import UTC, datetime
from pathlib import Path

from playfield.errors import InvalidArgument

_SEQUENCE, _SHORT_TIME = 0x30, 0x17


def read_key_pair(cert: Path | None, key: Path | None, flags: str) -> tuple[bytes, bytes] | None:
    """Returns (key, certificate)."""
    if cert is None and key is None:
        return None
    if cert is None or key is None:
        raise InvalidArgument(f"{flags} go together")
    pair = key.read_bytes(), cert.read_bytes()
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(cert, key, password="")
    except ssl.SSLError:
        raise InvalidArgument(f"{cert} and {key} are not a PEM TLS certificate and its unencrypted key") from None
    return pair


def read_ca(path: Path | None) -> bytes | None:
    if path is None:
        return None
    data = path.read_bytes()
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
    except ssl.SSLError:
        raise InvalidArgument(f"{path} is not a PEM TLS certificate") from None
    return data


def _members(der: bytes) -> list[tuple[int, bytes]]:
    """The tag and content of each DER value in a row."""
    members = []
    while der:
        tag, size, start = der[0], der[1], 2
        if size & 0x80:
            start += size & 0x7F
            size = int.from_bytes(der[2:start])
        members.append((tag, der[start : start + size]))
        der = der[start + size :]
    return members


def expires_at(chain: bytes) -> float | None:
    """When the first certificate of a checked chain expires, which the ssl module tells only of a peer's."""
    found = re.search(rb"-----BEGIN CERTIFICATE-----([^-]+)", chain)
    if not found:
        return None
    _, certificate = _members(base64.b64decode(found[1]))[0]
    _, signed_part = _members(certificate)[0]
    _algorithm, _issuer, validity, *_rest = (content for tag, content in _members(signed_part) if tag == _SEQUENCE)
    tag, text = _members(validity)[1]
    year = "%y" if tag == _SHORT_TIME else "%Y"
    return datetime.strptime(text.decode(), f"{year}%m%d%H%M%SZ").replace(tzinfo=UTC).timestamp()
