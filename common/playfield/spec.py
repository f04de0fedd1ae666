"""What a policy is and which game it plays: in Python, in a policy file's metadata, and on the wire."""

import dataclasses
import json
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from playfield.errors import InvalidArgument
from playfield.settings import build, parse_values, setting, settings_of
from playfield.v1 import spec_pb2

FORMAT_VERSION = 1
METADATA_KEY = "playfield.spec"


class Version(NamedTuple):
    run: str = ""
    incarnation: int = 0
    update: int = 0

    def __str__(self) -> str:
        return f"{self.run}.{self.incarnation}.{self.update}"

    @property
    def incarnation_id(self) -> tuple[str, int]:
        return self.run, self.incarnation

    def reaches(self, minimum: "Version") -> bool:
        return self.run == minimum.run and self >= minimum

    def to_proto(self) -> spec_pb2.PolicyVersion:
        return spec_pb2.PolicyVersion(**self._asdict())

    @classmethod
    def from_proto(cls, message: spec_pb2.PolicyVersion) -> "Version":
        return cls(message.run, message.incarnation, message.update)


class Action(NamedTuple):
    name: str
    ale_code: int = -1


NOT_ATARI = {"action_repeat": 1, "noop_max": 0}
"""The defaults of any other game: its steps are its own, and its action 0 need not be a no-op."""


@dataclass(frozen=True)
class GameSettings:
    """How the game is played and seen."""

    frame_height: int = setting(84, "height of a preprocessed frame, in pixels", low=36, high=256)
    frame_width: int = setting(84, "width of a preprocessed frame, in pixels", low=36, high=256)
    color: bool = setting(False, "keep RGB frames instead of grey")
    stack: int = setting(4, "frames in an observation", low=1, high=16)
    action_repeat: int = setting(4, "emulator frames that each action is held for", low=1, high=60)
    sticky: float = setting(0.0, "chance, each frame, that the previous action stays", low=0, high=1)
    noop_max: int = setting(30, "most no-op frames at the start of a game", low=0, high=1000)
    max_frames: int = setting(108_000, "frames after which a game is cut off", low=1, high=2_000_000_000)


@dataclass(frozen=True, kw_only=True)
class GameSpec(GameSettings):
    name: str
    actions: tuple[Action, ...]

    @property
    def is_atari(self) -> bool:
        return self.actions[0].ale_code >= 0

    @property
    def gym_module(self) -> str | None:
        return self.name.partition(":")[0] if ":" in self.name else None

    @property
    def frame_shape(self) -> tuple[int, ...]:
        return (self.frame_height, self.frame_width, 3) if self.color else (self.frame_height, self.frame_width)

    @property
    def observation_shape(self) -> tuple[int, ...]:
        return (self.stack, *self.frame_shape)

    def __str__(self) -> str:
        return (
            f"{self.name}: {len(self.actions)} actions, {self.stack} x {self.frame_height} x {self.frame_width} "
            f"{'colour' if self.color else 'grey'}, action repeat {self.action_repeat}, sticky {self.sticky:g}, "
            f"up to {self.noop_max} no-ops, cap {self.max_frames:,} frames"
        )

    @classmethod
    def of(cls, name: str, actions: tuple[Action, ...], settings: GameSettings) -> Self:
        return cls(name=name, actions=actions, **dataclasses.asdict(settings))

    def to_proto(self) -> spec_pb2.GameSpec:
        actions = [spec_pb2.Action(**action._asdict()) for action in self.actions]
        return spec_pb2.GameSpec(name=self.name, actions=actions, **_game_settings(self))

    @classmethod
    def from_proto(cls, message: spec_pb2.GameSpec) -> Self:
        actions = tuple(Action(action.name, action.ale_code) for action in message.actions)
        return cls(name=message.name, actions=actions, **_game_settings(message))


def _game_settings(source: object) -> dict[str, Any]:
    return {name: getattr(source, name) for name in settings_of(GameSettings)}


@dataclass(frozen=True)
class PolicySpec:
    game: GameSpec
    algorithm: str
    steps: int
    version: Version

    def to_proto(self) -> spec_pb2.PolicySpec:
        return spec_pb2.PolicySpec(
            game=self.game.to_proto(), algorithm=self.algorithm, steps=self.steps, version=self.version.to_proto()
        )

    @classmethod
    def from_proto(cls, message: spec_pb2.PolicySpec) -> Self:
        return cls(
            GameSpec.from_proto(message.game), message.algorithm, message.steps, Version.from_proto(message.version)
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "game": self.game.name,
            **_game_settings(self.game),
            "stack_padding": "zeros",
            "action_names": [action.name for action in self.game.actions],
            "ale_codes": [action.ale_code for action in self.game.actions],
            "algorithm": self.algorithm,
            "steps": self.steps,
            "version": self.version._asdict(),
        }

    @classmethod
    def from_json(cls, text: str) -> Self:
        try:
            data = json.loads(text)
            if data["format_version"] > FORMAT_VERSION:
                raise ValueError(f"format {data['format_version']} needs a newer Playfield")
            known = settings_of(GameSettings)
            settings = build(GameSettings, parse_values({name: data[name] for name in known}, known))
            actions = tuple(Action(*pair) for pair in zip(data["action_names"], data["ale_codes"], strict=True))
            game = GameSpec.of(data["game"], actions, settings)
            # The trip through protobuf checks the type of every other field.
            return cls.from_proto(cls(game, data["algorithm"], data["steps"], Version(**data["version"])).to_proto())
        except KeyError as error:
            raise InvalidArgument(f"its {METADATA_KEY} metadata lacks {error}") from None
        except (ValueError, TypeError) as error:
            raise InvalidArgument(f"its {METADATA_KEY} metadata cannot be read: {error}") from None
