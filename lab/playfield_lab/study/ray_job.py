"""One run of a study on a node of a Ray cluster.

The run works in a folder on that node, and its files are copied back, so the nodes need no shared disk.
"""

import contextlib
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError

from playfield.errors import PlayfieldError, first_line
from playfield.files import replace_file
from playfield_lab.study.job import Job, State
from playfield_trainer.config.resolve import Config
from playfield_trainer.run.directory import SUMMARY

CORES = 2
_COPY_SECONDS = 60.0
_STOP_SECONDS = 130.0

Files = Mapping[Path, bytes]


def _read(folder: Path) -> Files:
    """The summary goes first and checkpoints next, so that neither is ahead of what it stands for."""
    files = {}
    names = [path.relative_to(folder) for path in folder.rglob("[!.]*") if path.is_file()]
    for name in sorted(names, key=lambda name: (name.name != SUMMARY, -len(name.parts))):
        with contextlib.suppress(FileNotFoundError):
            files[name] = (folder / name).read_bytes()
    return files


def _write(folder: Path, files: Files) -> None:
    for name, content in reversed(list(files.items())):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        replace_file(folder / name, content)
    for path in folder.glob("checkpoints/*"):
        if path.relative_to(folder) not in files and any(name.parent.name == "checkpoints" for name in files):
            path.unlink()


class _OnNode:
    def __init__(self, files: Files, config: Config, eval_games: int) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="playfield-")
        self._path, self._copied_at = Path(self._scratch.name), time.monotonic()
        _write(self._path, files)
        self._job = Job(self._path, config, eval_games, CORES)

    def poll(self) -> tuple[State, Files]:
        state = self._job.poll()
        if state.done or state.error:
            return state, self.stop()
        if time.monotonic() - self._copied_at < _COPY_SECONDS:
            return state, {}
        self._copied_at = time.monotonic()
        return state, _read(self._path)

    def stop(self) -> Files:
        with self._scratch:
            self._job.ask_to_stop()
            self._job.wait()
            return _read(self._path)


def places() -> int:
    """How many runs the cluster's nodes could hold at once."""
    count = sum(int(node["Resources"].get("CPU", 0)) // CORES for node in ray.nodes() if node["Alive"])
    if not count:
        raise PlayfieldError(f"no node of the Ray cluster has the {CORES} CPUs that a run needs")
    return count


class RayJob:
    def __init__(self, path: Path, config: Config, eval_games: int) -> None:
        self._path, self._state = path, State(0)
        # Ray hides the GPUs from an actor that asks for none. Runs are small, so each takes a share of one.
        gpus = min(1.0, ray.cluster_resources().get("GPU", 0) / places()) if config.run.device == "cuda" else 0
        on_node: Any = ray.remote(_OnNode).options(num_cpus=CORES, num_gpus=int(gpus * 100) / 100)
        self._actor = on_node.remote(_read(path), config, eval_games)
        self._question = self._actor.poll.remote()

    def poll(self) -> State:
        if ray.wait([self._question], timeout=0)[0]:
            try:
                self._state, files = ray.get(self._question)
            except RayError as error:
                self._state, files = self._state._replace(error=f"lost on Ray: {first_line(error)}"), {}
            _write(self._path, files)
            if self._state.done or self._state.error:
                ray.kill(self._actor)
            else:
                self._question = self._actor.poll.remote()
        return self._state

    def ask_to_stop(self) -> None:
        self._last_files = self._actor.stop.remote()

    def wait(self) -> None:
        # An actor that still waits for its CPUs has nothing to save.
        with contextlib.suppress(RayError):
            _write(self._path, ray.get(self._question, timeout=5)[1])
            _write(self._path, ray.get(self._last_files, timeout=_STOP_SECONDS))
        ray.kill(self._actor)
