"""What was written against 0.1.0 works with today's server."""

import os
import subprocess
import sys
import tarfile

import pytest

from tests.support.policies import always
from tests.support.processes import ROOT

pytestmark = pytest.mark.slow

CLIENT = """
import sys, numpy as np, playfield
assert playfield.__file__.startswith(sys.argv[2])
for streams in (True, False):
    with playfield.PolicyClient(sys.argv[1], streams=streams, retries=0) as client:
        print(set(client.act(np.zeros((4096 if streams else 2, 4, 84, 84), np.uint8)).actions.tolist()))
        print(client.describe()["pong"].spec.game.observation_shape)
        print(client.play("Pong").step(np.zeros((210, 160, 3), np.uint8), new_game=True).name)
"""
STUBS = """
import sys, grpc
from playfield.v1 import policy_pb2 as pb, policy_pb2_grpc, spec_pb2
assert pb.__file__.startswith(sys.argv[2])
stub = policy_pb2_grpc.PolicyServiceStub(grpc.insecure_channel(sys.argv[1]))
act = pb.ActRequest(observations=spec_pb2.Images(count=1024, data=bytes(1024 * 28224)))
play = pb.PlayRequest(screen=pb.Screen(format="PIXEL_FORMAT_GREY", width=2, height=2, data=bytes(4)))
print(set(stub.Act(act).actions), set(next(stub.ActStream(iter([act]))).actions))
print(stub.Describe(pb.DescribeRequest()).policies[0].spec.game.stack, next(stub.Play(iter([play]))).name)
"""


def test_its_client_and_its_protos(playfield, tmp_path):
    with tarfile.open(ROOT / "tests" / "released" / "0.1.0" / "client.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    (tmp_path / "pong.onnx").write_bytes(always(2))
    server = playfield.serve(tmp_path / "pong.onnx")

    def python(folder, *arguments):
        env = os.environ | {"PYTHONPATH": str(folder)}
        return subprocess.check_output([sys.executable, *arguments], env=env, cwd=folder, text=True, timeout=120)

    stubs = tmp_path / "stubs"
    (stubs / "playfield").mkdir(parents=True)
    (stubs / "playfield" / "__init__.py").touch()
    protos = [f"playfield/v1/{name}.proto" for name in ("policy", "spec")]
    python(stubs, "-m", "grpc_tools.protoc", "-I../protos", "--python_out=.", "--grpc_python_out=.", *protos)
    assert python(stubs, "-c", STUBS, server.address, tmp_path) == "{2} {2}\n4 RIGHT\n"
    assert python(tmp_path / "common", "-c", CLIENT, server.address, tmp_path) == "{2}\n(4, 84, 84)\nRIGHT\n" * 2
