"""What a policy is and which game it plays: in Python, in a policy file's metadata, and on the wire."""

import json
import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

from playfield.errors import InvalidArgument, printable
from playfield.keywords import Keywords
from playfield.settings import ALWAYS_STORED, build, parse_values, setting, settings_of, with_absent
from playfield.v1 import spec_pb2

FORMAT_VERSION = 2
"""The newest format that can be read. A file is written in the oldest one that describes it truly."""
METADATA_KEY = "playfield.spec"

LARGEST_SIDE = 256
SMALLEST_PICTURE = 36
"""A frame with a shorter side is a grid: each of its pixels is a cell, and no network strides over it."""
MOST_FEATURES = MOST_ACTIONS = 65_536
MOST_COMBINATIONS = 2**62
LARGEST_OBSERVATION = 16 * LARGEST_SIDE * LARGEST_SIDE * 3
MOST_PLANES = 1024
ALE_ACTIONS = 18

_LONGEST_METADATA = 1_000_000
_CHANNELS = {"picture": spec_pb2.CHANNELS_UNSPECIFIED, "last": spec_pb2.CHANNELS_LAST, "first": spec_pb2.CHANNELS_FIRST}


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


NOT_ATARI: dict[str, Any] = {"action_repeat": 1, "noop_max": 0, "max_pool": False}
"""The defaults of any other game: its steps are its own, its action 0 need not be a no-op, and pooling would erase
whatever moves and is darker than its background."""


@dataclass(frozen=True)
class GameSettings:
    """How the game is played and seen."""

    frame_height: int = setting(84, "height of a preprocessed frame, in pixels", low=1, high=LARGEST_SIDE)
    frame_width: int = setting(84, "width of a preprocessed frame, in pixels", low=1, high=LARGEST_SIDE)
    color: bool = setting(False, "keep RGB frames instead of grey; on by default for any colour game but a ROM")
    # None is the default of an env whose shape is ambiguous. No spec is made until the user has chosen.
    channels: Literal["picture", "last", "first"] | None = setting(
        "picture",
        "a Gymnasium env shows a picture (grey, or RGB or RGBA last), or planes to keep, on its last or first axis",
        absent="picture",
    )
    pixel_max: int = setting(
        255, "the screen value that becomes 255; by default, the highest an env declares", low=1, high=255, absent=255
    )
    max_pool: bool = setting(True, "see the brighter of a step's last two screens; on for ROMs only", absent=True)
    stack: int = setting(4, "frames in an observation", low=1, high=16)
    action_repeat: int = setting(4, "emulator frames that each action is held for", low=1, high=60)
    sticky: float = setting(0.0, "chance, each frame, that the previous action stays", low=0, high=1)
    noop_max: int = setting(30, "bound on the random no-op frames at the start of a game", low=0, high=1000)
    max_frames: int = setting(108_000, "frames after which a game is cut off", low=1, high=2_000_000_000)
    all_actions: bool = setting(False, "give a ROM all 18 actions instead of those that it uses", absent=False)
    fire_after_life: bool = setting(False, "in a ROM, play FIRE on the step after each lost life", absent=False)
    features: int = setting(0, "how many numbers a harness sends with each step", low=0, high=MOST_FEATURES, absent=0)
    screen: bool = setting(True, "a harness sends screens; without, only its features are seen", absent=True)
    env_args: Keywords = setting(
        (),
        "an argument of a Gymnasium env, or a ROM's mode, difficulty or full_action_space; may be repeated",
        absent=(),
        elsewhere="env_kwargs",
    )

    @property
    def has_picture(self) -> bool:
        return self.screen and not self.is_grid

    @property
    def is_grid(self) -> bool:
        return self.screen and min(self.frame_height, self.frame_width) < SMALLEST_PICTURE


@dataclass(frozen=True, kw_only=True)
class GameSpec(GameSettings):
    name: str
    actions: tuple[Action, ...]
    planes: int = 0
    """How many planes a frame keeps as they are, or 0 if it is grey or RGB."""
    branches: tuple[int, ...] = ()
    """If a step takes several actions at once: how many of `actions`, in order, each is chosen from."""

    @property
    def choices(self) -> tuple[int, ...]:
        """The size of each branch. A game without any has one."""
        return self.branches or (len(self.actions),)

    @property
    def inputs(self) -> tuple[str, ...]:
        """Of its policy file."""
        has = {"observations": self.screen, "features": self.features}
        return tuple(name for name in has if has[name])

    @property
    def is_atari(self) -> bool:
        return self.actions[0].ale_code >= 0

    @property
    def gym_module(self) -> str | None:
        return self.name.partition(":")[0] if ":" in self.name else None

    @property
    def has_harness(self) -> bool:
        """Nothing here can play it."""
        return not (self.is_atari or self.gym_module)

    @property
    def is_stepped_in_python(self) -> bool:
        """A Gymnasium env, or a ROM in another mode or difficulty."""
        return bool(self.gym_module or self.env_args)

    @property
    def fire_action(self) -> int | None:
        return next((index for index, action in enumerate(self.actions) if action.name == "FIRE"), None)

    @property
    def pools_screens(self) -> bool:
        return self.max_pool and self.action_repeat > 1

    @property
    def frame_shape(self) -> tuple[int, ...]:
        if not self.screen:
            return 0, 0
        size = self.frame_height, self.frame_width
        if self.planes:
            return (*size, self.planes)
        return (*size, 3) if self.color else size

    @property
    def observation_shape(self) -> tuple[int, ...]:
        return (self.stack, *self.frame_shape)

    def __str__(self) -> str:
        parts = [*map(printable, self.env_args), f"{' x '.join(map(str, self.choices))} actions"]
        if self.screen:
            parts += self._seen()
        if self.features:
            parts.append(f"{self.features:,} features")
        parts.append(f"action repeat {self.action_repeat}")
        parts += [f"sticky {self.sticky:g}", self._start()]
        if self.fire_after_life:
            parts.append("FIRE after a lost life")
        return f"{printable(self.name)}: {', '.join(parts)}, cap {self.max_frames:,} frames"

    def _seen(self) -> list[str]:
        picture = "colour" if self.color else "grey"
        kind = f"with {self.planes} planes kept" if self.planes else picture
        parts = [f"{self.stack} x {self.frame_height} x {self.frame_width} {kind}"]
        if self.pixel_max != 255:
            parts.append(f"values up to {self.pixel_max} scaled to 255")
        if self.pools_screens:
            parts.append("last two screens pooled")
        return parts

    def _start(self) -> str:
        # ale-py draws a number of frames below `noop_max`, and counts its press of FIRE as one of them.
        fires = self.is_atari and self.fire_action is not None
        most = self.noop_max - int(self.is_atari) - int(fires)
        presses = ["FIRE"] if fires else []
        if most > 0:
            presses.append(f"0 to {most} no-ops")
        return f"starts with {' and '.join(presses)}" if presses else "no no-op starts"

    def check(self) -> None:
        """Refuses what no setting is wrong for alone."""
        if not self.actions:
            raise InvalidArgument("a game needs at least one action")
        if sum(self.choices) != len(self.actions) or min(self.choices) < 1 or len(self.branches) == 1:
            raise InvalidArgument(
                f"branches of {list(self.branches[:20])} do not share out {len(self.actions)} actions"
            )
        if len(self.actions) > MOST_ACTIONS or math.prod(self.choices) > MOST_COMBINATIONS:
            raise InvalidArgument(f"a game can have up to {MOST_ACTIONS:,} actions, in up to 2^62 combinations")
        if not self.screen and self.stack > 1:
            raise InvalidArgument("this game has no screen, and features are not stacked; leave out --stack")
        if not self.inputs:
            raise InvalidArgument("a game with no screen needs --features")
        if not all(-1 <= action.ale_code < ALE_ACTIONS for action in self.actions):
            raise InvalidArgument(f"an ALE code must be from -1 to {ALE_ACTIONS - 1}")
        if not 0 <= self.planes <= MOST_PLANES:
            raise InvalidArgument(f"a frame can have up to {MOST_PLANES} planes, not {self.planes}")
        if math.prod(self.observation_shape) > LARGEST_OBSERVATION:
            raise InvalidArgument(
                f"an observation of {list(self.observation_shape)} is over {LARGEST_OBSERVATION:,} bytes; "
                "lower --stack, --frame-height or --frame-width"
            )
        if self.fire_after_life and self.fire_action is None:
            raise InvalidArgument("fire_after_life needs an action named FIRE, and this game has none")

    @classmethod
    def of(
        cls,
        name: str,
        actions: tuple[Action, ...],
        settings: GameSettings,
        planes: int = 0,
        branches: tuple[int, ...] = (),
    ) -> Self:
        game = cls(name=name, actions=actions, planes=planes, branches=branches, **_game_settings(settings))
        game.check()
        return game

    def to_proto(self) -> spec_pb2.GameSpec:
        # On the wire, a field that 0.1.0 did not have is zero for what 0.1.0 did.
        fields = _game_settings(self)
        fields["channels"] = _CHANNELS[fields["channels"]]
        fields["pixel_max"] = 0 if self.pixel_max == 255 else self.pixel_max
        fields["last_screen_only"] = not fields.pop("max_pool")
        fields["no_screen"] = not fields.pop("screen")
        actions = [spec_pb2.Action(**action._asdict()) for action in self.actions]
        return spec_pb2.GameSpec(name=self.name, actions=actions, planes=self.planes, branches=self.branches, **fields)

    @classmethod
    def from_proto(cls, message: spec_pb2.GameSpec) -> Self:
        fields = {name: getattr(message, name) for name in settings_of(GameSettings) if hasattr(message, name)}
        fields["channels"] = {code: name for name, code in _CHANNELS.items()}.get(message.channels)
        fields["pixel_max"] = message.pixel_max or 255
        fields["max_pool"] = not message.last_screen_only
        fields["screen"] = not message.no_screen
        fields["env_args"], fields["branches"] = tuple(message.env_args), tuple(message.branches)
        actions = tuple(Action(action.name, action.ale_code) for action in message.actions)
        return cls(name=message.name, actions=actions, planes=message.planes, **fields)


def _game_settings(source: GameSettings) -> dict[str, Any]:
    return {name: getattr(source, name) for name in settings_of(GameSettings)}


def _stored_settings(game: GameSpec) -> dict[str, Any]:
    """Leaves out what absence would say as well, so a file that uses nothing new is as 0.1.0 wrote it."""
    known = settings_of(GameSettings)
    stored = {name: value for name, value in _game_settings(game).items() if value != known[name].absent}
    if game.planes:
        stored["planes"] = game.planes
    if game.branches:
        stored["branches"] = game.branches
    return stored


def _format_version(game: GameSpec) -> int:
    """A reader of format 1 passes over the keys that it does not know, so it must refuse a file where they matter."""
    in_first_format = {name for name, known in settings_of(GameSettings).items() if known.absent is ALWAYS_STORED}
    newer = _stored_settings(game).keys() - in_first_format
    if game.action_repeat == 1:
        newer.discard("max_pool")
    return 2 if newer else 1


def _typed(value: Any, kind: type, key: str) -> Any:
    if type(value) is not kind:
        raise ValueError(f"{key} must be {kind.__name__}, not {type(value).__name__}")
    return value


def _stored_game(data: dict[str, Any]) -> GameSpec:
    values = parse_values(with_absent(data, GameSettings), settings_of(GameSettings))
    names = [_typed(name, str, "an action's name") for name in _typed(data["action_names"], list, "action_names")]
    codes = [_typed(code, int, "an ALE code") for code in _typed(data["ale_codes"], list, "ale_codes")]
    if len(names) != len(codes):
        raise ValueError("action_names and ale_codes differ in length")
    name, planes = _typed(data["game"], str, "game"), _typed(data.get("planes", 0), int, "planes")
    branches = tuple(_typed(size, int, "a branch") for size in _typed(data.get("branches", []), list, "branches"))
    return GameSpec.of(name, tuple(map(Action, names, codes)), build(GameSettings, values), planes, branches)


def _stored_version(data: dict[str, Any]) -> Version:
    run, incarnation, update = Version(**_typed(data["version"], dict, "version"))
    return Version(_typed(run, str, "run"), _typed(incarnation, int, "incarnation"), _typed(update, int, "update"))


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
            "format_version": _format_version(self.game),
            "game": self.game.name,
            **_stored_settings(self.game),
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
            if len(text) > _LONGEST_METADATA:
                raise ValueError(f"it is over {_LONGEST_METADATA:,} characters")
            data = _typed(json.loads(text), dict, "the whole")
            if _typed(data["format_version"], int, "format_version") > FORMAT_VERSION:
                raise ValueError(f"format {data['format_version']} needs a newer Playfield")
            algorithm, steps = _typed(data["algorithm"], str, "algorithm"), _typed(data["steps"], int, "steps")
            spec = cls(_stored_game(data), algorithm, steps, _stored_version(data))
            # The trip through protobuf checks that every number fits its field, and that all text is Unicode.
            return cls.from_proto(spec.to_proto())
        except KeyError as error:
            raise InvalidArgument(f"its {METADATA_KEY} metadata lacks {error}") from None
        except (ValueError, TypeError, OverflowError, RecursionError) as error:
            reason = printable(str(error)[:200])
            raise InvalidArgument(f"its {METADATA_KEY} metadata cannot be read: {reason}") from None
