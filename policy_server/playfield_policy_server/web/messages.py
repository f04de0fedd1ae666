"""Messages as JSON, by protobuf's own mapping. A few bytes of JSON can be a whole object, so they are counted first."""

import json
from typing import Any, NoReturn

from google.protobuf import json_format
from google.protobuf.message import Message

from playfield.errors import InvalidArgument
from playfield.rpc.budget import charge

MOST_VALUES, MOST_OBJECTS, MOST_ARRAYS = 1 << 16, 1 << 12, 1 << 16

_VALUE_BYTES, _CONTAINER_BYTES = 40, 240
# As bytes, as text and parsed. One wide character makes a whole text four times as large.
_ASCII_COPIES, _WIDE_COPIES = 3, 9


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON number")


def load_object(data: bytes, most_values: int = MOST_VALUES, advice: str = "") -> dict[str, Any]:
    values, objects, arrays = data.count(b","), data.count(b"{"), data.count(b"[")
    texts = data.count(b'"') // 2
    if values > most_values or objects > MOST_OBJECTS or max(arrays, texts) > MOST_ARRAYS:
        limits = f"{most_values} values, {MOST_OBJECTS} objects, and {MOST_ARRAYS} arrays or strings"
        raise InvalidArgument(f"expected JSON of at most {limits}, got more{advice}")
    copies = _ASCII_COPIES if data.isascii() and b"\\u" not in data else _WIDE_COPIES
    charge(copies * len(data) + values * _VALUE_BYTES + (objects + arrays + texts) * _CONTAINER_BYTES)
    try:
        loaded = json.loads(data.decode("utf-8-sig"), parse_constant=_refuse_constant)
    except (ValueError, RecursionError) as error:
        reason = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise InvalidArgument(f"expected a JSON object, got something else: {reason}") from None
    if not isinstance(loaded, dict):
        raise InvalidArgument(f"expected a JSON object, got {json.dumps(loaded)[:40]}")
    return loaded


def to_wire(fields: dict[str, Any], kind: type[Message]) -> bytes:
    """As gRPC would have brought it, so that it meets the same limits."""
    try:
        return json_format.ParseDict(fields, kind()).SerializeToString()
    except (json_format.ParseError, TypeError, ValueError, OverflowError, RecursionError) as error:
        reason = " ".join(str(error)[:1000].split())
        raise InvalidArgument(f"expected a {kind.DESCRIPTOR.name}: {reason}") from None


def to_json(message: Message) -> str:
    """With every field, so that action 0 is not left out."""
    fields = json_format.MessageToDict(message, always_print_fields_with_no_presence=True)
    return json.dumps(fields, separators=(",", ":"))
