"""Peers run in environments of their own, since their requirements clash with ours and with each other's."""

import subprocess
import venv
from pathlib import Path

HERE = Path(__file__).parent
PEERS = HERE / "peers"


def peer_python(name, *installs):
    """Each of `installs` is the arguments of one `pip install`."""
    folder = HERE / ".peers" / name
    if not (folder / "complete").exists():
        venv.create(folder, with_pip=True, symlinks=True)
        for arguments in installs:
            subprocess.run([folder / "bin" / "pip", "install", "--quiet", *arguments.split()], check=True)
        (folder / "complete").touch()
    return folder / "bin" / "python"
