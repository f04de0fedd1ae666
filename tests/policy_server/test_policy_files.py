import itertools
import threading
import time

import numpy as np
import onnx
import pytest

from playfield import PolicyClient
from playfield.errors import InvalidArgument, NotFound, PlayfieldError
from playfield.files import replace_file
from playfield_policy_server.convert.quantize import quantize
from playfield_policy_server.inference.model import load_model
from playfield_policy_server.sources.layout import Layout
from tests.support.balancers import BALANCERS, Fleet
from tests.support.policies import always, fixed_policy, game, observations
from tests.support.processes import PONG, refusal, wait_for


def edited(edit, data=None):
    model = onnx.load_from_string(data or fixed_policy())
    edit(model)
    return model.SerializeToString()


def make_external(model):
    tensor = model.graph.initializer.pop()
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="weights.bin")
    model.graph.node.insert(0, onnx.helper.make_node("Constant", [], [tensor.name], value=tensor))


def bad_files():
    spec_of_another = onnx.load_from_string(fixed_policy(game("breakout"))).metadata_props[0].value
    return {
        "not an ONNX model": b"hello",
        "corrupt or cut short": fixed_policy()[:300],
        "holds NaN": fixed_policy(weight=np.nan),
        "produces NaN or infinity": fixed_policy(weight=np.inf),
        "external data": edited(make_external),
        "no playfield.spec": edited(lambda model: model.metadata_props.pop()),
        r"expected logits and value as float32 \[1, 4\]": edited(
            lambda model: setattr(model.metadata_props[0], "value", spec_of_another)
        ),
    }


def test_bad_files_are_explained(tmp_path):
    for complaint, data in bad_files().items():
        with pytest.raises(InvalidArgument, match=complaint):
            load_model(data)
    assert "holds no .onnx policy" in refusal("eval", tmp_path)
    assert "No such file" in refusal("serve", tmp_path / "x.onnx", "--listen=127.0.0.1:0")
    (tmp_path / "x.onnx").write_bytes(b"")
    for command in (["serve", "--listen=127.0.0.1:0"], ["inspect"], ["eval"]):
        assert "x.onnx: it is not an ONNX model" in refusal(*command, tmp_path / "x.onnx")


def test_layouts(tmp_path):
    for name in (
        "a.onnx",
        ".hidden.onnx",
        "b/9.onnx",
        "b/10.onnx",
        "c/1/model.onnx",
        "run/policy.onnx",
        "run/small.onnx",
        "run/config.toml",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()

    def revisions(path):
        return {name: list(entry.files) for name, entry in Layout(path).scan().items()}

    assert revisions(tmp_path) == {"a": [""], "b": ["9", "10"], "c": ["1"], "run": [""]}
    assert [revisions(tmp_path / name) for name in ("a.onnx", "b", "run")] == [
        {"a": [""]},
        {"b": ["9", "10"]},
        {"run": [""]},
    ]


def test_revisions_pinning_and_rolling_back(playfield, tmp_path):
    (pong := tmp_path / "pong").mkdir()
    for revision in (1, 2):
        (pong / f"{revision}.onnx").write_bytes(always(revision))
    (tmp_path / "bricks.onnx").write_bytes(always(3, game("breakout")))
    server = playfield.serve(tmp_path, "--poll-seconds=0.02")

    def action(**options):
        with PolicyClient(server.address, **options) as client:
            return client.act(observations(1)).actions[0]

    assert (action(policy="pong"), action(policy="pong", revision=1), action(policy="bricks")) == (2, 1, 3)
    with pytest.raises(InvalidArgument, match="name a policy: this server has bricks, pong"):
        action()
    with pytest.raises(NotFound, match="did you mean 'pong'"):
        action(policy="pnog")
    with pytest.raises(NotFound, match="no revision '7'; it has 1, 2"):
        action(policy="pong", revision="7")
    with PolicyClient(server.address) as client:
        screen = np.zeros((210, 160, 3), np.uint8)
        assert client.play("BreakoutNoFrameskip-v4").step(screen).name == "LEFT"
        with pytest.raises(PlayfieldError, match="no policy here plays 'qbert'"):
            client.play("qbert").step(screen)

    (pong / "10.onnx").write_bytes(always(4)[:200])
    server.expect("10.onnx: it is not an ONNX model")
    assert action(policy="pong") == 2
    (pong / "10.onnx").write_bytes(always(4))
    wait_for(lambda: action(policy="pong") == 4)
    (pong / "current").write_text("1\r\n", encoding="utf-8-sig")
    wait_for(lambda: action(policy="pong") == 1)
    (pong / "current").write_text("")
    (tmp_path / "bricks.onnx").write_bytes(always(2, game("breakout")))
    wait_for(lambda: action(policy="bricks") == 2)
    assert action(policy="pong") == 1
    (pong / "current").write_text("3")
    server.expect("3.onnx: No such file")
    assert action(policy="pong") == 1
    (pong / "current").unlink()
    (pong / "10.onnx").unlink()
    wait_for(lambda: action(policy="pong") == 2)


@pytest.mark.parametrize("balancer", [name for name in BALANCERS if name != "traefik"])
@pytest.mark.soak
def test_two_hundred_swaps_under_load(playfield, tmp_path, balancer):
    path, pong = tmp_path / "pong.onnx", PONG.read_bytes()
    path.write_bytes(pong)
    fleet, done, seen, memory = Fleet(playfield, balancer, path, "--poll-seconds=0.01"), threading.Event(), [], []
    server = fleet.replicas[0]
    bad = itertools.cycle([pong[:900_000], *bad_files().values()])
    with PolicyClient(server.address) as client, PolicyClient(fleet.address, retries=0, **fleet.options) as caller:

        def load():
            while not done.wait(0.01):
                try:
                    seen.append(caller.act(observations(8)).revision)
                except PlayfieldError as error:
                    seen.append(error)

        threads = [threading.Thread(target=load) for _ in range(2)]
        for thread in threads:
            thread.start()
        try:
            for swap in range(200):
                before = client.describe()["pong"].revision
                if swap % 10 == 0:
                    replace_file(path, next(bad), durable=False)
                    time.sleep(0.05)
                    assert client.describe()["pong"].revision == before
                    memory.append(server.megabytes)
                replace_file(
                    path, edited(lambda model, swap=swap: setattr(model, "doc_string", str(swap)), pong), durable=False
                )
                wait_for(lambda before=before: client.describe()["pong"].revision != before)
        finally:
            done.set()
            for thread in threads:
                thread.join()
    assert all(isinstance(revision, str) for revision in seen)
    assert len(set(seen)) > 100
    assert max(memory[10:]) < max(memory[:10]) + 25


@pytest.mark.slow
def test_an_int8_file_is_told_apart_from_its_source(playfield, tmp_path):
    (tmp_path / "whole.onnx").write_bytes(PONG.read_bytes())
    (tmp_path / "small.onnx").write_bytes(quantize(PONG.read_bytes(), observations(16)))
    with PolicyClient(playfield.serve(tmp_path).address) as client:
        small, whole = client.describe().values()
    assert (small.precision, whole.precision) == ("int8", "float32")
    assert small.spec.version == whole.spec.version._replace(run=f"{whole.spec.version.run}-int8")
