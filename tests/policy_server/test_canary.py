import asyncio
import signal
from collections import Counter

import numpy as np
import pytest

from playfield import AsyncPolicyClient, PolicyClient
from playfield.errors import NotFound, Unavailable
from playfield.files import replace_file
from playfield_policy_server.sources.choice import Choice, parse_choice
from tests.policy_server.test_serving import get
from tests.support.balancers import Fleet
from tests.support.metrics import total
from tests.support.policies import always, game
from tests.support.processes import wait_for

ONE = np.zeros((1, 4, 84, 84), np.uint8)
SCREEN = ONE[0, 0]


@pytest.fixture
def pong(tmp_path):
    """Each revision plays the action of its own number."""
    (folder := tmp_path / "pong").mkdir()
    for revision in (1, 2):
        (folder / f"{revision}.onnx").write_bytes(always(revision))
    return folder


def choose(folder, text):
    replace_file(folder / "current", text.encode(), durable=False)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("7", Choice("7")),
        ("take 2", Choice("take 2")),
        ("# a trial\n8.onnx: 25%\n7=75", Choice("7", {"8": 0.25})),
        ("7 1\n8 1", Choice("7", {"8": 0.5})),
        ("7 1\n8 0", Choice("7")),
        ("7\n8 withdrawn", Choice("7", withdrawn=frozenset("8"))),
        ("8 withdrawn", Choice(withdrawn=frozenset("8"))),
        ("\n", Choice("")),
    ],
)
def test_what_current_may_say(text, expected):
    assert parse_choice(text, ["7", "8", "take 2"]) == expected


@pytest.mark.parametrize("text", ["7\n8", "7 9\n8 -1", "7 0", "7 9\n7 1", "7 9\n8 nan"])
def test_what_current_may_not_say(text):
    choice = parse_choice(text, ["7", "8"])
    assert choice.problem and choice.main == ""


@pytest.mark.slow
def test_a_canary_takes_its_share_of_games_and_is_rolled_back(playfield, pong):
    choose(pong, "1 90\n2 10")
    fleet = Fleet(playfield, "traefik", pong.parent, "--poll-seconds=0.05", running=2)
    replicas = fleet.replicas

    async def step(sessions, **options):
        actions = await asyncio.gather(*(session.step(SCREEN, **options) for session in sessions))
        assert all((action.policy, action.revision) == ("pong", str(action.index)) for action in actions)
        return [action.revision for action in actions]

    async def check():
        async with AsyncPolicyClient(fleet.address, **fleet.options) as client:
            assert (await client.describe())["pong"].shares == pytest.approx({"1": 0.9, "2": 0.1})
            games = [client.play("pong") for _ in range(300)]
            # A few at a time, since a late step is sent again and dealt again.
            began = []
            for first in range(0, 300, 30):
                began += await step(games[first : first + 30], new_game=True)
            assert 0.08 <= began.count("2") / 300 <= 0.12
            assert await step(games) == began
            assert total(replicas, "playfield_games_total", revision="2") >= began.count("2")
            assert total(replicas, "playfield_request_seconds_count", revision="2") >= 2 * began.count("2")
            calls = Counter([(await client.act(ONE)).revision for _ in range(200)])
            assert 0.07 <= calls["2"] / 200 <= 0.13

            choose(pong, "1")
            wait_for(lambda: total(replicas, "playfield_policy_share", revision="1") == 2)
            assert set(await step([client.play() for _ in range(30)], new_game=True)) == {"1"}
            # The third has never served the canary.
            third = fleet.start(2)
            assert third.address
            for replica in replicas:
                replica.signal(signal.SIGKILL)
            assert await step(games) == began
            assert await step(games) == began

            requests_before = total([third], "playfield_policy_calls_total")
            choose(pong, "1\n2 withdrawn")
            while "2" in (await client.describe())["pong"].revisions:
                await asyncio.sleep(0.02)
            assert set(await step(games)) == {"1"}
            moved = total([third], "playfield_moved_games_total")
            # A client sends a late step again, and a replica cannot know that it has counted that game.
            resent = total([third], "playfield_policy_calls_total") - requests_before - len(games)
            assert began.count("2") <= moved <= began.count("2") + resent

    asyncio.run(check())


@pytest.mark.slow
def test_a_folder_fills_and_changes_under_a_game(playfield, tmp_path):
    server = playfield.serve(tmp_path, "--poll-seconds=0.02", "--http=127.0.0.1:0")
    with PolicyClient(server.address, retries=0) as client, client.play() as session:

        def shares():
            return client.describe()["pong"].shares

        assert (get(server.http + "/livez")[0], get(server.http + "/readyz")[0]) == (200, 503)
        with pytest.raises(Unavailable):
            client.act(ONE)
        (pong := tmp_path / "pong").mkdir()
        replace_file(pong / "1.onnx", always(1))
        wait_for(lambda: get(server.http + "/readyz")[0] == 200)
        assert session.step(SCREEN, new_game=True).revision == "1"

        replace_file(pong / "2.onnx", always(2))
        wait_for(lambda: shares() == {"2": 1})
        assert session.step(SCREEN).revision == "1"
        (pong / "1.onnx").unlink()
        wait_for(lambda: session.step(SCREEN).revision == "2")

        choose(pong, "2 2\n3 1\n4 1\n5 1")
        server.expect("gives a share to 5.onnx: No such file")
        replace_file(pong / "3.onnx", b"corrupt")
        replace_file(pong / "4.onnx", always(1, game("breakout")))
        replace_file(pong / "5.onnx", always(5))
        server.expect("revision 4 of pong gets no share")
        wait_for(lambda: shares() == {"2": 0.8, "5": 0.2})
        # Five parts, which one revision must answer.
        assert len(set(client.act(np.zeros((4096, 4, 84, 84), np.uint8)).actions)) == 1
        choose(pong, "2\n5")
        server.expect("each line needs a revision and its weight")
        assert shares() == {"2": 0.8, "5": 0.2}
        with PolicyClient(playfield.serve(tmp_path).address) as of_a_new_replica:
            assert of_a_new_replica.act(ONE).revision == "2"
        choose(pong, "5\n2 withdrawn")
        wait_for(lambda: session.step(SCREEN).revision == "5")
    with PolicyClient(server.address, revision="2") as client, pytest.raises(NotFound):
        client.act(ONE)
