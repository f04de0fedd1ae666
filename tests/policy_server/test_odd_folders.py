import asyncio
import io
import os
import signal
import sys
import threading
import zipfile

import numpy as np
import pytest

from playfield import PolicyClient
from playfield.errors import InvalidArgument, PlayfieldError, Unavailable
from playfield_policy_server import memory
from playfield_policy_server.inference import batcher
from playfield_policy_server.inference.model import load_model
from playfield_policy_server.inference.sampling import make_draws
from playfield_policy_server.metrics import Metrics
from playfield_policy_server.settings import ServeSettings
from playfield_policy_server.sources.files import FileSource
from playfield_policy_server.sources.layout import Layout
from playfield_policy_server.sources.store import Store
from tests.policy_server.odd_graphs import allocating, crashing, looping
from tests.policy_server.test_batcher import Echo, call
from tests.policy_server.test_policy_files import edited
from tests.policy_server.test_serving import get
from tests.support.policies import always, fixed_policy
from tests.support.processes import PONG, wait_for

ONE = np.zeros((1, 4, 84, 84), np.uint8)


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def action(server, policy):
    with PolicyClient(server.address, policy=policy, retries=0) as client:
        return client.act(ONE).actions[0]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs its memory limits, and names of any bytes")
def test_nothing_in_a_folder_stops_the_rest_from_being_served(playfield, tmp_path):
    write(tmp_path, {"pong/1.onnx": always(1), "pong/2.onnx": always(2)})
    server = playfield.serve(tmp_path, "--poll-seconds=0.05", "--http=127.0.0.1:0")
    assert action(server, "pong") == 2
    nested = edited(lambda model: setattr(model.metadata_props[0], "value", "[" * 50_000))
    graphs = {"loops": looping(), "eats": allocating(equal_to=7), "traps": crashing("brightest", 77), "nested": nested}
    write(tmp_path, {f"{name}.onnx": data for name, data in graphs.items()})
    write(tmp_path, {"crashes.onnx": crashing(equal_to=5), "pong/current": "1\r\n".encode("utf-16")})
    os.mkfifo(tmp_path / "pipe.onnx")
    (tmp_path / "device.onnx").symlink_to(os.devnull)
    (tmp_path / "circle.onnx").symlink_to("circle.onnx")
    (tmp_path / "pong" / "up").symlink_to("..")
    with (tmp_path / "sparse.onnx").open("wb") as file:
        file.truncate(3 << 30)
    write(tmp_path, {os.fsdecode(b"z\xff\n\x1b.onnx"): always(3), "policy.onnx": always(4)})
    for complaint in [
        "loops.onnx: it takes too long",
        r"eats.onnx: it does not run on uint8 \[7,",
        "traps.onnx: it divides whole numbers",
        "nested.onnx: its playfield.spec metadata cannot be read",
        "pipe.onnx: it is not a regular file",
        "device.onnx: it is not a regular file",
        "circle.onnx: Too many levels",
        "sparse.onnx: it has 3,221,225,472 bytes",
        "`current` of pong names",
        "serving z",
        *(["crashes.onnx: it crashes onnxruntime"] if os.uname().machine == "x86_64" else []),
    ]:
        server.expect(complaint)
    assert [action(server, name) for name in ("pong", "policy", r"z\udcff\n\x1b")] == [2, 4, 3]
    assert get(server.http + "/metrics")[0] == 200
    assert "\x1b" not in server.output and "Traceback" not in server.output
    assert server.output.count("`current` of pong") == 1


@pytest.mark.slow
def test_a_new_replica_serves_what_it_can(playfield, tmp_path):
    write(tmp_path, {f"pong/{revision}.onnx": always(revision) for revision in (1, 2, 4)})
    write(tmp_path, {"pong/3.onnx": b"junk", "pong/current": b"3", "broken.onnx": b"junk"})
    write(tmp_path, {"stray/1.onnx": always(1), "stray/policy.onnx": always(5), "third.onnx": always(0)})
    server = playfield.serve(tmp_path, "--max-policies=2")
    assert (action(server, "pong"), action(server, "stray")) == (2, 1)
    for name in ("broken", "third"):
        with pytest.raises(Unavailable, match=f"has not loaded policy {name}"):
            action(server, name)
    assert "--max-policies is 2" in server.output


@pytest.mark.slow
def test_a_heap_of_endless_graphs_holds_up_no_sound_policy(playfield, tmp_path):
    write(tmp_path, {"a.onnx": always(1)})
    server = playfield.serve(tmp_path, "--poll-seconds=0.05")
    assert action(server, "a") == 1
    write(tmp_path, {f"loops{index}.onnx": looping() for index in range(20)})
    server.expect("it takes too long")
    write(tmp_path, {"a.onnx": always(2), "z.onnx": always(3)})
    server.expect("serving z")
    assert (action(server, "a"), action(server, "z")) == (2, 3)
    assert server.output.count("it takes too long") < 10


@pytest.mark.slow
def test_a_stop_during_start_up_does_not_wait_for_the_trials(playfield, tmp_path):
    write(tmp_path, {"a.onnx": always(1)} | {f"loops{index}.onnx": looping() for index in range(20)})
    server = playfield.serve(tmp_path)
    server.expect("serving a")
    server.signal(signal.SIGINT)
    assert server.wait(10) == 0


@pytest.mark.slow
def test_policies_are_loaded_only_while_there_is_memory_for_them(tmp_path, monkeypatch):
    write(tmp_path, {f"{index}.x.onnx": PONG.read_bytes() for index in range(20)})
    monkeypatch.setattr(memory, "usable_memory", lambda: 160 << 20)

    async def start():
        store = Store(metrics := Metrics())
        source = FileSource(tmp_path, ServeSettings(), store, metrics)
        await source.start()
        source.close()
        return store

    store = asyncio.run(start())
    assert 0 < len(store.policies) <= 40 / 3.3 < len(store.policies) + len(store.not_loaded)


def test_a_newcomer_does_not_change_what_kind_of_folder_it_is(tmp_path):
    write(tmp_path, {"one/1.onnx": b"", "many/pong.onnx": b""})
    one, many = Layout(tmp_path / "one"), Layout(tmp_path / "many")
    assert (list(one.scan()), list(many.scan())) == (["one"], ["pong"])
    write(tmp_path, {"one/best.onnx": b"", "many/policy.onnx": b"", "many/config.toml": b""})
    assert (list(one.scan()), list(many.scan())) == (["one"], ["policy", "pong"])


def test_other_files_are_named_for_what_they_are():
    np.savez(checkpoint := io.BytesIO(), weights=np.zeros(3))
    with zipfile.ZipFile(torch_file := io.BytesIO(), "w") as archive:
        archive.writestr("network/data.pkl", b"")
    for file, complaint in [(checkpoint, "it is a checkpoint"), (torch_file, "it is a PyTorch file")]:
        with pytest.raises(InvalidArgument, match=complaint):
            load_model(file.getvalue())


def test_only_a_graph_whose_cost_no_observation_can_change_counts_as_quick():
    graphs = [fixed_policy(), allocating("rows", 99), allocating("brightest", 77), looping("rows", 99)]
    assert [load_model(graph).quick for graph in graphs] == [True, True, False, False]


def test_an_observation_cannot_make_a_graph_take_all_memory():
    model = load_model(allocating("brightest", 77, size=memory.room_for_policies() + (1 << 20)))
    with pytest.raises(Exception, match="Available memory"):
        model.run(ONE + 77)
    assert model.run(ONE + 3)[1].tolist() == [6]


def test_a_stuck_thread_is_named_and_replaced(monkeypatch, caplog):
    monkeypatch.setattr(batcher, "_TICK_SECONDS", 0.05)
    monkeypatch.setattr(batcher, "STUCK_SECONDS", 0.5)
    endless, deaf = load_model(looping("brightest", 77), "endless"), Echo()
    deaf.gate.clear()
    deaf.interrupt = lambda: None
    before = set(threading.enumerate())

    async def check():
        slow = batcher.Batcher(1, 100, Metrics(), may_run_inline=False)
        for observations in (ONE + 77, ONE):
            with pytest.raises(PlayfieldError, match="policy endless was stuck"):
                await slow.act(endless, observations, make_draws(1, True))
        with pytest.raises(PlayfieldError, match="policy echo was stuck"):
            await call(slow, deaf, [1])
        assert (await call(slow, Echo(), [7])).values.tolist() == [7]
        slow.close()

    asyncio.run(check())
    assert caplog.text.count("stuck in policy endless") == 1
    deaf.gate.set()
    wait_for(lambda: set(threading.enumerate()) <= before)
