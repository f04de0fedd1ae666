import logging
import os
import signal
import tempfile

import pytest
from hypothesis import settings

from tests.support.processes import Processes

os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
for service in ("POLICY", "TRAINER"):
    os.environ.pop(
        f"PLAYFIELD_{service}_TOKEN", None
    )  # Run in the background or under nohup, the processes that tests signal would inherit a deaf ear.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)

# Training remembers the modules of its games there.
_state = tempfile.TemporaryDirectory()
os.environ["XDG_STATE_HOME"] = _state.name

# pytest then shows what a failed test's processes printed.
logging.getLogger(Processes.__module__).setLevel(logging.INFO)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture
def playfield():
    with Processes() as processes:
        yield processes


@pytest.fixture(scope="module")
def shared_playfield():
    with Processes() as processes:
        yield processes
