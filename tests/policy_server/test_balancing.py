import asyncio
import contextlib
import queue
import signal
from collections import Counter

import grpc
import numpy as np
import pytest

from playfield import AsyncPolicyClient, PolicyClient
from playfield.errors import InvalidArgument
from playfield.v1 import policy_pb2 as pb
from playfield.v1.policy_pb2_grpc import PolicyServiceStub
from playfield.v1.spec_pb2 import Images
from tests.support.balancers import BALANCERS_FOR_LONG_TESTS, Fleet
from tests.support.policies import fixed_policy

pytestmark = pytest.mark.parametrize("balancer", BALANCERS_FOR_LONG_TESTS)


@pytest.fixture
def policy(tmp_path):
    (tmp_path / "echo.onnx").write_bytes(fixed_policy())
    return tmp_path / "echo.onnx"


class Callers:
    """Each checks that it gets its own rows. Any failed call fails the test."""

    def __init__(self, client, sizes):
        self.replies = []
        self._tasks = [asyncio.create_task(self._call(client, index, size)) for index, size in enumerate(sizes)]
        self._stopping = False

    async def _call(self, client, index, size):
        batch = np.zeros((size, 4, 84, 84), np.uint8)
        batch[:, 0, 0, 0] = (index + np.arange(size)) % 256
        while not self._stopping:
            reply = await client.act(batch)
            assert reply.values.tolist() == batch[:, 0, 0, 0].tolist()
            self.replies.append((index, reply.replica))
            await asyncio.sleep(0.01)

    async def until(self, condition):
        """`condition` sees the replies by replica, since every caller was last answered at least once more."""
        async with asyncio.timeout(60):
            while True:
                self.replies.clear()
                while len({index for index, _ in self.replies}) < len(self._tasks) or len(self.replies) < 200:
                    for task in self._tasks:
                        assert not task.done(), task.exception()
                    await asyncio.sleep(0.02)
                if condition(Counter(replica for _, replica in self.replies)):
                    return

    async def stop(self):
        self._stopping = True
        await asyncio.gather(*self._tasks)


def test_replicas_come_and_go_and_no_call_fails(playfield, balancer, policy):
    fleet = Fleet(playfield, balancer, policy, running=2)

    def has_its_share(shares):
        return shares["2"] > shares.total() / 5

    async def check():
        async with AsyncPolicyClient(fleet.address, **fleet.options) as client:
            callers = Callers(client, [32] * 12)
            await callers.until(lambda shares: shares.keys() == {"0", "1"})
            for number in (signal.SIGTERM, signal.SIGKILL, signal.SIGSTOP):
                third = fleet.start(2)
                await callers.until(has_its_share)
                third.signal(number)
                await callers.until(lambda shares: "2" not in shares)
                if number == signal.SIGTERM:
                    assert await asyncio.to_thread(third.wait) == 0
            third.signal(signal.SIGCONT)
            await callers.until(has_its_share)
            await callers.stop()

    asyncio.run(check())


def test_mixed_callers_get_their_own_rows_and_a_long_stream_passes(playfield, balancer, policy):
    fleet = Fleet(playfield, balancer, policy)

    async def check():
        async with AsyncPolicyClient(fleet.address, **fleet.options) as client:
            callers = Callers(client, [1024, *([1, 2, 3, 7, 16, 17, 33, 64, 1] * 7)])
            await callers.until(lambda shares: len(shares) == 3)
            await callers.stop()

    asyncio.run(check())
    if fleet.options:
        channel = grpc.secure_channel(fleet.address, grpc.ssl_channel_credentials(fleet.options["tls_ca"].read_bytes()))
    else:
        channel = grpc.insecure_channel(fleet.address.split(",")[0])
    raw, requests = pb.ActRequest(observations=Images(count=200, data=bytes(200 * 28224))), queue.SimpleQueue()
    with contextlib.closing(channel):
        replies = PolicyServiceStub(channel).ActStream(iter(requests.get, None))
        for _ in range(19):  # 107 MB
            requests.put(raw)
            assert len(next(replies).actions) == 200
        requests.put(None)
        assert list(replies) == []
        assert len(PolicyServiceStub(channel).Act(raw).actions) == 200


def test_an_error_on_an_open_stream_reaches_the_caller(playfield, balancer, policy):
    fleet, screen = Fleet(playfield, balancer, policy, running=1, spare=False), np.zeros((84, 84), np.uint8)
    # HAProxy loses a stream's status, so there it takes the retry, which is unary.
    with PolicyClient(fleet.address, retries=int(balancer == "haproxy"), timeout=10, **fleet.options) as client:
        client.act(np.zeros((1, 4, 84, 84), np.uint8))
        with pytest.raises(InvalidArgument, match="expected shape"):
            client.act(np.zeros((1, 4, 80, 84), np.uint8))
        session = client.play()
        session.step(screen, new_game=True)
        with pytest.raises(InvalidArgument, match="PNG"):
            session.step(b"not a picture")
