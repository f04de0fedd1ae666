"""`playfield watch`, in a real browser."""

import asyncio
import functools
import json
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import numpy as np
import psutil
import pytest
from playwright.sync_api import expect

from playfield.data.frames import convert, make_frame
from playfield.spec import Action, GameSettings, GameSpec
from playfield_lab.watch import pictures
from playfield_lab.watch.game import open_game
from playfield_lab.watch.progress import Progress
from tests.support.balancers import write_certificates
from tests.support.browser import new_page
from tests.support.policies import always, game
from tests.support.processes import PONG, TOY, alive, refusal, summary, wait_for
from tests.support.screens import asymmetric_screen
from tests.support.toys import MATCH, SMALL

slow = pytest.mark.slow

QUIETLY = ["--listen=127.0.0.1:0", "--no-browser"]
MARKUP = "<img src=x onerror=alert(1)>"


def step_of(page):
    return int(page.wait_for_selector("#screen[data-step]").get_attribute("data-step"))


def advance(page, steps=3):
    goal = step_of(page) + steps
    wait_for(lambda: step_of(page) >= goal)


def paddle_stays(page, rows):
    """Whether Pong's right paddle, which is green, is in those rows of the screen for the next ten steps."""
    column = "screen => [...screen.getContext('2d').getImageData(141, 0, 1, 210).data]"
    for _ in range(5):
        advance(page, 2)
        if [92, 186, 92, 255] not in np.reshape(page.eval_on_selector("#screen", column), (-1, 4))[rows].tolist():
            return False
    return True


def steps_for_a_click(page):
    before = step_of(page)
    page.click("#step")
    wait_for(lambda: step_of(page) > before)
    page.wait_for_timeout(500)
    return step_of(page) - before


def curve_points(page):
    return page.evaluate("document.querySelector('#curve .line')?.points.length ?? 0")


@pytest.fixture(scope="module")
def pong(shared_playfield):
    return shared_playfield("watch", PONG, *QUIETLY)


@slow
def test_a_file_plays_and_can_be_paused_stepped_and_taken_over(pong, page):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(pong.http)
    advance(page, 20)
    expect(page.locator("h1")).to_have_text("Pong")
    expect(page.locator("#tiles canvas")).to_have_count(4)
    shares = page.locator("#actions .share").all_inner_texts()
    assert sum(int(share[:-1]) for share in shares) == pytest.approx(100, abs=3)

    page.keyboard.press("t")
    expect(page.locator("#player")).to_have_text("You are playing")
    for key, action, rows in (("ArrowUp", "Right", slice(34, 50)), ("ArrowDown", "Left", slice(178, 194))):
        page.keyboard.down(key)
        expect(page.locator("#actions .yours .name")).to_have_text(action)
        wait_for(functools.partial(paddle_stays, page, rows))
        page.keyboard.up(key)
    expect(page.locator("#actions .yours .name")).to_have_text("No-op")
    page.keyboard.press("t")
    expect(page.locator("#player")).to_contain_text("Policy")

    page.keyboard.press("+")
    expect(page.locator("#speed")).to_have_value("2")
    page.keyboard.press("p")
    expect(page.locator("#flag")).to_have_text("Paused")
    # The first try may also bring a frame from before the pause.
    assert 1 in (steps_for_a_click(page) for _ in range(3))
    page.click("#pause")
    advance(page)
    assert all(url.startswith(pong.http) for url in asked)


@slow
def test_a_page_that_reads_nothing_or_sends_nonsense_holds_up_no_other(pong, page):
    others_went_on = threading.Event()

    async def misbehave():
        async with aiohttp.ClientSession() as session:
            refusals = []
            for nonsense in ("{", '{"speed": 1e9}', "x" * 5000):
                async with session.ws_connect(f"{pong.http}/live") as live:
                    await live.send_str(nonsense)
                    refusals.append([message async for message in live][-1].json()["status"])
            async with session.ws_connect(f"{pong.http}/live") as live:
                await live.send_json({"take_over": True})
                await live.send_json({"rest": 0})
                await asyncio.to_thread(others_went_on.wait, 60)
                await live.send_str("enough")
                return refusals, [message.type async for message in live].count(aiohttp.WSMsgType.BINARY)

    page.goto(pong.http)
    advance(page)
    with ThreadPoolExecutor() as thread:
        outcome = thread.submit(asyncio.run, misbehave())
        expect(page.locator("#player")).to_have_text("Another page is playing")
        advance(page, 15)
        others_went_on.set()
        refusals, frames = outcome.result()
    assert refusals == ["INVALID_ARGUMENT", "INVALID_ARGUMENT", "RESOURCE_EXHAUSTED"]
    assert 0 < frames <= 7
    expect(page.locator("#player")).to_contain_text("Policy")


@slow
def test_no_other_origin_or_name_can_read_the_page(pong, page):
    port = pong.http.rpartition(":")[2]
    assert page.goto(f"http://rebound.test:{port}/").status == 403
    hears = """url => new Promise(resolve => {
        const socket = new WebSocket(url);
        [socket.onmessage, socket.onclose] = [() => resolve(true), () => resolve(false)];
    })"""
    # The refusal is a page of its own, with no policy against connecting elsewhere.
    page.goto(f"http://localhost:{port}/nothing")
    assert not page.evaluate(hears, f"ws://127.0.0.1:{port}/live")
    assert page.evaluate(hears, f"ws://localhost:{port}/live")


@slow
def test_it_fits_a_phone(pong, browser):
    with new_page(browser, 375, 700, has_touch=True, color_scheme="dark") as page:
        page.goto(pong.http)
        advance(page)
        page.tap("#take-over")
        page.get_by_role("button", name="up", exact=True).hover()
        page.mouse.down()
        expect(page.locator("#actions .yours .name")).to_have_text("Right")
        assert page.evaluate("document.documentElement.scrollWidth") == 375


@slow
def test_a_run_is_followed_as_it_learns_stops_and_finishes(playfield, page, tmp_path):
    run = tmp_path / MARKUP
    train = ["train", *TOY, "--run-dir", run, "--keep-every=1024"]
    trainer = playfield(*train, "--steps=100M", "--watch", "--no-browser")
    page.goto(trainer.http)
    watcher = trainer.children()["watch"]
    expect(page.locator("#state")).to_have_text("Training")
    first = wait_for(lambda: curve_points(page), 120)
    wait_for(lambda: curve_points(page) > first + 1, 120)
    advance(page)
    expect(page.locator("#subtitle")).to_contain_text(MARKUP)
    for figure in ("speed", "time"):
        expect(page.locator(f"#run-{figure}")).to_contain_text(re.compile(r"\d"))
    expect(page.locator("#history")).to_be_enabled()
    page.locator("#history").press("Home")
    oldest = min(int(file.stem) for file in (run / "policies").glob("*.onnx"))
    expect(page.locator("#player")).to_have_text(f"Policy · {oldest / 1000:.3g}k steps")

    trainer.signal(signal.SIGINT)
    assert trainer.wait(10) == 130
    assert not alive(watcher)
    expect(page.locator("#banner")).to_contain_text("command has ended")

    address = trainer.http.removeprefix("http://")
    watch = playfield("watch", run, "--import=tests.support.toys", "--no-browser", "--listen", address)
    expect(page.locator("#banner")).to_contain_text("stopped before its end")
    playfield(*train, "--steps", summary(run)["steps"] + 1).wait()
    expect(page.locator("#state")).to_have_text("Finished")
    expect(page.locator("#player")).to_have_text(f"Policy · {summary(run)['steps'] / 1000:.3g}k steps")
    watch.signal(signal.SIGKILL)
    expect(page.locator("#banner")).to_contain_text("connection was lost")


@slow
def test_a_live_server_is_watched_behind_a_token_and_its_loss_is_told(playfield, browser, tmp_path):
    write_certificates(tmp_path)
    names = tuple(map(Action, (MARKUP, "b", "c")))
    spec = GameSpec.of(MATCH, names, GameSettings(**SMALL, action_repeat=1, noop_max=0))
    (tmp_path / "match").mkdir()
    for revision in (0, 1):
        (tmp_path / "match" / f"{revision}.onnx").write_bytes(always(revision, spec))
    token = {"PLAYFIELD_POLICY_TOKEN": "may-act"}
    server = playfield.serve(tmp_path / "match", env=token)
    tls = ["--tls-cert", tmp_path / "cert.pem", "--tls-key", tmp_path / "key.pem", "--allow-hosts=watch.test"]
    watch = playfield("watch", "--policy", server.address, "--import=tests.support.toys", *QUIETLY, *tls, env=token)
    with new_page(browser, ignore_https_errors=True) as page:
        page.on("websocket", lambda socket: "may-act" not in socket.url or pytest.fail(socket.url))
        page.goto(watch.expect(r"https://\S+")[0].replace("127.0.0.1", "watch.test"))
        for typed, then in (("a-guess", "#login-text:has-text('refused')"), ("may-act", "#screen[data-step]")):
            expect(page.locator("#login")).to_be_visible()
            assert page.locator("#screen[data-step]").count() == 0
            page.fill("#token", typed)
            page.keyboard.press("Enter")
            page.wait_for_selector(then)
        expect(page.locator("#actions .chosen .name")).to_have_text("b")
        page.locator("#history").press("Home")
        expect(page.locator("#actions .chosen .name")).to_have_text(MARKUP)
        page.keyboard.press("t")
        expect(page.locator("#flag")).to_have_text("The game waits for your move")
        page.keyboard.press("3")
        expect(page.locator("#actions .yours .name")).to_have_text("c")
        page.keyboard.press("Escape")
        assert page.locator("main img").count() == 0

        server.signal(signal.SIGKILL)
        expect(page.locator("#notice")).to_contain_text("Waiting for the policy server")
        playfield.serve(tmp_path / "match", listen=server.address, env=token)
        expect(page.locator("#notice")).to_be_hidden()
        advance(page)
    assert "may-act" not in watch.output


@slow
def test_with_no_page_open_no_policy_server_runs(pong, browser):
    def listeners():
        return [each for each in psutil.Process(pong.popen.pid).net_connections() if each.status == "LISTEN"]

    with new_page(browser) as page:
        page.goto(pong.http)
        advance(page)
        assert len(listeners()) == 2
    wait_for(lambda: len(listeners()) == 1)


@slow
def test_what_cannot_be_watched_is_refused(tmp_path):
    (tmp_path / "own.onnx").write_bytes(always(0, GameSpec.of("own", (Action("a"), Action("b")), GameSettings())))
    (tmp_path / "bad.onnx").write_text("no policy")
    cases = [
        ([tmp_path / "absent"], "there is no run directory"),
        ([tmp_path / "bad.onnx"], "not an ONNX model"),
        ([tmp_path / "own.onnx"], "its own harness"),
        ([PONG, "--listen=0.0.0.0:0"], "needs TLS"),
    ]
    for arguments, words in cases:
        assert words in refusal("watch", *QUIETLY, *arguments)


def test_the_picture_is_of_the_game_that_the_policy_sees_through_several_games():
    spec = game("breakout", sticky=0.25, color=True)
    played, rng, ends = open_game(spec), np.random.default_rng(0), 0
    while ends < 2:
        ends += played.step(int(rng.integers(4))).ended
        assert (make_frame([convert(played.picture(), "rgb", spec)], spec) == played.observation[-1]).all()
    played.close()


def test_the_curve_follows_a_log_that_is_torn_cut_back_or_long(tmp_path):
    def lines(steps, score):
        return "".join(json.dumps({"step": step, "score": score}) + "\n" for step in steps)

    log, progress = tmp_path / "metrics.jsonl", Progress(tmp_path)
    log.write_text(lines([1], None) + lines([2, 3], 5) + lines([4], float("nan")) + 'junk\n{"step": 5, "sc')
    assert progress.read()["curve"] == [(2, 5), (3, 5)]
    log.write_text(lines([1], None) + lines([2], 5) + lines(range(3, 10_000), 7))
    curve = progress.read()["curve"]
    assert len(curve) <= 401
    assert curve[-1] == (9999, 7)
    log.write_text(lines([2], 5))
    assert progress.read()["curve"] == [(2, 5)]


def test_a_packed_picture_loses_nothing():
    picture = np.zeros((30, 700, 3), np.uint8)
    picture[10:20] = asymmetric_screen(0, 10, 700)
    screen = pictures.screen(picture)
    runs = np.frombuffer(pictures.pack(screen), np.uint8).reshape(-1, 4)
    assert screen.shape[1] == 640
    assert (np.repeat(runs[:, :3], runs[:, 3], 0) == screen[..., :3].reshape(-1, 3)).all()
