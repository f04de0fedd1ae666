"""Writes the Python stubs, and a copy of the protos for the wheel, under the folder given. `make protos` runs this.

protoc's output refuses any protobuf or grpcio older than the generator, though it uses nothing new of either. A game
brings its own versions, so those checks are taken out, and CI runs the client on the oldest that it allows.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

PROTOS = Path(__file__).parent

_VERSION_CHECKS = (
    r"from google\.protobuf import runtime_version as _runtime_version\n",
    r"(?s)_runtime_version\.ValidateProtobufRuntimeVersion\(.*?\n\)\n",
    r"import warnings\n",
    r"(?s)GRPC_GENERATED_VERSION = .*?\n    \)\n",
    # grpcio knows this argument only from 1.63.
    r",\s+_registered_method=True",
)


def generate(out: Path) -> None:
    sources = sorted(PROTOS.glob("playfield/v1/*.proto"))
    outputs = [f"--python_out={out}", f"--grpc_python_out={out}"]
    outputs += [f"--mypy_out=quiet:{out}", f"--mypy_grpc_out=quiet:{out}"]
    subprocess.run([sys.executable, "-m", "grpc_tools.protoc", f"-I{PROTOS}", *outputs, *sources], check=True)
    folder = out / "playfield" / "v1"
    for source in sources:
        shutil.copyfile(source, folder / source.name)
    for stub in folder.glob("*_pb2*.py"):
        text = stub.read_text()
        for pattern in _VERSION_CHECKS:
            text = re.sub(pattern, "", text)
        stub.write_text(text)


if __name__ == "__main__":
    generate(Path(sys.argv[1]))
