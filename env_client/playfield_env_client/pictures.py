"""What a game looks like to a person: the env's own rendering, or else a drawing of what the policy is given."""

import colorsys
import contextlib
import dataclasses
import warnings

import cv2
import numpy as np

from playfield.data.frames import convert
from playfield.data.images import Pixels
from playfield.data.state import Floats
from playfield.keywords import as_arguments
from playfield.spec import GameSpec
from playfield_env_client.env_failures import EnvFailed
from playfield_env_client.gym_envs import CheckedEnv, make_env
from playfield_env_client.gym_games import GymGame

_SMALLEST_SIDE = 320
_MOST_BARS = 64
_USUAL_FRAMES_PER_SECOND = 15.0


def enlarged(picture: Pixels) -> Pixels:
    """By a whole factor, so that cells stay sharp."""
    factor = max(1, -(-_SMALLEST_SIDE // max(picture.shape[:2])))
    return picture.repeat(factor, 0).repeat(factor, 1)


def draw_screen(screen: Pixels, layout: str, spec: GameSpec) -> Pixels:
    scaled = convert(screen, layout, dataclasses.replace(spec, color=True))
    if not spec.planes:
        return scaled
    # Each plane has a hue of its own, and planes that are all lit make white, as a stack of grey frames should.
    hues = np.array([colorsys.hsv_to_rgb(plane / spec.planes, 1, 1) for plane in range(spec.planes)])
    return np.asarray((scaled[..., None] * hues).max(axis=2), np.uint8)


def draw_features(features: Floats) -> Pixels:
    """A bar for each of the first few, from a line at zero."""
    shown, picture = np.tanh(features[:_MOST_BARS]), np.zeros((_SMALLEST_SIDE // 2, _SMALLEST_SIDE, 3), np.uint8)
    width, middle = _SMALLEST_SIDE // len(shown), len(picture) // 2
    for place, share in enumerate(shown.tolist()):
        corners = (place * width + 1, middle), (place * width + width - 2, round(middle * (1 - share)))
        cv2.rectangle(picture, *corners, (40, 160, 220), cv2.FILLED)
    return picture


def _rendering_env(spec: GameSpec) -> CheckedEnv | None:
    arguments = as_arguments(spec.env_args) | {"render_mode": "rgb_array"}
    # Gymnasium warns of an env that does not list the mode, and one that does not take it fails.
    with contextlib.suppress(EnvFailed), warnings.catch_warnings(action="ignore"):
        return CheckedEnv(spec.name, spec.env_args, lambda: make_env(spec.name, arguments))
    return None


class ShownGame(GymGame):
    def __init__(self, spec: GameSpec) -> None:
        super().__init__(spec, _rendering_env(spec) if spec.gym_module else None)
        self._spec, env = spec, self.env.env
        self._renders = env.render_mode == "rgb_array" and "rgb_array" in env.metadata.get("render_modes", ())
        declared = 60 if spec.is_atari else env.metadata.get("render_fps")
        is_rate = isinstance(declared, int | float) and 0 < declared < np.inf
        self.frames_per_second = float(declared or 0) if is_rate else _USUAL_FRAMES_PER_SECOND

    def picture(self) -> Pixels:
        """RGB."""
        if self._renders and np.ndim(rendered := self.env.render()) == 3:
            in_fractions = np.asarray(rendered).dtype.kind == "f" and np.max(rendered) <= 1
            return np.ascontiguousarray(np.asarray(rendered)[..., :3] * (255 if in_fractions else 1), np.uint8)
        if self.state.features is not None and not self._spec.screen:
            return draw_features(self.state.features)
        return draw_screen(self.screen, self.layout, self._spec)
