"""Runs a user's own program, which knows nothing of launchers, so that it cannot outlive this one."""

import os
import signal
import sys

from playfield.supervisor import REFUSED, launcher_line, tell_launcher


def main(command: list[str]) -> int:
    line = launcher_line()
    assert line
    if os.fork() == 0:
        line.recv(1)
        os.killpg(0, signal.SIGKILL)
    # Python ignores it, and a program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        tell_launcher(error=f"cannot run {command[0]}: {error.strerror}")
    return REFUSED


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
