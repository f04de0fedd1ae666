"""Plays Pong from a plain Gymnasium loop, with stubs made from the .proto files and no Playfield code.

pip install grpcio-tools gymnasium ale-py
mkdir -p stubs
python -m grpc_tools.protoc -I protos --python_out=stubs --grpc_python_out=stubs protos/playfield/v1/*.proto
touch stubs/playfield/__init__.py  # so that the stubs hide Playfield, if that is installed too
PYTHONPATH=stubs python examples/gymnasium_harness.py 127.0.0.1:50051 [CA.pem]
"""

import queue
import sys
import time
from pathlib import Path

import ale_py
import grpc
import gymnasium

from playfield.v1 import policy_pb2 as pb
from playfield.v1.policy_pb2_grpc import PolicyServiceStub

LASTING = {"INVALID_ARGUMENT", "NOT_FOUND", "FAILED_PRECONDITION", "UNAUTHENTICATED"}


class Session:
    def __init__(self, channel):
        self.stub, self.replies, self.history = PolicyServiceStub(channel), None, []
        self.revision = ""

    def decide(self, screens, new_game=False):
        """`screens` are the last one or two, oldest first."""
        encoded = [
            pb.Screen(data=rgb.tobytes(), format="PIXEL_FORMAT_RGB", height=len(rgb), width=len(rgb[0]))
            for rgb in screens
        ]
        now = {"screen": encoded[-1], "previous_screen": encoded[0] if len(encoded) > 1 else None}
        self.history = [] if new_game else self.history
        for attempt in range(10):
            request = pb.PlayRequest(game="Pong", new_game=new_game, **now)
            if not self.replies:
                self.requests = queue.SimpleQueue()
                self.replies = self.stub.Play(iter(self.requests.get, None))
                request.history.extend(self.history)
                request.game_revision = "" if new_game else self.revision
            self.requests.put(request)
            try:
                reply = next(self.replies)
            except grpc.RpcError as error:
                if error.code().name in LASTING:
                    raise
                self.requests.put(None)
                self.replies = None
                time.sleep(0.1 * attempt)
            else:
                self.history = [*self.history, pb.EarlierScreens(**now)][-reply.history :]
                self.revision = reply.revision
                return reply
        raise ConnectionError("no policy server answers")


def main(address, ca=None):
    gymnasium.register_envs(ale_py)
    # The harness repeats actions, so the env must not. In the full action space, an action is its ALE code.
    env = gymnasium.make("ALE/Pong-v5", frameskip=1, repeat_action_probability=0, full_action_space=True)
    channel = (
        grpc.secure_channel(address, grpc.ssl_channel_credentials(Path(ca).read_bytes()))
        if ca
        else grpc.insecure_channel(address)
    )
    with channel:
        session, score, replica = Session(channel), 0, None
        env.reset(seed=0)
        # In training, every game begins with one frame of FIRE.
        action = session.decide([env.step(ale_py.Action.FIRE.value)[0]], new_game=True)
        while True:
            if action.replica != replica:
                replica = action.replica
                print("playing on replica", replica, flush=True)
            screens = []
            for _ in range(action.repeat):
                screen, reward, terminated, truncated, _ = env.step(action.ale_code)
                screens.append(screen)
                score += reward
                if terminated or truncated:
                    print("score", score)
                    return
            action = session.decide(screens[-2:])


if __name__ == "__main__":
    main(*sys.argv[1:])
