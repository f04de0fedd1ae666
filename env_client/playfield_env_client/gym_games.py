"""Any Gymnasium env with discrete actions, made to look like an Atari game."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from playfield.data.frames import convert, make_frame, push_frame
from playfield.data.images import Pixels
from playfield.data.state import State
from playfield.errors import PlayfieldError
from playfield.spec import GameSpec
from playfield_env_client.gym_actions import Choice
from playfield_env_client.gym_envs import CheckedEnv, Transition, finite_number
from playfield_env_client.gym_screens import screen_layout
from playfield_env_client.rom_variants import variant_env


class GymGame:
    """Does for one env what ale-py's vector env does for a ROM. It never plays an illegal action of its own accord."""

    state: State
    screen: Pixels
    """The newest, as the env drew it but with its channels last."""

    def __init__(self, game: GameSpec, env: CheckedEnv | None = None) -> None:
        self._game = game
        self.env = env or (CheckedEnv.open(game.name, game.env_args) if game.gym_module else variant_env(game))
        self._rng = np.random.default_rng()
        self._frames, self.lives = 0, 0.0
        self._held: Choice = 0
        self.observation = np.zeros(game.observation_shape, np.uint8)
        screens = self.env.reader.screens
        self.layout, channels = screen_layout(self.env.id, screens.shape, game.channels) if screens else ("", 0)
        for what, here, expected in [
            ("screens", int(bool(screens)), int(game.screen)),
            ("planes", channels if self.layout == "planes" else 0, game.planes),
            ("features", self.env.reader.features, game.features),
            ("actions", *(" x ".join(map(str, sizes)) for sizes in (self.env.actions.choices, game.choices))),
        ]:
            if here != expected:
                self.close()
                raise PlayfieldError(f"{game.name} has {here} {what} here, and the policy has {expected}")

    def _see(self, steps: Sequence[Transition], before: Pixels | None) -> None:
        """`steps` are the newest first."""
        self.state = steps[0].state
        screens = [step.screen for step in steps if step.screen is not None]
        if self._game.channels == "first":
            screens = [np.ascontiguousarray(screen.transpose(1, 2, 0)) for screen in screens]
        if screens:
            self.screen = screens[0]
            frame = make_frame([convert(screen, self.layout, self._game) for screen in screens], self._game)
            self.observation = push_frame(before, frame, self._game)

    def _opening(self) -> list[int]:
        """The actions of a game's first frames, which for a ROM are as ale-py's."""
        game = self._game
        if not game.is_atari:
            return [0] * int(self._rng.integers(game.noop_max + 1))
        presses = [] if game.fire_action is None else [game.fire_action]
        return presses + [0] * (int(self._rng.integers(max(game.noop_max, 1))) - len(presses))

    def reset(self, seed: int | None = None) -> Transition:
        if seed is not None:
            # Not the env's own generator, which it may never seed, nor one that gives the same numbers.
            self._rng = np.random.default_rng([seed, 1])
        last, actions = self.env.reset(seed), self.env.actions
        for action in self._opening():
            last = self.env.step(actions.nth_legal(action, last.state.legal))
            if last.ended:
                last = self.env.reset(None)
        self._frames, self._held = 0, [0] * len(actions.branches) or 0
        self.lives = finite_number(last.info.get("lives")) or 0.0
        self._see([last], None)
        return last

    def step(self, action: Choice) -> Transition:
        """The last of the env's steps, with the reward of them all. An action is held only while it is legal."""
        game, total, allows, legal = self._game, 0.0, self.env.actions.allows, self.state.legal
        if not allows(action, legal):
            raise PlayfieldError(f"action {action} is not legal in {game.name} now")
        steps: deque[Transition] = deque(maxlen=2 if game.max_pool else 1)
        for _ in range(game.action_repeat):
            if not (game.sticky and self._rng.random() < game.sticky and allows(self._held, legal)):
                self._held = action
            steps.appendleft(last := self.env.step(self._held))
            total, legal = total + last.reward, last.state.legal
            # An env may report its lives only now and then.
            lives = finite_number(last.info.get("lives"))
            self.lives = self.lives if lives is None else lives
            self._frames += 1
            if last.ended or self._frames >= game.max_frames or not allows(action, legal):
                break
        self._see(steps, self.observation)
        truncated = last.truncated or self._frames >= game.max_frames
        return Transition(last.screen, last.state, total, last.terminated, truncated, last.info)

    def close(self) -> None:
        self.env.close()
