"""`playfield train`: the three services as child processes on loopback."""

import contextlib
import json
import os
import queue
import secrets
import signal
import socket
import threading
from collections.abc import Mapping
from typing import Any

from playfield.cores import usable_cores
from playfield.errors import InvalidArgument
from playfield.security import token_variable
from playfield.settings import settings_of
from playfield.spec import GameSpec
from playfield_cli import STARTED
from playfield_cli.child import Child
from playfield_cli.live_view import open_view
from playfield_cli.process import LAUNCHED_AT
from playfield_cli.run_plan import RunPlan, plan_run
from playfield_env_client.games import game_spec
from playfield_trainer.config import GROUPS
from playfield_trainer.run_dir import POLICY, SUMMARY, RunDir

_POLL_SECONDS = 0.1
_CHECKPOINT_PATIENCE, _EXIT_PATIENCE = 120.0, 5.0


def _free_addresses(count: int) -> list[str]:
    """Chosen up front, so that the children can start at once and a restarted one is found where it was."""
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{held.getsockname()[1]}" for held in sockets]


def _start_children(plan: RunPlan, game: GameSpec, lines: queue.SimpleQueue[str]) -> list[Child]:
    config, cores = plan.config, usable_cores()
    trainer, policy = _free_addresses(2)
    variables = {
        LAUNCHED_AT: repr(STARTED),
        token_variable("trainer"): secrets.token_urlsafe(),
        token_variable("policy"): secrets.token_urlsafe(),
        # A synchronous learner has the machine to itself while it runs. An overlapping one shares it with emulators.
        "OMP_NUM_THREADS": os.getenv("OMP_NUM_THREADS") or str(max(1, cores // 2) if config.learn.max_lag else cores),
    }
    known = settings_of(*GROUPS)
    flags = [
        f"--{'' if value else 'no-'}{known[name].flag[2:]}"
        if isinstance(value, bool)
        else f"{known[name].flag}={value}"
        for name, value in config.values().items()
        if name != "game"
    ]
    imports = ["--import", game.gym_module] if game.gym_module else []
    commands = {
        "trainer": ["trainer", config.run.game, "--listen", trainer, f"--run-dir={plan.path}", *flags],
        "policy server": [
            "serve",
            "--trainer",
            trainer,
            "--listen",
            policy,
            "--drain-seconds=0",
            f"--threads={max(1, cores // 4)}",
        ],
        "env client": ["env", "--trainer", trainer, "--policy", policy, *imports],
    }
    return [Child(name, arguments, variables, lines) for name, arguments in commands.items()]


def _summary(plan: RunPlan) -> dict[str, Any] | None:
    """As this command's trainer wrote it."""
    with contextlib.suppress(OSError, ValueError):
        if (plan.path / SUMMARY).stat().st_mtime >= int(STARTED):
            return dict(json.loads((plan.path / SUMMARY).read_bytes()))
    return None


def train(values: Mapping[str, Any]) -> None:
    plan = plan_run(values)
    if plan.config.run.actions:
        raise InvalidArgument(
            "a game with --actions is played by its own harness: run `playfield trainer` and `playfield serve`"
        )
    game = game_spec(plan.config.run.game, plan.config.game)
    RunDir(plan.path).close()
    interrupted = threading.Event()

    def on_signal(number: int, frame: object) -> None:
        interrupted.set()
        # A second Ctrl-C does not wait for the checkpoint.
        signal.signal(signal.SIGINT, signal.default_int_handler)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, on_signal)

    lines: queue.SimpleQueue[str] = queue.SimpleQueue()
    trainer, *others = children = _start_children(plan, game, lines)
    with open_view(plan, lines) as view:
        try:
            lines.put(str(game))
            lines.put(
                f"{plan.config.algorithm} ({plan.config.run.preset}), seed {plan.config.run.seed}, in {plan.path}"
            )
            while not interrupted.wait(_POLL_SECONDS):
                statuses = [child.status() for child in children]
                summary = _summary(plan)
                view.show(summary)
                finished = summary is not None and summary["finished"]
                if finished and statuses[0] == 0:
                    break
                for child, status in zip(children, statuses, strict=True):
                    if status is not None and (child is trainer or not finished):
                        child.restart()
        finally:
            for child in children:
                child.ask_to_stop()
            trainer.wait(_CHECKPOINT_PATIENCE)
            for child in others:
                child.wait(_EXIT_PATIENCE)
        trainer.status()
        summary = _summary(plan)
        view.show(summary, last=True)

    if summary and summary["finished"]:
        target = plan.config.run.target_score
        if target is not None and (summary["score"] is None or summary["score"] < target):
            print(f"The steps ran out before the score reached {target:g}; a larger --steps extends the run.")
        print(f"Finished. The policy is {plan.path / POLICY}")
    else:
        print("Stopped. The same command resumes from the last checkpoint.")
        raise KeyboardInterrupt
