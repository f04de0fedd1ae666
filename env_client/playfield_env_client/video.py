"""A game as a video. It is played again from its seed and actions, this time in colour at the screen's own size."""

import contextlib
import dataclasses
import io
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from playfield.data.images import Pixels
from playfield.errors import InvalidArgument, PlayfieldError
from playfield.files import replace_file
from playfield.spec import GameSpec
from playfield_env_client.emulators import Emulators
from playfield_env_client.evaluation import Game
from playfield_env_client.gym_games import make_env

_ATARI_SCREEN = (210, 160)
# A GIF has 256 colours a frame. Each frame gets its own palette, so the video never has to be held in memory.
_GIF_PALETTE = {"palettegen": "stats_mode=single", "paletteuse": "new=1:dither=none"}


def check_video_path(path: Path) -> None:
    if path.suffix.lower() not in (".gif", ".mp4"):
        raise InvalidArgument(f"the video must end in .gif or .mp4, not {path.name!r}")
    path.parent.mkdir(parents=True, exist_ok=True)


def _screens(spec: GameSpec, game: Game) -> Iterator[Pixels]:
    height, width = _ATARI_SCREEN
    if spec.gym_module:
        with contextlib.closing(make_env(spec.name)) as env:
            height, width = (env.observation_space.shape or ())[:2]
    full_size = dataclasses.replace(spec, frame_height=height, frame_width=width, color=True, stack=1)
    with contextlib.closing(Emulators(full_size, 1)) as emulator:
        emulator.reset(game.seed)
        yield emulator.observations[0, -1]
        score = 0.0
        for action in game.actions:
            outcome = emulator.step(np.array([action]))
            score += float(outcome.rewards[0])
            yield outcome.frames[0]
    if score != game.score:
        raise PlayfieldError(f"{spec.name} does not repeat from its seed, so no video can be made of it")


def _palette_graph(first: av.VideoFrame) -> av.filter.Graph:
    graph = av.filter.Graph()
    source = graph.add_buffer(width=first.width, height=first.height, format=first.format, time_base=first.time_base)
    split, generate, use = graph.add("split"), *(graph.add(*entry) for entry in _GIF_PALETTE.items())
    source.link_to(split)
    split.link_to(use, 0, 0)
    split.link_to(generate, 1, 0)
    generate.link_to(use, 0, 1)
    use.link_to(graph.add("buffersink"))
    graph.configure()
    return graph


def write_video(path: Path, spec: GameSpec, game: Game) -> None:
    gif = path.suffix.lower() == ".gif"
    # Browsers slow down a GIF that is faster than 50 frames a second.
    rate = min(Fraction(60, spec.action_repeat), Fraction(50 if gif else 60))
    data, graph = io.BytesIO(), None
    with av.open(data, "w", "gif" if gif else "mp4") as container:
        stream = container.add_stream("gif" if gif else "h264", rate, {} if gif else {"preset": "veryfast"})
        assert isinstance(stream, av.VideoStream)
        for index, screen in enumerate(_screens(spec, game)):
            # Doubling gives H.264 its even size, and keeps its half-resolution colour from smearing the pixels.
            frame = av.VideoFrame.from_ndarray(screen if gif else screen.repeat(2, 0).repeat(2, 1), "rgb24")
            frame.pts, frame.time_base = index, 1 / rate
            if not index:
                stream.width, stream.height, stream.pix_fmt = frame.width, frame.height, "pal8" if gif else "yuv420p"
                graph = _palette_graph(frame) if gif else None
            if graph:
                graph.vpush(frame)
                frame = graph.vpull()
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    replace_file(path, data.getvalue())
