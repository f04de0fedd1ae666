"""A game as a video. It is played again from its seed and actions, this time in colour at the screen's own size."""

import colorsys
import contextlib
import dataclasses
import io
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from playfield.data.frames import convert
from playfield.data.images import Pixels
from playfield.errors import InvalidArgument, PlayfieldError
from playfield.files import replace_file
from playfield.spec import GameSpec
from playfield_env_client.emulators import Emulators
from playfield_env_client.evaluation import Game
from playfield_env_client.games import load_rom
from playfield_env_client.gym_games import GymGame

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


def _as_picture(screen: Pixels, layout: str, spec: GameSpec) -> Pixels:
    scaled = convert(screen, layout, dataclasses.replace(spec, color=True))
    if not spec.planes:
        return scaled
    # Each plane has a hue of its own, and planes that are all lit make white, as a stack of grey frames should.
    hues = np.array([colorsys.hsv_to_rgb(plane / spec.planes, 1, 1) for plane in range(spec.planes)])
    return np.asarray((scaled[..., None] * hues).max(axis=2), np.uint8)


def _gym_screens(spec: GameSpec, game: Game) -> Iterator[tuple[Pixels, float]]:
    with contextlib.closing(GymGame(spec)) as env:
        env.reset(game.seed)
        yield _as_picture(env.screen, env.layout, spec), 0.0
        for action in game.actions:
            reward = env.step(action).reward
            yield _as_picture(env.screen, env.layout, spec), reward


def _screens(spec: GameSpec, game: Game) -> Iterator[Pixels]:
    score = 0.0
    for screen, reward in (_gym_screens if spec.gym_module else _rom_screens)(spec, game):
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
