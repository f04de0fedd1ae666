"""The code in docs/policy-file.md is all that a game with no server needs."""

import json
import re
import types

import cv2
import numpy as np
import pytest

from playfield.data.frames import convert, make_frame
from playfield.spec import Action, GameSettings, GameSpec, PolicySpec, Version
from playfield_policy_server.inference.sampling import choose
from tests.support.processes import PONG, ROOT, run
from tests.support.screens import asymmetric_screen

PAGE = (ROOT / "docs" / "policy-file.md").read_text()
RECORDED = ROOT / "examples" / "recorded"


@pytest.fixture(scope="module")
def documented():
    names = {}
    exec(re.search(r"(?s)```python\n(.*?)```", PAGE)[1], names)
    return types.SimpleNamespace(**names)


@pytest.mark.slow
def test_the_exported_spec_and_the_documented_code_give_the_recorded_decisions(documented, tmp_path):
    import onnxruntime

    run("export", PONG, "--out", tmp_path / "pong.json")
    spec, observation = json.loads((tmp_path / "pong.json").read_text()), None
    assert [key for key in spec if f"`{key}`" not in PAGE] == []
    runtime = onnxruntime.InferenceSession(PONG)
    for index, name in enumerate((RECORDED / "actions.txt").read_text().split()):
        files = [RECORDED / f"{index}-{which}.png" for which in ("screen", "previous")]
        screens = [cv2.imread(file)[..., ::-1] for file in files if file.exists()]
        observation = documented.push(observation, documented.frame(screens, spec), spec)
        assert observation.tobytes() == (RECORDED / f"{index}-observation.bin").read_bytes()
        (logits,) = runtime.run(["logits"], {"observations": observation[None]})[0]
        assert spec["action_names"][logits.argmax()] == name


@pytest.mark.parametrize("size", [(210, 160), (168, 168), (252, 168), (84, 84), (10, 10), (50, 300), (97, 61)])
@pytest.mark.parametrize(
    ("ale_code", "settings"), [(0, {}), (-1, {"color": True}), (-1, {"pixel_max": 200, "max_pool": False})]
)
def test_the_documented_code_gives_the_servers_frames(documented, size, ale_code, settings):
    game = GameSpec.of("any", (Action("a", ale_code), Action("b", ale_code)), GameSettings(**settings))
    screens = [asymmetric_screen(seed, *size) for seed in range(2)]
    served = make_frame([convert(screen, "rgb", game) for screen in screens], game)
    spec = PolicySpec(game, "ppo", 0, Version()).to_dict()
    difference = np.abs(documented.frame(screens, spec).astype(int) - served)
    # OpenCV fuses a multiplication and an addition on some CPUs, which can round a rare half the other way.
    assert difference.max() <= 1
    assert difference.mean() < 0.001


def test_the_documented_sampling_is_the_servers(documented):
    rng = np.random.default_rng(0)
    logits, draws = rng.normal(size=(200, 6)).astype(np.float32), rng.random(200)
    assert list(map(documented.sample, logits, draws)) == choose(logits, draws)[0].tolist()
