import asyncio
import random
import selectors
from types import SimpleNamespace

import pytest

from playfield.data.rollout import Rollout
from playfield.errors import Unavailable
from playfield.spec import Version
from playfield_trainer.config.resolve import new_config
from playfield_trainer.run.progress import Progress, Start
from playfield_trainer.service.intake import Intake
from playfield_trainer.service.publisher import Publisher
from playfield_trainer.service.roster import SEEDS_A_CLIENT, Roster
from tests.support.policies import blank_rollout, game
from tests.support.toys import SMALL


def rollouts(count, update, ends=False):
    return [Rollout.decode(blank_rollout(game(**SMALL), 2, update, ends), game(**SMALL), 2)] * count


class VirtualClock(selectors.DefaultSelector):
    """A loop with this selector never sleeps: its time jumps to the next timer."""

    now = 0.0

    def select(self, timeout=None):
        self.now += timeout or 0
        return super().select(0)


def simulate(*arguments):
    clock = VirtualClock()
    with (
        asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(clock)) as runner,
        pytest.MonkeyPatch.context() as patch,
    ):
        runner.get_loop().time = lambda: clock.now
        patch.setattr("playfield_trainer.service.intake.time", SimpleNamespace(monotonic=lambda: clock.now))
        return runner.run(play_and_learn(*arguments))


async def play_and_learn(max_lag, clients, updates):
    """`clients` are (group size, seconds a rollout). Returns the lags learned, the totals and the seconds taken."""
    intake, roster, lags = Intake(8, max_lag), Roster(Version("run", 1), 0), []

    async def play(size, seconds):
        client = roster.join("")
        while True:
            if (update := await intake.acquire(client, 0, size, 1)) is not None:
                await asyncio.sleep(seconds)
                intake.deliver(client, 0, rollouts(size, update))

    intake.published(0)
    tasks = [asyncio.create_task(play(*client)) for client in clients]
    began = asyncio.get_running_loop().time()
    while intake.update < updates:
        if taken := await intake.take():
            assert len(taken[0]) == 8
            lags += [intake.update - int(rollout.updates[0]) for rollout in taken[0]]
            await asyncio.sleep(0.004)
            intake.count_learned()
            intake.published(intake.update + 1)
    for task in tasks:
        task.cancel()
    return lags, roster.totals, asyncio.get_running_loop().time() - began


@pytest.mark.parametrize("max_lag", [0, 1, 3])
@pytest.mark.parametrize("sizes", [[8], [4, 4], [2] * 20, [4, 2, 1, 1]])
def test_pacing_bounds_lag_without_waste(max_lag, sizes):
    lags, totals, _ = simulate(max_lag, [(size, 0) for size in sizes], 12)
    assert max(lags) == max_lag
    assert totals["stale"] == 0
    assert totals["sent"] == totals["learned"] + totals["pending"]


def test_groups_that_do_not_fit_a_batch_still_make_progress():
    lags, totals, _ = simulate(0, [(5, 0), (5, 0)], 5)
    assert set(lags) == {0}
    assert totals["sent"] == totals["learned"] + totals["pending"] + totals["stale"]


@pytest.mark.parametrize("slow_seconds", [0.9, 3600])
def test_a_slow_or_dead_client_holds_the_others_up_only_once(slow_seconds):
    _, totals, seconds = simulate(0, [(4, slow_seconds), (4, 0.005)], 100)
    assert totals["learned"] == 100 * 8 * 2
    # Waiting out its permit at every update would take 50 s.
    assert seconds < 3


def test_games_in_stale_rollouts_count_and_a_full_queue_pushes_back():
    async def check():
        intake, client = Intake(2, 1), Roster(Version(), 0).join("")
        intake.published(5)
        intake.deliver(client, 0, rollouts(2, 3, ends=True))
        intake.deliver(client, 0, rollouts(2, 4))
        intake.deliver(client, 0, rollouts(2, 5))
        with pytest.raises(Unavailable, match="full"):
            intake.deliver(client, 0, rollouts(2, 5))
        batch, endings = await intake.take()
        scores = [ending.score for ending in endings]
        assert ([rollout.updates[0] for rollout in batch], scores, client.steps["stale"]) == ([4, 4], [2, 2], 4)

    asyncio.run(check())


def test_sequence_numbers_may_come_in_any_order():
    client, numbers = Roster(Version(), 0).join(""), list(range(1, 300))
    random.Random(0).shuffle(numbers)
    for number in numbers:
        assert not client.has_sent(number)
        client.mark_sent(number)
    assert all(map(client.has_sent, numbers))


def test_seed_ranges_never_overlap():
    rosters = [Roster(Version("run", incarnation), seed) for incarnation in (1, 2) for seed in (0, 1, 2)]
    seeds = {roster.join("").first_seed for roster in rosters for _ in range(50)}
    assert len(seeds) == 300
    assert all(seed % SEEDS_A_CLIENT == 0 and seed < 2**31 for seed in seeds)


def test_a_slow_watcher_skips_to_the_newest_policy():
    async def watch():
        publisher = Publisher()
        publisher.publish(b"a" * 300_000)
        watcher = publisher.watch()
        seen = [await anext(watcher)]
        publisher.publish(b"b")
        publisher.publish(b"c")
        publisher.close()
        return [(chunk.data[:1], bool(chunk.sha256)) for chunk in seen + [chunk async for chunk in watcher]]

    assert asyncio.run(watch()) == [(b"a", False), (b"a", True), (b"c", True)]


def test_a_target_is_not_reached_on_the_short_games_that_end_first():
    """Of 64 emulators, 20 win at once. The others take 300 steps."""
    run, progress, start = new_config({"target_score": 50}).run, Progress(steps=1280), Start()
    for _ in range(20):
        progress.add_game(100)
    progress.score_is_fair = start.is_over(64 * 20, [15] * 20)
    assert not progress.reaches_end(run)
    progress.score_is_fair = start.is_over(64 * 280, [300] * 44)
    assert progress.reaches_end(run)
