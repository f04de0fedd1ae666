"""A short video of each game's best run."""

import logging
import tempfile
from pathlib import Path

import uvloop

from playfield.errors import PlayfieldError
from playfield_env_client.evaluation import evaluation_game, play_games
from playfield_env_client.settings import EvalSettings
from playfield_env_client.video import write_video
from playfield_lab.evaluation import serving
from playfield_lab.report.runs import Run
from playfield_trainer.run.directory import POLICY

log = logging.getLogger(__name__)


async def _record(policy: Path, video: Path, seconds: int) -> None:
    async with serving(policy) as client:
        game = (await client.spec()).game
        settings = EvalSettings(games=1, max_frames=min(60 * seconds, game.max_frames))
        game = evaluation_game(game, settings)
        (played,) = await play_games(client, game, settings)
    write_video(video, game, played)


def record(run: Run, seconds: int) -> bytes | None:
    """An MP4 file. The figures are worth having without it, so a run that cannot be played is only logged."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            uvloop.run(_record(run.path / POLICY, video := Path(folder, "game.mp4"), seconds))
        except PlayfieldError as error:
            log.warning("no gameplay of %s: %s", run.game, error)
            return None
        return video.read_bytes()
