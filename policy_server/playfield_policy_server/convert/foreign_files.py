"""Reads a foreign model with the weights that lie beside it. Only the offline command may: a server never does."""

import zipfile
from pathlib import Path
from typing import NamedTuple

import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper

from playfield.errors import InvalidArgument, first_line


class ForeignFile(NamedTuple):
    data: bytes
    """The model, with its weights inside."""
    weight_files: set[Path]


def read_foreign(path: Path) -> ForeignFile:
    data = path.read_bytes()
    try:
        model = onnx.ModelProto.FromString(data)
    except DecodeError:
        if zipfile.is_zipfile(path):
            raise InvalidArgument(
                "it is a zip archive, as torch and Stable-Baselines3 save; export it to ONNX"
            ) from None
        return ForeignFile(data, set())
    constants = [attribute.t for node in model.graph.node for attribute in node.attribute]
    external = filter(external_data_helper.uses_external_data, [*model.graph.initializer, *constants])
    weight_files = {_take_in(tensor, path.parent) for tensor in external}
    return ForeignFile(model.SerializeToString(), weight_files)


def _take_in(tensor: onnx.TensorProto, folder: Path) -> Path:
    location = {entry.key: entry.value for entry in tensor.external_data}.get("location", "")
    file = folder / location
    try:
        if file.parent != folder or file.is_symlink():
            raise InvalidArgument(f"its weights are in {location!r}, and only a plain file beside the model is read")
        if not file.is_file():
            raise InvalidArgument(f"its weights are in {location!r}, which is missing; put that file beside the model")
        external_data_helper.load_external_data_for_tensor(tensor, str(folder))
    except InvalidArgument:
        raise
    except (OSError, ValueError, OverflowError, onnx.checker.ValidationError) as error:
        raise InvalidArgument(f"its weights cannot be read from {location!r}: {first_line(error)}") from None
    tensor.data_location = onnx.TensorProto.DEFAULT
    del tensor.external_data[:]
    return file
