import json
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import nbclient
import nbformat
import numpy as np
import psutil
import pytest
import torch

import playfield
from playfield.errors import InvalidArgument
from tests.support.policies import observations
from tests.support.processes import PONG, ROOT, TOY, Processes, refusal, run
from tests.support.toys import MATCH, SMALL, Gamble, toy_study

NETWORK, ALGO = "examples.own_network:PatchNet", "examples.own_algorithm:Awr"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", ":".join(map(str, [ROOT, *sys.path])))


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda: playfield.train("pong", gama=0.9), "unknown setting 'gama'; did you mean 'gamma'"),
        (lambda: playfield.train("pong", lr=0.1), "did you mean 'learning_rate'"),
        (lambda: playfield.train("pong", gamma=2), "gamma must be a number from 0 to 1, not 2"),
        (lambda: playfield.train("pong", algo="dqn", clip=0.1), "clip is not used by dqn"),
        (lambda: playfield.train("pong", init_from=PONG, stack=2), "need stack = 4, not 2"),
        (lambda: playfield.train("pong", init_from=ROOT / "LICENSE"), "neither a run nor a Playfield policy file"),
        (lambda: playfield.train(Gamble()), "pass a function that makes one"),
        (lambda: playfield.train(lambda: 5), "returned a int"),
        (lambda: playfield.train(lambda: Gamble(size=3)), r"unexpected keyword argument 'size' \(\S+test_api.py"),
        (lambda: playfield.train(Gamble, ray="auto"), "code is not sent to a Ray cluster"),
        (lambda: playfield.evaluate(PONG, games=0), "games must be a whole number from 1"),
        (lambda: playfield.load(PONG).act(np.zeros((4, 84, 84), np.uint8)), r"expected shape \[N, 4, 84, 84\]"),
        (lambda: playfield.load_torch(PONG), "not a run directory"),
    ],
)
def test_mistakes_are_named_as_on_the_command_line_and_leave_nothing(call, complaint, tmp_path):
    with pytest.raises(InvalidArgument, match=complaint):
        call()
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_loaded_policy_answers_as_its_server_does_and_needs_no_torch():
    frames, local = observations(40), playfield.load(PONG)
    screens = np.random.default_rng(0).integers(256, size=(6, 210, 160, 3), dtype=np.uint8)

    def decisions(policy):
        with policy.play("Pong-v4", probabilities=True, observation=True) as session:
            played = [
                session.step(screen, screens[0], new_game=index % 4 == 0, seed=index)
                for index, screen in enumerate(screens)
            ]
        acted = policy.act(frames, seeds=range(40))
        return acted.actions, [(one.name, one.repeat) for one in played], [one.observation for one in played]

    with Processes() as processes, playfield.PolicyClient(processes.serve(PONG).address) as client:
        np.testing.assert_equal(decisions(local), decisions(client))
        script = "import playfield, sys; playfield.load(sys.argv[1]); sys.exit('torch' in sys.modules)"
        assert processes.start([sys.executable, "-c", script, PONG]).wait() == 0


@pytest.mark.slow
def test_threads_train_functions_of_one_name_side_by_side_and_a_callback_stops_one(tmp_path, capsys):
    handlers, rows = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)], []
    earlier_children = set(psutil.Process().children())

    def stop_at_the_second(row):
        rows.append(row)
        return len(rows) < 2

    with ThreadPoolExecutor(2) as pool:
        jobs = [
            pool.submit(playfield.train, lambda: Gamble(scale=100), steps=np.int64(2048), **SMALL),
            pool.submit(
                playfield.train, lambda: Gamble(scale=-1), on_update=stop_at_the_second, progress=False, **SMALL
            ),
        ]
    whole, stopped = (job.result() for job in jobs)
    assert (whole.finished, stopped.finished, {whole.path.name, stopped.path.name}) == (
        True,
        False,
        {"Gamble-ppo-0", "Gamble-ppo-0-2"},
    )
    assert rows == stopped.metrics[:2]
    assert playfield.load(stopped).spec().steps == stopped.steps >= 2048
    assert rows[0]["episode_length"] == 8
    assert rows[0]["info/room"] == stopped.episodes[0]["info/room"] == 0
    assert capsys.readouterr().out.count("seed 0, in") == 1
    assert handlers == [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    assert set(psutil.Process().children()) <= earlier_children

    assert playfield.evaluate(whole, games=3).mean >= 800 > 0 > playfield.evaluate(stopped, games=3).mean
    with pytest.raises(InvalidArgument, match="pass it, as in"):
        playfield.evaluate(whole.path)
    assert playfield.evaluate(whole.path, env=lambda: Gamble(scale=0), games=2).scores == [0, 0]
    assert not any(b"cloudpickle" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


@pytest.mark.slow
def test_an_error_in_the_callback_stops_the_run_with_a_checkpoint():
    with pytest.raises(ZeroDivisionError):
        playfield.train(MATCH, **SMALL, run_dir="mine", on_update=lambda row: 1 / 0, progress=False)
    assert playfield.load("mine").spec().steps >= 1024


@pytest.mark.slow
@pytest.mark.soak
def test_the_example_network_learns_quantises_and_starts_another_run(tmp_path):
    assert (
        max(len((ROOT / "examples" / f"own_{kind}.py").read_text().splitlines()) for kind in ("network", "algorithm"))
        < 60
    )
    trained = playfield.train(MATCH, **SMALL, network=NETWORK, steps=100_000, target_score=7.5)
    assert trained.summary["score"] >= 7.5
    run(
        "export",
        trained.path / "best.onnx",
        "--int8",
        "--games=4",
        "--import=tests.support.toys",
        "--out",
        tmp_path / "int8.onnx",
    )
    assert playfield.evaluate("int8.onnx", greedy=True, games=4).mean == 8

    frames = np.random.default_rng(0).integers(256, size=(5, 1, 36, 36, 3), dtype=np.uint8)
    logits, _ = playfield.load_torch(trained.path, network=NETWORK)(torch.tensor(frames))
    np.testing.assert_allclose(logits.detach(), playfield.load(trained).act(frames, logits=True).logits, atol=1e-4)
    with pytest.raises(InvalidArgument, match="if you trust it, pass network="):
        playfield.load_torch(trained.path)

    again = ["train", MATCH, "--init-from", trained.path, "--algo=a2c", "--steps=512", "--run-dir", tmp_path / "again"]
    assert f"pass --network {NETWORK}" in refusal(*again)
    assert "all its weights are kept" in run(*again, "--network", NETWORK).stdout
    assert playfield.Run("again").summary["score"] > 7


@pytest.mark.slow
def test_the_example_algorithm_learns_as_a_studys_variant(tmp_path):
    variants = {"mine": {"algo": ALGO, "network": NETWORK, "learning_rate": 0.001}}
    study = toy_study(
        tmp_path, frames=8192, eval_games=8, settings=SMALL | {"learning_rate": 0, "color": False}, variants=variants
    )
    run("study", study, "--run-dir", tmp_path / "study", "--jobs=2")
    idle, mine = (json.loads(path.read_text()) for path in sorted(tmp_path.glob("study/*/evaluation.json")))
    assert idle["mean"] < 4.5 < 6 < mine["mean"]
    assert mine["policy"]["algorithm"] == ALGO


@pytest.mark.slow
def test_a_mistake_in_a_users_objective_is_told_once_with_its_line(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from examples.own_algorithm import Awr\n\nclass Broken(Awr):\n"
        "    def losses(self, batch, steps, rng):\n        yield batch.reward\n"
    )
    line = refusal("train", *TOY, "--algo=mine:Broken", cwd=tmp_path)
    assert line.endswith(f"'Batch' object has no attribute 'reward' ({tmp_path}/mine.py, line 5)")


@pytest.mark.slow
@pytest.mark.soak
def test_the_notebook_runs_in_a_real_kernel(tmp_path):
    notebook = nbformat.read(ROOT / "examples" / "tour.ipynb", 4)
    nbclient.NotebookClient(notebook, timeout=150, resources={"metadata": {"path": tmp_path}}).execute()
    _, (panel,), (_, evaluation), _ = (cell.outputs for cell in notebook.cells if cell.cell_type == "code")
    assert "<progress" in panel.data["text/html"]
    assert "steps/s overall" in panel.data["text/plain"]
    assert "mean=10," in evaluation.data["text/plain"]
