"""Errors as HTTP and WebSocket callers get them: JSON with the same words and status as over gRPC."""

from http import HTTPStatus
from typing import NamedTuple

from aiohttp import web

from playfield.errors import PlayfieldError
from playfield.rpc.calls import status_of

_HTTP_STATUSES = {
    "INVALID_ARGUMENT": HTTPStatus.BAD_REQUEST,
    "FAILED_PRECONDITION": HTTPStatus.BAD_REQUEST,
    "UNAUTHENTICATED": HTTPStatus.UNAUTHORIZED,
    "PERMISSION_DENIED": HTTPStatus.FORBIDDEN,
    "NOT_FOUND": HTTPStatus.NOT_FOUND,
    "UNIMPLEMENTED": HTTPStatus.METHOD_NOT_ALLOWED,
    "RESOURCE_EXHAUSTED": HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    "UNAVAILABLE": HTTPStatus.SERVICE_UNAVAILABLE,
}
_ADVICE = {"UNAUTHENTICATED": {"WWW-Authenticate": "Bearer"}, "UNAVAILABLE": {"Retry-After": "1"}}


class Forbidden(PlayfieldError):
    status, reason = "PERMISSION_DENIED", "wrong_origin"


class TooLarge(PlayfieldError):
    status, reason = "RESOURCE_EXHAUSTED", "too_large"

    def __init__(self, most_bytes: int) -> None:
        super().__init__(f"expected a message of at most {most_bytes} bytes, got more; send less at a time")


class Refusal(NamedTuple):
    status: str
    error: str

    def response(self) -> web.Response:
        code = _HTTP_STATUSES.get(self.status, HTTPStatus.INTERNAL_SERVER_ERROR)
        return web.json_response(self._asdict(), status=code, headers=_ADVICE.get(self.status))


def refusal_of(error: Exception) -> Refusal:
    if isinstance(error, web.HTTPMethodNotAllowed):
        return Refusal("UNIMPLEMENTED", f"expected the method {' or '.join(sorted(error.allowed_methods))}")
    if isinstance(error, web.HTTPNotFound):
        return Refusal("NOT_FOUND", "nothing is served at this path")
    if isinstance(error, web.HTTPException | web.RequestPayloadError):
        return Refusal("INVALID_ARGUMENT", "expected a well-formed request, got a malformed one")
    if isinstance(error, ConnectionError):
        return Refusal("CANCELLED", "the connection was lost")
    code, text = status_of(error, "a web request")
    return Refusal(code.name, text)
