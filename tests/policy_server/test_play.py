import asyncio
import json
import signal
import struct
import time

import cv2
import grpc
import numpy as np
import pytest

from playfield import AsyncPolicyClient, PolicyClient, load
from playfield.errors import PlayfieldError, Unauthenticated
from playfield.v1 import policy_pb2 as pb
from playfield.v1.policy_pb2_grpc import PolicyServiceStub
from playfield_env_client.emulators import Emulators
from tests.support.policies import always, fixed_policy, game
from tests.support.processes import PONG, rows, run, wait_for
from tests.support.screens import asymmetric_screen, bare_emulator, hold, restart
from tests.support.toys import Match

SEEN = {
    "pong": {"name": "pong"},
    "breakout": {"name": "breakout"},
    "pacman": {"name": "ms_pacman"},
    "pal": {"name": "laser_gates"},
    "colour": {"name": "seaquest", "color": True, "frame_height": 80, "frame_width": 64, "stack": 2},
}
TO = {"RGBA": cv2.COLOR_RGB2RGBA, "BGR": cv2.COLOR_RGB2BGR, "BGRA": cv2.COLOR_RGB2BGRA, "GREY": cv2.COLOR_RGB2GRAY}


def screen(rgb, format="RGB", padding=0, bottom_up=False):
    rgb = np.ascontiguousarray(rgb[::-1]) if bottom_up else rgb
    if format == "PNG":
        return pb.Screen(
            data=cv2.imencode(".png", rgb[..., ::-1])[1].tobytes(), format="PIXEL_FORMAT_PNG", bottom_up=bottom_up
        )
    pixels = (cv2.cvtColor(rgb, TO[format]) if format in TO else rgb).reshape(len(rgb), -1)
    return pb.Screen(
        data=np.pad(pixels, [(0, 0), (0, padding)], constant_values=255).tobytes(),
        format=f"PIXEL_FORMAT_{format}",
        width=rgb.shape[1],
        height=rgb.shape[0],
        stride=pixels.shape[1] + padding if padding else 0,
        bottom_up=bottom_up,
    )


@pytest.fixture(scope="module")
def server(shared_playfield, tmp_path_factory):
    folder = tmp_path_factory.mktemp("policies")
    for policy, settings in SEEN.items():
        (folder / f"{policy}.onnx").write_bytes(fixed_policy(game(**settings)))
    return shared_playfield.serve(folder)


@pytest.fixture
def stub(server):
    with grpc.insecure_channel(server.address) as channel:
        yield PolicyServiceStub(channel)


@pytest.mark.parametrize("policy", SEEN)
def test_raw_screens_give_the_env_clients_observations(stub, policy):
    spec, rng = game(**SEEN[policy], noop_max=0, max_frames=400), np.random.default_rng(0)
    emulators, ale = Emulators(spec, 1), bare_emulator(spec.name)
    emulators.reset(0)
    steps, expected, ended = [], [], True
    while len(steps) < 150:
        if ended:
            restart(ale)
            steps.append([ale.getScreenRGB()])
            expected.append(emulators.observations.tobytes())
        action = rng.integers(len(spec.actions), size=1)
        outcome, screens = emulators.step(action), hold(ale, spec.actions[action[0]].ale_code)[1]
        if not (ended := outcome.truncated[0] or outcome.terminated[0]):
            steps.append(screens)
            expected.append(emulators.observations.tobytes())
    assert sum(len(screens) == 1 for screens in steps) >= 2

    # A harness that makes its own grey with OpenCV is a level off on one PAL colour.
    greys_alike = not spec.color and policy != "pal"
    for index, format in enumerate(["RGB", "BGR", "RGBA", "BGRA", "PNG", *(["GREY"] if greys_alike else [])]):
        requests = (
            pb.PlayRequest(
                policy=policy,
                new_game=len(screens) == 1,
                return_observation=True,
                **{
                    name: screen(rgb, format, 5 * (index % 3), index % 2)
                    for name, rgb in zip(("screen", "previous_screen"), screens, strict=False)
                },
            )
            for screens in steps
        )
        assert [
            reply.observation.data == wanted for reply, wanted in zip(stub.Play(requests), expected, strict=True)
        ] == [True] * len(steps)


@pytest.mark.parametrize("policy", ["pong", "colour"])
def test_every_format_of_an_asymmetric_screen_and_the_stateless_form(server, stub, policy):
    screens = [asymmetric_screen(seed, 600, 801) for seed in range(5)]
    with (
        PolicyClient(server.address, policy=policy) as client,
        client.play(observation=True, probabilities=True) as session,
    ):
        last = [session.step(rgb, new_game=rgb is screens[0], seed=3) for rgb in screens][-1]
        flipped = client.play(pixel_format="BGR", bottom_up=True, observation=True).step(screens[-1][::-1, :, ::-1])
    np.testing.assert_array_equal(flipped.observation[-1], last.observation[-1])
    np.testing.assert_allclose(last.probabilities, 1 / len(last.probabilities))
    assert (last.name, last.ale_code, last.repeat) == (*game(**SEEN[policy]).actions[last.index], 4)
    for format in ["RGB", "BGR", "RGBA", "BGRA", "PNG"]:
        *history, newest = (screen(rgb, format, 3, bottom_up=True) for rgb in screens)
        earlier = [pb.EarlierScreens(screen=item) for item in history]
        reply = stub.PlayOnce(
            pb.PlayRequest(policy=policy, screen=newest, history=earlier, return_observation=True, seed=3)
        )
        assert (reply.observation.data, reply.index) == (last.observation.tobytes(), last.index)


def test_mistakes_get_a_clear_status_and_harm_no_other_session(server, stub):
    small, large = screen(asymmetric_screen(0)), screen(asymmetric_screen(0, 50, 60))
    png = screen(asymmetric_screen(0), "PNG").data
    start, end = {"screen": small, "new_game": True}, {"terminated": True}

    def as_png(data):
        return {"screen": pb.Screen(format="PIXEL_FORMAT_PNG", data=data)}

    with PolicyClient(server.address, policy="pong", retries=0) as client, client.play() as bystander:
        for messages, status, complaint in [
            ([start | end], "INVALID_ARGUMENT", "at least one step"),
            ([end], "INVALID_ARGUMENT", "no game is under way, got an end"),
            ([start, end, end], "INVALID_ARGUMENT", "no game is under way, got an end"),
            ([start, end, {"screen": small}], "INVALID_ARGUMENT", "no game is under way, got a step"),
            ([{}], "INVALID_ARGUMENT", "screen: expected one"),
            (
                [start, {"screen": large}, {"screen": small, "previous_screen": large}],
                "INVALID_ARGUMENT",
                "expected 131 x 97 like",
            ),
            (
                [{"screen": pb.Screen(format=1, width=4, height=4, data=b"abc")}],
                "INVALID_ARGUMENT",
                "expected 48 bytes",
            ),
            (
                [{"screen": pb.Screen(format=1, width=4, height=1, stride=5)}],
                "INVALID_ARGUMENT",
                "stride of at least 12",
            ),
            ([{"screen": pb.Screen(width=1, height=1, data=b"a")}], "INVALID_ARGUMENT", "format"),
            (
                [as_png(png[:16] + struct.pack(">II", 60_000, 60_000) + png[24:])],
                "INVALID_ARGUMENT",
                "got 60000 x 60000",
            ),
            ([as_png(png[:999])], "INVALID_ARGUMENT", "corrupt or cut short"),
            ([start | {"reward": np.nan}], "INVALID_ARGUMENT", "finite"),
            ([start | {"game": "Breakout"}], "FAILED_PRECONDITION", "plays 'Breakout', but policy pong plays pong"),
            ([start, {"screen": small, "reward": 0}], "FAILED_PRECONDITION", "cannot train"),
        ]:
            replies = stub.Play(pb.PlayRequest(policy="pong", **fields) for fields in messages)
            for _ in messages[1:]:
                next(replies)
            with pytest.raises(grpc.RpcError) as caught:
                next(replies)
            assert caught.value.code().name == status
            assert complaint in caught.value.details()
            assert bystander.step(asymmetric_screen(1)).repeat == 4


@pytest.mark.soak
def test_abandoned_sessions_cost_nothing(playfield):
    server, rgb = playfield.serve(PONG), np.zeros((210, 160, 3), np.uint8)

    async def abandon(count):
        for _ in range(count // 250):
            async with AsyncPolicyClient(server.address) as client:
                await asyncio.gather(*(client.play().step(rgb, new_game=True) for _ in range(250)))

    asyncio.run(abandon(1000))
    level = server.megabytes
    asyncio.run(abandon(5000))
    assert server.megabytes < level + 40
    assert "Traceback" not in server.output


def test_an_old_session_moves_only_between_games_and_an_idle_one_is_ended(playfield):
    server, step = playfield.serve(PONG, "--max-age-seconds=0.5"), pb.PlayRequest(screen=screen(asymmetric_screen(0)))

    def requests(then):
        for _ in range(30):
            yield step
            time.sleep(0.05)
        yield from then()

    def new_game():
        yield pb.PlayRequest(screen=step.screen, new_game=True)

    for then, complaint in [(new_game, "age limit"), (lambda: time.sleep(3) or (), "idle")]:
        with grpc.insecure_channel(server.address) as channel:
            replies = PolicyServiceStub(channel).Play(requests(then))
            assert all(next(replies).repeat for _ in range(30))
            with pytest.raises(grpc.RpcError, match=complaint):
                next(replies)


def test_a_session_rebuilds_its_stack_on_another_replica(playfield):
    servers = {str(index): playfield.serve(PONG, f"--replica={index}") for index in range(2)}
    with PolicyClient([server.address for server in servers.values()]) as client:
        moved, steady = client.play(observation=True), client.play(observation=True)
        for seed in range(6):
            first, second = (
                session.step(asymmetric_screen(seed), asymmetric_screen(seed + 9)) for session in (moved, steady)
            )
            np.testing.assert_array_equal(first.observation, second.observation)
            if seed == 3:
                assert first.replica != second.replica
                servers[first.replica].signal(signal.SIGKILL)
        assert first.replica == second.replica


def test_a_harness_trains_through_play_and_needs_the_trainers_token(playfield, tmp_path):
    token = {"PLAYFIELD_TRAINER_TOKEN": "may-train"}
    options = ["--frame-height=36", "--frame-width=36", "--rollout-steps=12", "--batch-rollouts=8", "--target-score=7"]
    command = ["trainer", "match", "--actions=left, middle, right", *options, "--run-dir", tmp_path]
    trainer = playfield(*command, "--listen=127.0.0.1:0", env=token)
    server, scores = playfield.serve("--trainer", trainer.address, env=token), []
    server.expect("serving match")

    async def play(client, seed, games):
        env = Match()
        env.reset(seed=seed)
        for _ in range(games):
            async with client.play("Match", trainer_token="may-train") as session:
                action, score, ended = await session.step(env.reset()[0], new_game=True), 0, False
                while not ended:
                    rgb, reward, ended, _, _ = env.step(["left", "middle", "right"].index(action.name))
                    score += reward
                    action = await (session.end_game if ended else session.step)(rgb, reward=reward)
                scores.append(score)
                if session.training_finished:
                    return

    async def check():
        async with AsyncPolicyClient(server.address) as client:
            rgb = Match().reset()[0]
            with pytest.raises(Unauthenticated, match="trainer's token"):
                await client.play(trainer_token="guess").step(rgb, reward=0)
            with pytest.raises(PlayfieldError, match="must sample"):
                await client.play(trainer_token="may-train", greedy=True).step(rgb, reward=0)
            async with client.play(trainer_token="may-train") as quitter:
                await quitter.step(rgb, new_game=True)
                await quitter.step(rgb, reward=1000)
            await asyncio.gather(*(play(client, seed, 5) for seed in range(4)))
            trainer.signal(signal.SIGTERM)
            assert await asyncio.to_thread(trainer.wait) == 143
            second = playfield(*command, "--listen", trainer.address, env=token)
            await asyncio.gather(*(play(client, seed, 2000) for seed in range(4, 12)))
            return second

    assert asyncio.run(check()).wait() == 0
    logged = [row["score"] for row in rows(tmp_path / "episodes.jsonl")]
    assert np.mean(logged[:20]) < 5 < 7 <= np.mean(logged[-20:]) <= max(logged) == 8
    assert len(logged) > 0.7 * len(scores)
    assert json.loads(run("inspect", tmp_path, "--json").stdout)["action_names"] == ["left", "middle", "right"]
    wait_for(lambda: "no emulator for 'match'" in run("eval", tmp_path, status=2).stderr)


def test_a_policy_that_fires_after_a_lost_life_does_so_through_play(tmp_path):
    (tmp_path / "policy.onnx").write_bytes(always(2, game("breakout", fire_after_life=True)))
    with load(tmp_path / "policy.onnx").play() as session:
        steps = [{"new_game": True, "life_lost": True}, {}, {"life_lost": True}, {}]
        names = [session.step(np.zeros((210, 160, 3), np.uint8), **step).name for step in steps]
    assert names == ["RIGHT", "RIGHT", "FIRE", "RIGHT"]
