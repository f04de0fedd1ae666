"""A game as a video. It is played again from its seed and actions, this time in colour at the screen's own size."""

import contextlib
import dataclasses
import io
import itertools
import math
from collections.abc import Iterable, Iterator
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
from playfield_env_client.games import load_rom
from playfield_env_client.pictures import ShownGame, enlarged

# A GIF has 256 colours a frame. Each frame gets its own palette, so the video never has to be held in memory.
_GIF_PALETTE = {"palettegen": "stats_mode=single", "paletteuse": "new=1:dither=none"}


def check_video_path(path: Path) -> None:
    if path.suffix.lower() not in (".gif", ".mp4"):
        raise InvalidArgument(f"the video must end in .gif or .mp4, not {path.name!r}")
    path.parent.mkdir(parents=True, exist_ok=True)


def _rom_screens(spec: GameSpec, game: Game) -> Iterator[tuple[Pixels, float]]:
    height, width = load_rom(spec.name).getScreenDims()
    full_size = dataclasses.replace(spec, frame_height=height, frame_width=width, color=True, stack=1)
    with contextlib.closing(Emulators(full_size, 1)) as emulator:
        emulator.reset(game.seed)
        yield emulator.observations[0, -1], 0.0
        for action in game.actions:
            outcome = emulator.step(np.array([action]))
            yield outcome.frames[0], float(outcome.rewards[0])


def _gym_screens(env: ShownGame, game: Game) -> Iterator[tuple[Pixels, float]]:
    env.reset(game.seed)
    yield enlarged(env.picture()), 0.0
    for action in game.actions:
        reward = env.step(action).reward
        yield enlarged(env.picture()), reward


def _checked(screens: Iterable[tuple[Pixels, float]], spec: GameSpec, game: Game) -> Iterator[Pixels]:
    score = 0.0
    for screen, reward in screens:
        score += reward
        yield screen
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


def write_video(path: Path, spec: GameSpec, game: Game, seconds: float = math.inf) -> None:
    """Of the game's first `seconds`."""

    def write(screens: Iterable[tuple[Pixels, float]], frames_per_second: float) -> None:
        rate = frames_per_second / spec.action_repeat
        kept = None if len(game.actions) < seconds * rate else math.ceil(seconds * rate)
        write_pictures(path, itertools.islice(_checked(screens, spec, game), kept), rate)

    if spec.is_stepped_in_python:
        with contextlib.closing(ShownGame(dataclasses.replace(spec, color=spec.color or spec.is_atari))) as env:
            write(_gym_screens(env, game), env.frames_per_second)
    else:
        write(_rom_screens(spec, game), 60)


def write_pictures(path: Path, pictures: Iterable[Pixels], per_second: float) -> None:
    gif = path.suffix.lower() == ".gif"
    # Browsers slow down a GIF that is faster than 50 frames a second.
    rate = min(Fraction(per_second).limit_denominator(1000), Fraction(50 if gif else 60))
    data, graph = io.BytesIO(), None
    with av.open(data, "w", "gif" if gif else "mp4") as container:
        stream = container.add_stream("gif" if gif else "h264", rate, {} if gif else {"preset": "veryfast"})
        assert isinstance(stream, av.VideoStream)
        for index, screen in enumerate(pictures):
            # Doubling gives H.264 its even size, and keeps its half-resolution colour from smearing the pixels.
            as_it_is = gif or (max(screen.shape) >= 320 and not (screen.shape[0] % 2 or screen.shape[1] % 2))
            frame = av.VideoFrame.from_ndarray(screen if as_it_is else screen.repeat(2, 0).repeat(2, 1), "rgb24")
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
