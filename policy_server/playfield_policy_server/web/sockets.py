"""A WebSocket that takes tokens from a browser, and says why it closes."""

import asyncio
import base64
import contextlib
from collections.abc import AsyncIterator

from aiohttp import WSCloseCode, WSMsgType, web

from playfield.errors import InvalidArgument
from playfield.rpc.security import TRAINER_TOKEN_KEY
from playfield_policy_server.web.refusals import TooLarge, refusal_of

PROTOCOL = "playfield"

_HEARTBEAT_SECONDS, _PARTING_SECONDS = 30.0, 1.0
_TOKEN_HEADERS = {"token": ("authorization", "Bearer "), "trainer-token": (TRAINER_TOKEN_KEY, "")}


def headers_with_tokens(request: web.Request) -> dict[str, str]:
    """A page can set no header of a WebSocket but its protocols, so it offers each token as one: KIND.BASE64URL."""
    headers = {name.lower(): value for name, value in request.headers.items()}
    for offered in headers.get("sec-websocket-protocol", "").split(","):
        kind, _, encoded = offered.strip().partition(".")
        if kind in _TOKEN_HEADERS:
            name, scheme = _TOKEN_HEADERS[kind]
            with contextlib.suppress(ValueError):
                headers[name] = scheme + base64.urlsafe_b64decode(encoded + "==").decode()
    return headers


class Socket(web.WebSocketResponse):
    def __init__(self, most_bytes: int) -> None:
        super().__init__(
            protocols=[PROTOCOL],
            max_msg_size=most_bytes,
            compress=False,
            heartbeat=_HEARTBEAT_SECONDS,
            timeout=_PARTING_SECONDS,
        )
        self._most_bytes, self._has_refused = most_bytes, False

    async def next_message(self) -> str | bytes | None:
        message = await self.receive()
        if getattr(message.data, "code", None) == WSCloseCode.MESSAGE_TOO_BIG:
            raise TooLarge(self._most_bytes)
        data: str | bytes = message.data
        return data if message.type in (WSMsgType.TEXT, WSMsgType.BINARY) else None

    async def send_message(self, message: str | bytes) -> None:
        if not self._has_refused:
            await (self.send_str(message) if isinstance(message, str) else self.send_bytes(message))

    async def refuse(self, error: Exception) -> None:
        self._has_refused = True
        with contextlib.suppress(ConnectionError, TimeoutError):
            async with asyncio.timeout(_PARTING_SECONDS):
                await self.send_json(refusal_of(error)._asdict())

    async def close(self, *, code: int = WSCloseCode.OK, message: bytes = b"", drain: bool = True) -> bool:
        if code == WSCloseCode.MESSAGE_TOO_BIG and not self.closed:
            await self.refuse(TooLarge(self._most_bytes))
            # Closing while the rest is still coming in would reset the connection, and lose those words.
            await asyncio.sleep(_PARTING_SECONDS)
        return await super().close(code=code, message=message, drain=False)


@contextlib.asynccontextmanager
async def accepted(request: web.Request, most_bytes: int) -> AsyncIterator[Socket]:
    """An error within is sent as the last message, since a page cannot read an HTTP status here."""
    socket = Socket(most_bytes)
    if not socket.can_prepare(request):
        raise InvalidArgument("expected a WebSocket at this path, got a plain request")
    await socket.prepare(request)
    try:
        yield socket
    except Exception as error:
        await socket.refuse(error)
    await socket.close()
