"""What a report shows of the games themselves: a short video of the best run, and the score of random play."""

import dataclasses
import itertools
import logging
import statistics
import tempfile
from pathlib import Path

from playfield.errors import PlayfieldError
from playfield.rpc.security import ClientSecurity
from playfield.spec import GameSpec
from playfield_env_client.pictures import draw_features, draw_screen, enlarged
from playfield_env_client.random_play import random_score
from playfield_env_client.settings import EvalSettings
from playfield_env_client.video import write_pictures
from playfield_lab.evaluation import evaluate
from playfield_lab.local_policy import read_model
from playfield_lab.report.runs import Outcome
from playfield_lab.settings import WhichPolicy
from playfield_lab.trust import import_if_trusted
from playfield_trainer.run.samples import read_sample
from playfield_trainer.run.stored import EPISODES, POLICY, Run

log = logging.getLogger(__name__)

_HARNESS_STEPS_A_SECOND = 10


def _replay_sample(run: Path, game: GameSpec, video: Path, seconds: int) -> None:
    observations, (features, _) = read_sample(run)
    steps = range(len(observations))[-seconds * _HARNESS_STEPS_A_SECOND :]
    if features is not None and not game.screen:
        pictures = [draw_features(features[step]) for step in steps]
    else:
        layout = "planes" if game.planes else "rgb" if game.color else "grey"
        as_stored = dataclasses.replace(game, pixel_max=255)
        pictures = [enlarged(draw_screen(observations[step, -1], layout, as_stored)) for step in steps]
    write_pictures(video, pictures, _HARNESS_STEPS_A_SECOND)


def record(run: Outcome, seconds: int) -> bytes | None:
    """An MP4 file. The figures are worth having without it, so a run that cannot be played is only logged."""
    assert run.config
    settings = EvalSettings(games=1, max_frames=min(60 * seconds, run.config.game.max_frames))
    with tempfile.TemporaryDirectory() as folder:
        video = Path(folder, "game.mp4")
        try:
            if run.config.run.actions:
                _replay_sample(run.path, read_model(run.path)[1].spec.game, video, seconds)
            else:
                evaluate(
                    run.path / POLICY, settings, WhichPolicy(), ClientSecurity(), video=video, video_seconds=seconds
                )
        except PlayfieldError as error:
            log.warning("no gameplay of %s: %s", run.game, error)
            return None
        return video.read_bytes()


def _untrained_score(run: Outcome) -> float | None:
    """Of the games that ended before learning began, when the policy was as good as random."""
    assert run.config
    batch = run.config.learn.batch_rollouts * run.config.learn.rollout_steps
    early = itertools.takewhile(lambda row: row["step"] <= batch, Run(run.path).rows(EPISODES))
    scores = [row["score"] for row in early]
    return statistics.fmean(scores) if scores and not run.config.run.init_from else None


def score_of_random_play(run: Outcome) -> float | None:
    try:
        game = read_model(run.path)[1].spec.game
        import_if_trusted(game)
        return random_score(game)
    except PlayfieldError:
        return _untrained_score(run)
