"""playfield.js and the example game, in a real browser."""

import base64
import re
import shlex
import signal

import pytest
from playwright.sync_api import expect

from tests.support.processes import PONG, ROOT, summary, wait_for

pytestmark = pytest.mark.slow

EXAMPLES = ROOT / "examples"
RECORDED = EXAMPLES / "recorded"
TOKEN = "may/act+="

BEGIN = """async ([url, options]) => {
    const { Session } = await import(url + "/playfield.js");
    window.session = new Session({ greedy: true, returnObservation: true, ...options });
}"""
DECIDE = """async (files) => {
    const [screen, previousScreen] = await Promise.all(files.map(async (file) => {
        const image = await createImageBitmap(await (await fetch("data:image/png;base64," + file)).blob());
        const canvas = Object.assign(document.createElement("canvas"), { width: image.width, height: image.height });
        canvas.getContext("2d").drawImage(image, 0, 0);
        return canvas;
    }));
    return session.step(screen, { previousScreen });
}"""
FAILURE = "options => session.step(new ImageData(4, 4), options).then(() => 'none', error => error.status)"


def serve(playfield, *arguments, web="127.0.0.1:0"):
    return playfield.serve(PONG, "--web", web, *arguments, env={"PLAYFIELD_POLICY_TOKEN": TOKEN})


@pytest.fixture(scope="module")
def elsewhere(shared_playfield):
    """A server that stands for any other site, and allows no other."""
    return serve(shared_playfield).http


def test_a_page_of_an_allowed_origin_gets_the_recorded_decisions_across_a_restart(playfield, elsewhere, page):
    allowed = f"--allow-origins={elsewhere}"
    server = serve(playfield, allowed)
    url = server.http
    page.goto(elsewhere)
    page.evaluate(BEGIN, [url, {"token": TOKEN}])
    for index, name in enumerate((RECORDED / "actions.txt").read_text().split()):
        if index == 4:
            server.signal(signal.SIGKILL)
            server.wait()
            serve(playfield, allowed, web=url.removeprefix("http://"))
        files = [RECORDED / f"{index}-{which}.png" for which in ("screen", "previous")]
        action = page.evaluate(
            DECIDE, [base64.b64encode(file.read_bytes()).decode() for file in files if file.exists()]
        )
        assert action["name"] == name
        assert base64.b64decode(action["observation"]["data"]) == (RECORDED / f"{index}-observation.bin").read_bytes()

    # The same file, from a page that the server has not been told of.
    page.goto(elsewhere.replace("127.0.0.1", "localhost"))
    assert page.evaluate("url => fetch(url).then(() => 'read', () => 'blocked')", f"{url}/v2") == "blocked"
    page.evaluate(BEGIN, ["", {"token": TOKEN, "url": url, "timeout": 1}])
    assert page.evaluate(FAILURE, {}) == "UNAVAILABLE"


def test_a_session_reports_refusals_and_goes_on(elsewhere, page):
    page.goto(elsewhere)
    page.evaluate(BEGIN, ["", {"token": "a-guess"}])
    assert page.evaluate(FAILURE, {}) == "UNAUTHENTICATED"
    page.evaluate(BEGIN, ["", {"token": TOKEN}])
    options = [{}, {"reward": float("nan")}, {"rewrd": 1}, {"reward": 1}, {}, {"terminated": True}, {}]
    statuses = ["none", "INVALID_ARGUMENT", "INVALID_ARGUMENT", "FAILED_PRECONDITION", "none", "none", "none"]
    assert [page.evaluate(FAILURE, each) for each in options] == statuses


def test_black_shapes_on_a_clear_canvas_are_seen(elsewhere, page):
    page.goto(elsewhere)
    page.evaluate(BEGIN, ["", {"token": TOKEN}])
    action = page.evaluate("""() => {
        const canvas = document.createElement("canvas");
        canvas.getContext("2d").fillRect(0, 0, 150, 150);
        return session.step(canvas);
    }""")
    assert set(base64.b64decode(action["observation"]["data"])[-84:]) == {0, 255}


@pytest.mark.soak
def test_the_example_game_learns_from_its_one_command(playfield, page, tmp_path):
    command = re.search(r"playfield (train .*) -->", (EXAMPLES / "browser" / "index.html").read_text())[1]
    # Its length is in steps here, so that a busy machine learns as much.
    own = ["--web=127.0.0.1:0", "--listen=127.0.0.1:0", "--run-dir", tmp_path, "--steps=30k", "--target-score=7"]
    train = playfield(*shlex.split(command), *own)
    page.goto(train.http)
    wait_for(lambda: page.inner_text("#score") != "\N{EN DASH}", 120)
    first = float(page.inner_text("#score"))
    expect(page.locator("#status")).to_have_text("The run is finished.", timeout=200_000)
    assert train.wait() == 0
    assert summary(tmp_path)["score"] >= 7
    assert first < 4 < float(page.inner_text("#score"))


def test_rewards_from_a_page_need_the_trainers_token(playfield, page, tmp_path):
    tokens = {"PLAYFIELD_POLICY_TOKEN": TOKEN, "PLAYFIELD_TRAINER_TOKEN": "may-train"}
    addresses = ["--web=127.0.0.1:0", "--listen=127.0.0.1:0"]
    train = playfield("train", "own", "--actions=a,b", *addresses, "--run-dir", tmp_path, env=tokens)
    page.goto(train.http)
    for offered, status in ((None, "UNAUTHENTICATED"), (TOKEN, "UNAUTHENTICATED"), ("may-train", "none")):
        page.evaluate(BEGIN, ["", {"token": TOKEN, "trainerToken": offered, "greedy": False}])
        assert page.evaluate(FAILURE, {"reward": 0}) == status
