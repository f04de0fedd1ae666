"""The Open Inference Protocol's own JSON, and Triton's binary tensors, to and from its gRPC messages."""

import array
import itertools
import json
from typing import Any, NamedTuple

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from playfield.errors import InvalidArgument
from playfield.v1 import open_inference_pb2 as pb
from playfield_policy_server.web.messages import load_object, to_wire

HEADER_LENGTH = "Inference-Header-Content-Length"
MOST_NUMBERS = 1 << 21

_ARRAY_CODES = {"BOOL": "B", "UINT8": "B", "INT8": "b", "INT32": "i", "INT64": "q", "FP32": "f", "FP64": "d"}
_PARAMETER_FIELDS = {bool: "bool_param", int: "int64_param", float: "double_param", str: "string_param"}
_MOST_TENSORS = 64


class Asked(NamedTuple):
    header: bytes
    """An InferenceRequest with no tensor's contents."""
    contents: list[bytes]
    binary_outputs: dict[str, bool]
    binary_by_default: bool


def _objects(owner: dict[str, Any], key: str) -> list[dict[str, Any]]:
    listed = owner.get(key) or []
    if not (isinstance(listed, list) and len(listed) <= _MOST_TENSORS and set(map(type, listed)) <= {dict}):
        raise InvalidArgument(f"{key}: expected a list of at most {_MOST_TENSORS} objects")
    return listed


def _take_parameter(owner: dict[str, Any], name: str, kind: type) -> Any:
    """Takes out a parameter that is HTTP's own, and leaves the rest as the gRPC message has them."""
    parameters = owner.get("parameters") or {}
    if not (isinstance(parameters, dict) and all(type(value) in _PARAMETER_FIELDS for value in parameters.values())):
        raise InvalidArgument("parameters: expected an object of booleans, numbers and strings")
    taken = parameters.pop(name, None)
    if taken is not None and type(taken) is not kind:
        raise InvalidArgument(f"parameter {name}: expected {kind.__name__}, got {json.dumps(taken)[:40]}")
    # KServe's and MLServer's clients name the Python type that they encoded.
    parameters.pop("content_type", None)
    owner["parameters"] = {key: {_PARAMETER_FIELDS[type(value)]: value} for key, value in parameters.items()}
    return taken


def _packed(tensor: dict[str, Any], values: Any) -> bytes:
    name, datatype = str(tensor.get("name"))[:100], str(tensor.get("datatype"))[:20]
    if datatype not in _ARRAY_CODES:
        raise InvalidArgument(f"{name}: expected a datatype of {', '.join(_ARRAY_CODES)}, got {datatype}")
    if not isinstance(values, list):
        raise InvalidArgument(f"{name}: expected a list as its data, or the parameter binary_data_size")
    while values and all(type(value) is list for value in values):
        if len(set(map(len, values))) > 1:
            raise InvalidArgument(f"{name}: expected rows of one length, got several lengths")
        values = list(itertools.chain.from_iterable(values))
    try:
        return array.array(_ARRAY_CODES[datatype], values).tobytes()
    except (TypeError, OverflowError) as error:
        raise InvalidArgument(f"{name}: expected numbers that fit {datatype}, but {error}") from None


def _header_length(declared: str | None, body: bytes) -> int:
    if declared is None:
        return len(body)
    if not (declared.isdecimal() and len(declared) < 20 and int(declared) <= len(body)):
        raise InvalidArgument(f"{HEADER_LENGTH}: expected a number up to {len(body)}, got {declared[:40]!r}")
    return int(declared)


def read_request(body: bytes, header_length: str | None, model: str, version: str) -> Asked:
    at = _header_length(header_length, body)
    fields = load_object(body[:at], MOST_NUMBERS, "; send tensors as binary data")
    contents = []
    for tensor in _objects(fields, "inputs"):
        size, values = _take_parameter(tensor, "binary_data_size", int), tensor.pop("data", None)
        if size is None:
            contents.append(_packed(tensor, values))
        elif 0 <= size <= len(body) - at:
            contents.append(body[at : at + size])
            at += size
        else:
            raise InvalidArgument(f"binary_data_size: expected at most the {len(body) - at} bytes left, got {size}")
    if at < len(body):
        raise InvalidArgument(f"expected the body to end after its tensors, got {len(body) - at} more bytes")

    binary_by_default = bool(_take_parameter(fields, "binary_data_output", bool))
    binary_outputs = {}
    for output in _objects(fields, "outputs"):
        if (is_binary := _take_parameter(output, "binary_data", bool)) is not None:
            binary_outputs[str(output.get("name"))] = is_binary
    header = to_wire(fields | {"model_name": model, "model_version": version}, pb.InferenceRequest)
    return Asked(header, contents, binary_outputs, binary_by_default)


def write_reply(reply: pb.InferenceResponse, asked: Asked) -> tuple[bytes, list[bytes]]:
    """The JSON, and the tensors that follow it."""
    outputs, binary = [], []
    for tensor, contents in zip(reply.outputs, reply.raw_output_contents, strict=True):
        output = plain(tensor)
        if asked.binary_outputs.get(tensor.name, asked.binary_by_default):
            output["parameters"] = {"binary_data_size": len(contents)}
            binary.append(contents)
        else:
            output["data"] = array.array(_ARRAY_CODES[tensor.datatype], contents).tolist()
        outputs.append(output)
    fields = {
        "model_name": reply.model_name,
        "model_version": reply.model_version,
        **({"id": reply.id} if reply.id else {}),
        "parameters": {name: value.ListFields()[0][1] for name, value in reply.parameters.items()},
        "outputs": outputs,
    }
    return json.dumps(fields, separators=(",", ":")).encode(), binary


def plain(message: Message) -> dict[str, Any]:
    """Unlike protobuf's JSON, this protocol's keeps the fields' names, and has 64-bit numbers as numbers."""
    fields: dict[str, Any] = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.message_type and field.message_type.GetOptions().map_entry:
            fields |= {field.name: {key: plain(item) for key, item in value.items()}} if value else {}
        elif field.is_repeated:
            fields[field.name] = [_plain_value(field, item) for item in value]
        elif not field.message_type or message.HasField(field.name):
            fields[field.name] = _plain_value(field, value)
    return fields


def _plain_value(field: Any, value: Any) -> Any:
    if field.type == FieldDescriptor.TYPE_ENUM:
        return field.enum_type.values_by_number[value].name.removeprefix("INFERENCE_DATA_")
    return plain(value) if field.message_type else value
