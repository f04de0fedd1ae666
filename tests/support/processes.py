"""Real `playfield` processes."""

import contextlib
import json
import logging
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from playfield.rpc.ports import hold_port
from playfield_trainer.run.stored import Run
from tests.support.toys import MATCH, SMALL

log = logging.getLogger(__name__)

ROOT = Path(__file__).parents[2]
PONG = ROOT / "examples" / "policies" / "pong.onnx"
PLAYFIELD = str(Path(sys.executable).with_name("playfield"))


def soak(*values):
    """Parameters that only `make soak` runs."""
    return [pytest.param(value, marks=pytest.mark.soak) for value in values]


def flags(settings):
    return [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]


TOY = [MATCH, *flags(SMALL), "--no-color"]


def free_address():
    holder, address = hold_port("127.0.0.1")
    holder.close()
    return str(address)


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {condition}"
        time.sleep(0.02)
    return result


def needs(program):
    """A missing program skips the test, except in CI."""
    path = shutil.which(program, path=os.pathsep.join([os.environ["PATH"], "/usr/sbin"]))
    if not path:
        (pytest.fail if os.getenv("CI") else pytest.skip)(f"{program} is not installed")
    return path


def alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return state and not state.startswith("Z")


def megabytes(pid):
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(pid)])) / 1024


def cpu_seconds(pid):
    """Linux only."""
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK")


def summary(run_dir):
    return Run(run_dir).summary or {"steps": -1, "score": None}


def rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


class Process:
    def __init__(self, command, env=None, cwd=ROOT, **options):
        self._output = tempfile.NamedTemporaryFile()  # noqa: SIM115
        self.popen = subprocess.Popen(
            list(map(str, command)),
            env={**os.environ, **(env or {})},
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            **{"stdout": self._output, "stderr": self._output, **options},
        )

    @property
    def output(self):
        return Path(self._output.name).read_text(errors="replace")

    def expect(self, pattern):
        def found():
            ended = self.popen.poll() is not None
            match = re.search(pattern, self.output)
            assert match or not ended, self.output
            return match

        return wait_for(found)

    @property
    def address(self):
        return self.expect(r"listening on ([\d.]+:\d+)")[1]

    @property
    def http(self):
        return self.expect(r"http://[\d.]+:\d+")[0]

    @property
    def megabytes(self):
        return megabytes(self.popen.pid)

    def children(self):
        """Process ids by the child's command."""
        return dict(self.all_children())

    def all_children(self):
        listing = subprocess.check_output(["ps", "-A", "-ww", "-o", "ppid=,pid=,args="], text=True)
        found = re.findall(rf"(?m)^\s*{self.popen.pid}\s+(\d+) .*playfield_cli (\w+)", listing)
        return [(name, int(pid)) for pid, name in found]

    def signal(self, number):
        self.popen.send_signal(number)

    def wait(self, seconds=120):
        return self.popen.wait(seconds)

    def close(self):
        self.popen.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.popen.wait(0.3)
        self.popen.kill()
        self.popen.wait()
        log.info("$ %.500s\n%s", shlex.join(self.popen.args), self.output[-4000:])
        self._output.close()


class Processes(contextlib.ExitStack):
    """Ends every process that it started."""

    def start(self, command, **options):
        return self.enter_context(contextlib.closing(Process(command, **options)))

    def __call__(self, *arguments, **options):
        return self.start([PLAYFIELD, *arguments], **options)

    def serve(self, *arguments, listen="127.0.0.1:0", **options):
        return self("serve", "--listen", listen, "--drain-seconds=0", *arguments, **options)


def run(*arguments, status=0, env=None, cwd=ROOT):
    done = subprocess.run(
        [PLAYFIELD, *map(str, arguments)],
        env={**os.environ, **(env or {})},
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=170,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def refusal(*arguments, **options):
    """The one line of a command that must be refused."""
    (line,) = run(*arguments, status=2, **options).stderr.splitlines()
    assert line.startswith("playfield: error: ")
    return line
