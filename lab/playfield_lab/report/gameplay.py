"""A short video of each game's best run."""

import logging
import tempfile
from pathlib import Path

from playfield.errors import PlayfieldError
from playfield.rpc.security import ClientSecurity
from playfield_env_client.settings import EvalSettings
from playfield_lab.evaluation import evaluate
from playfield_lab.report.runs import Outcome
from playfield_lab.settings import WhichPolicy
from playfield_trainer.run.stored import POLICY

log = logging.getLogger(__name__)


def record(run: Outcome, seconds: int) -> bytes | None:
    """An MP4 file. The figures are worth having without it, so a run that cannot be played is only logged."""
    assert run.config
    settings = EvalSettings(games=1, max_frames=min(60 * seconds, run.config.game.max_frames))
    with tempfile.TemporaryDirectory() as folder:
        video = Path(folder, "game.mp4")
        try:
            evaluate(run.path / POLICY, settings, WhichPolicy(), ClientSecurity(), video=video)
        except PlayfieldError as error:
            log.warning("no gameplay of %s: %s", run.game, error)
            return None
        return video.read_bytes()
