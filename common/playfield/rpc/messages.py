"""From a request's bytes to its message, at a cost that is known and charged first.

Two bytes on the wire can be a whole message in memory, so a large request's fields are counted before it is parsed.
"""

import asyncio
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError, Message

from playfield.errors import InvalidArgument
from playfield.rpc.budget import MIB, Account

TINY_BYTES = 1 << 10
"""A message this small is covered by what its call keeps, so that no overload refuses a health check."""
MOST_TEXT_BYTES = 16 << 10
MOST_FIELDS = 1 << 17

_UNCOUNTED_BYTES = MOST_TEXT_BYTES
_WORST_GROWTH = 48
_FIELD_BYTES = 128
# A number of one byte becomes up to eight, in an array that is grown by doubling.
_PACKED_GROWTH = {FieldDescriptor.CPPTYPE_INT64: 24, FieldDescriptor.CPPTYPE_UINT64: 24}
_USUAL_PACKED_GROWTH = 12
_FIELDS_A_TURN = 256

_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 3: 0, 4: 0, 5: 4}
# gRPC's gzip and deflate. No request begins in any of these ways.
_COMPRESSED = (b"\x1f\x8b", b"\x78\x5e", b"\x78\x9c", b"\x78\xda")
_EITHER_HEADER = zlib.MAX_WBITS | 32
_INFLATE_STEP = 4 << 10


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """The number, and where it ends."""
    value = 0
    for shift in range(0, 70, 7):
        byte = data[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
    raise DecodeError


def field_costs(data: bytes, at: int, end: int, kind: Any) -> Iterator[int]:
    """For each field at any depth, no less than the memory that parsing it takes. No request's type is recursive."""
    while at < end:
        tag, at = _varint(data, at)
        number, wire_type = divmod(tag, 8)
        size, field = 0, None
        if wire_type == _DELIMITED:
            size, at = _varint(data, at)
            field = kind.fields_by_number.get(number)
        elif wire_type == _VARINT:
            _, at = _varint(data, at)
        else:
            size = _FIXED_BYTES[wire_type]
        if at + size > end:
            raise DecodeError
        if field and field.message_type:
            yield _FIELD_BYTES
            yield from field_costs(data, at, at + size, field.message_type)
        else:
            yield _FIELD_BYTES + _payload_cost(field, size)
        at += size


def _payload_cost(field: Any, size: int) -> int:
    if field is None or field.type == FieldDescriptor.TYPE_BYTES:
        return size
    if field.type != FieldDescriptor.TYPE_STRING:
        return size * _PACKED_GROWTH.get(field.cpp_type, _USUAL_PACKED_GROWTH)
    if size > MOST_TEXT_BYTES:
        raise InvalidArgument(f"{field.name}: expected at most {MOST_TEXT_BYTES} bytes, got {size}")
    return size


class Reader:
    """Reads one method's requests. Long work is done in short turns of the event loop, one request at a time."""

    def __init__(self, deserialize: Callable[[bytes], Message], most_bytes: int) -> None:
        self._deserialize, self._most_bytes = deserialize, most_bytes
        self._kind = deserialize(b"").DESCRIPTOR
        self._turn = asyncio.Lock()

    async def read(self, data: bytes, account: Account) -> Message:
        try:
            self._check_size(len(data))
            if data.startswith(_COMPRESSED):
                data = await self._inflate(data, account)
            if len(data) > _UNCOUNTED_BYTES:
                await self._count(data, account)
            elif len(data) > TINY_BYTES:
                account.charge(len(data) * _WORST_GROWTH)
            return self._deserialize(data)
        except (DecodeError, IndexError, KeyError, OverflowError, zlib.error):
            raise InvalidArgument(f"expected a {self._kind.full_name}, got bytes that are not one") from None

    def _check_size(self, size: int) -> None:
        if size > self._most_bytes:
            raise InvalidArgument(f"expected a {self._kind.full_name} of at most {self._most_bytes} bytes, got more")

    async def _inflate(self, data: bytes, account: Account) -> bytes:
        inflater, parts, size = zlib.decompressobj(_EITHER_HEADER), [], 0
        if len(data) > TINY_BYTES:
            account.charge(len(data))
        for start in range(0, len(data), _INFLATE_STEP):
            pending = data[start : start + _INFLATE_STEP]
            while pending and not inflater.eof:
                parts.append(inflater.decompress(pending, min(MIB // 4, self._most_bytes + 1)))
                pending = inflater.unconsumed_tail
                size += len(parts[-1])
                self._check_size(size)
                if size > TINY_BYTES:
                    account.charge(len(parts[-1]))
                await self._give_way()
        parts.append(inflater.flush())
        if not inflater.eof:
            raise DecodeError
        return b"".join(parts)

    async def _give_way(self) -> None:
        async with self._turn:
            await asyncio.sleep(0)

    async def _count(self, data: bytes, account: Account) -> None:
        account.charge(len(data))
        cost = 0
        for fields, field_cost in enumerate(field_costs(data, 0, len(data), self._kind), 1):
            cost += field_cost
            if fields > MOST_FIELDS:
                raise InvalidArgument(f"expected a {self._kind.full_name} of at most {MOST_FIELDS} fields, got more")
            if fields % _FIELDS_A_TURN == 0:
                await self._give_way()
        # The bytes are let go as soon as they are parsed.
        account.charge(max(cost - len(data), 0))
