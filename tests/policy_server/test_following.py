"""A server that follows a trainer, which a script stands in for."""

import asyncio
import contextlib
import hashlib

import grpc
import numpy as np
import pytest

from playfield import AsyncPolicyClient
from playfield.errors import PlayfieldError, Unavailable
from playfield.rpc.security import ClientSecurity, ServerSecurity
from playfield.spec import Version
from playfield.v1.trainer_pb2 import WatchPoliciesResponse
from playfield.v1.trainer_pb2_grpc import TrainerServiceServicer, add_TrainerServiceServicer_to_server
from playfield_policy_server.server import PolicyServer
from playfield_policy_server.settings import ServeSettings
from playfield_policy_server.sources import trainer
from tests.support.policies import fixed_policy

ONE = np.zeros((1, 4, 84, 84), np.uint8)


def piece(data):
    return WatchPoliciesResponse(data=data, sha256=hashlib.sha256(data).digest())


@contextlib.asynccontextmanager
async def following(watch):
    class Script(TrainerServiceServicer):
        async def WatchPolicies(self, request, context):
            await watch(context.write)
            await asyncio.Future()

    script = grpc.aio.server()
    add_TrainerServiceServicer_to_server(Script(), script)
    address = f"127.0.0.1:{script.add_insecure_port('127.0.0.1:0')}"
    await script.start()
    server = PolicyServer(address, ServeSettings(listen="127.0.0.1:0"), ServerSecurity(), ClientSecurity())
    try:
        async with server.running(), AsyncPolicyClient(str(server.address), retries=12) as client:
            yield client
    finally:
        await script.stop(None)


def test_a_call_that_needs_a_refused_policy_is_told_why():
    async def check():
        policies = asyncio.Queue()

        async def watch(write):
            while True:
                await write(piece(await policies.get()))

        async with following(watch) as client:
            policies.put_nowait(fixed_policy(update=1))
            policies.put_nowait(fixed_policy(update=2, weight=np.nan))
            with pytest.raises(PlayfieldError, match=r"trainer's policy cannot be used: .* holds NaN") as caught:
                await client.act(ONE, min_version=Version("run", 1, 2))
            assert caught.value.status == "FAILED_PRECONDITION"
            assert (await client.act(ONE)).version.update == 1
            with pytest.raises(Unavailable):
                await client.act(ONE, min_version=Version("run", 1, 3), timeout=0.7)
            policies.put_nowait(fixed_policy(update=3))
            assert (await client.act(ONE, min_version=Version("run", 1, 3))).version.update == 3

    asyncio.run(check())


@pytest.mark.parametrize("trouble", ["damaged", "slow"])
def test_a_policy_that_did_not_arrive_whole_is_fetched_again(monkeypatch, trouble):
    monkeypatch.setattr(trainer, "_SILENCE_SECONDS", 0.1)
    watches = []

    async def watch(write):
        watches.append(message := piece(fixed_policy()))
        if trouble == "slow":
            await asyncio.sleep(0.2)
        elif len(watches) == 1:
            await write(WatchPoliciesResponse(data=b"damaged", sha256=message.sha256))
            while True:
                await write(WatchPoliciesResponse())
                await asyncio.sleep(0.01)
        await write(message)

    async def check():
        async with following(watch) as client:
            return await client.act(ONE, min_version=Version("run", 1, 0))

    assert asyncio.run(check()).policy == "pong"
    assert len(watches) > 1
