import asyncio
from collections import Counter

import numpy as np
import pytest

from playfield import AsyncPolicyClient
from playfield.errors import Unavailable
from playfield.rpc.budget import MIB, Account, Budget
from playfield.rpc.callers import Caller
from playfield.rpc.visits import Party
from playfield_policy_server.inference.fairness import Backlog, Turns
from tests.support.balancers import Fleet
from tests.support.processes import PONG, soak


def test_names_take_turns_and_so_do_their_clients():
    turns = Turns()
    for item in ("a1", "a1", "a1", "a2", "a3", "b1", "b1"):
        turns.add(Party(*item), item)
    turns.put_back(Party(*"a1"), turns.take())
    assert [turns.take() for _ in range(7)] == ["a1", "b1", "a2", "b1", "a3", "a1", "a1"]
    assert not turns


def test_a_flood_under_ever_new_ids_is_bounded_and_leaves_room_for_another_name():
    backlog, budget = Backlog(100), Budget(192 * MIB)
    for client in range(1000):
        party = Party("flood", str(client))
        if backlog.has_room(party):
            backlog.add(party, 10)
        with pytest.raises(Unavailable):
            while True:
                Account(budget, Caller(0, True), party).charge(MIB // 4)
    assert backlog.total == 210
    assert backlog.has_room(Party("light"))
    Account(budget, Caller(0, True), Party("light")).charge(MIB)


@pytest.mark.slow
@pytest.mark.parametrize("balancer", ["traefik", *soak("nginx")])
def test_a_light_caller_loses_nothing_beside_a_flood(playfield, balancer, tmp_path):
    (tokens := tmp_path / "tokens").write_text("flood loud\nlight quiet")
    flags = ["--policy-token-file", tokens, "--max-queue=128", "--threads=1"]
    fleet, refused = Fleet(playfield, balancer, PONG, *flags, running=1, spare=False), Counter()

    def client(token):
        return AsyncPolicyClient(fleet.address, token=token, retries=0, merge=False, **fleet.options)

    async def flood(caller, rows):
        while True:
            try:
                await caller.act(np.zeros((rows, 4, 84, 84), np.uint8))
            except Unavailable as error:
                refused[rows] += "overloaded" in str(error)
                await asyncio.sleep(0.01)

    async def check():
        async with client("loud") as heavy, client("quiet") as other_name, client("loud") as same_name:
            floods = [asyncio.create_task(flood(heavy, rows)) for rows in (16, 64) for _ in range(40)]
            async with asyncio.timeout(120):
                rounds = 0
                while rounds < 10 or min(refused[16], refused[64]) < 100:
                    rounds += 1
                    for light in (other_name, same_name):
                        for rows in (1, 32):
                            await light.act(np.zeros((rows, 4, 84, 84), np.uint8))
            for task in floods:
                task.cancel()

    asyncio.run(check())
