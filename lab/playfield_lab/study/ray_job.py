"""One run of a study on a node of a Ray cluster.

The run works in a folder on that node, and its files are copied back, so the nodes need no shared disk.
"""

import contextlib
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayError

from playfield.errors import PlayfieldError, first_line
from playfield.files import replace_file
from playfield_lab.launch.child import STOP_SECONDS, Stop
from playfield_lab.launch.ray_host import visible_gpus
from playfield_lab.study.job import Job, State, Task
from playfield_trainer.run.checkpoints import CHECKPOINTS, numbered_files
from playfield_trainer.run.stored import SUMMARY

CORES = 2
_COPY_SECONDS = 60.0


class Copy(NamedTuple):
    changed: dict[Path, bytes]
    names: set[Path]
    """Of all the files that there are."""


class _Reader:
    """Reads each file of a folder again only when it has changed. Replay can be large."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._stamps: dict[Path, int] = {}

    def read(self) -> Copy:
        """The summary goes first and checkpoints next, so that neither is ahead of what it stands for."""
        names = {path.relative_to(self._folder) for path in self._folder.rglob("[!.]*") if path.is_file()}
        changed = {}
        for name in sorted(names, key=lambda name: (name.name != SUMMARY, name.parent.name != CHECKPOINTS)):
            with contextlib.suppress(FileNotFoundError):
                stamp = (self._folder / name).stat().st_mtime_ns
                if self._stamps.get(name) != stamp:
                    changed[name], self._stamps[name] = (self._folder / name).read_bytes(), stamp
        return Copy(changed, names)


def _write(folder: Path, copy: Copy | None) -> None:
    if not copy:
        return
    for name, content in reversed(copy.changed.items()):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        replace_file(folder / name, content)
    if any(name.parent.name == CHECKPOINTS for name in copy.changed):
        for path in numbered_files(folder):
            if path.relative_to(folder) not in copy.names:
                path.unlink()


class _OnNode:
    def __init__(self, copy: Copy, task: Task) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="playfield-")
        path, self._copied_at = Path(self._scratch.name), time.monotonic()
        _write(path, copy)
        self._reader = _Reader(path)
        self._reader.read()
        self._job = Job(path, task, CORES, visible_gpus())

    def poll(self) -> tuple[State, Copy | None]:
        state = self._job.poll()
        if state.done or state.error:
            return state, self.stop(hurry=False)
        if time.monotonic() - self._copied_at < _COPY_SECONDS:
            return state, None
        self._copied_at = time.monotonic()
        return state, self._reader.read()

    def stop(self, hurry: bool) -> Copy:
        with self._scratch:
            Job.stop_all([self._job], Stop(hurry=hurry))
            return self._reader.read()


def places() -> int:
    """How many runs the cluster's nodes could hold at once."""
    count = sum(int(node["Resources"].get("CPU", 0)) // CORES for node in ray.nodes() if node["Alive"])
    if not count:
        raise PlayfieldError(f"no node of the Ray cluster has the {CORES} CPUs that a run needs")
    return count


class RayJob:
    def __init__(self, path: Path, task: Task) -> None:
        self._path, self._state = path, State({})
        # Runs are small, so each takes a share of a GPU.
        gpus = min(1.0, ray.cluster_resources().get("GPU", 0) / places()) if task.config.run.device == "cuda" else 0
        on_node: Any = ray.remote(_OnNode).options(num_cpus=CORES, num_gpus=int(gpus * 100) / 100)
        self._actor = on_node.remote(_Reader(path).read(), task)
        self._question = self._actor.poll.remote()

    def poll(self) -> State:
        if ray.wait([self._question], timeout=0)[0]:
            try:
                self._state, files = ray.get(self._question)
            except RayError as error:
                self._state, files = self._state._replace(error=f"lost on Ray: {first_line(error)}"), None
            _write(self._path, files)
            if self._state.done or self._state.error:
                ray.kill(self._actor)
            else:
                self._question = self._actor.poll.remote()
        return self._state

    @staticmethod
    def stop_all(jobs: list["RayJob"], stop: Stop) -> None:
        if not jobs:
            return
        last_files = [job._actor.stop.remote(stop.hurry) for job in jobs]
        ray.wait([job._question for job in jobs], num_returns=len(jobs), timeout=2)
        for job, files in zip(jobs, last_files, strict=True):
            # An actor that still waits for its CPUs has nothing to save.
            with contextlib.suppress(RayError):
                _write(job._path, ray.get(job._question, timeout=0)[1])
                _write(job._path, ray.get(files, timeout=STOP_SECONDS + 10))
            ray.kill(job._actor)
