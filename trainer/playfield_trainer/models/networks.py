"""A network: its inputs, an encoder, and two heads."""

import copy
import math

import torch
from torch import Tensor, nn

from playfield import watchdog
from playfield.errors import InvalidArgument
from playfield.spec import GameSpec
from playfield.user_code import load_class
from playfield_trainer.config.settings import LearnSettings
from playfield_trainer.learning import team
from playfield_trainer.models.branches import Branches, masked
from playfield_trainer.models.encoders import ENCODERS, Shape, orthogonal, small
from playfield_trainer.models.inputs import Inputs, Observed

_ROWS_A_THREAD = 256


def input_shape(game: GameSpec, stack: int) -> Shape:
    if not game.screen:
        return (game.features,)
    return stack * math.prod(game.frame_shape[2:]), game.frame_height, game.frame_width


def lay_channels_last(layers: nn.Module) -> None:
    for layer in layers.modules():
        if isinstance(layer, nn.Conv2d):
            layer.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def run_layers(layers: nn.Module, x: Tensor) -> Tensor:
    """Computes in the input's precision and returns float32. Chunks keep the activations in the CPU's cache."""
    rows_at_once = _ROWS_A_THREAD * torch.get_num_threads()

    def compute(rows: Tensor) -> Tensor:
        outputs = []
        with torch.autocast(rows.device.type, torch.bfloat16, enabled=rows.dtype == torch.bfloat16):
            chunks = math.ceil(len(rows) / rows_at_once) if rows.is_cpu and rows.ndim > 2 else 1
            for chunk in rows.tensor_split(max(1, chunks)):
                outputs.append(layers(chunk))
                watchdog.moved()
        return (torch.cat(outputs) if len(outputs) > 1 else outputs[0]).float()

    return team.split_rows(compute, x)


@torch.no_grad()
def _feature_count(name: str, encoder: object, shape: Shape) -> int:
    if not isinstance(encoder, nn.Module):
        raise InvalidArgument(f"{name} must make a torch.nn.Module, and made a {type(encoder).__name__}")
    features = encoder.eval()(torch.zeros(2, *shape))
    encoder.train()
    if not isinstance(features, Tensor) or features.ndim != 2 or len(features) != 2:
        came = list(features.shape) if isinstance(features, Tensor) else f"a {type(features).__name__}"
        raise InvalidArgument(f"{name} must map {[2, *shape]} to [2, features], and gave {came}")
    return features.shape[1]


@torch.no_grad()
def _takes_channels_last(encoder: nn.Module, shape: Shape) -> bool:
    """It is the faster layout, but `x.view(len(x), -1)` refuses it."""
    trial = copy.deepcopy(encoder).eval()
    lay_channels_last(trial)
    try:
        trial(torch.zeros(2, *shape).to(memory_format=torch.channels_last))
    except RuntimeError:
        return False
    return True


@torch.no_grad()
def _scale_weights(encoder: nn.Module, scale: float) -> None:
    """The encoder ends in a LayerNorm, so this changes little of what it computes, and much of how soon it learns."""
    for layer in encoder.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            layer.weight.mul_(scale)


class _Mixer(nn.Module):
    """Joins what the encoder made of the screen with the game's own features."""

    def __init__(self, encoded: int, features: int) -> None:
        super().__init__()
        self.vector = small((features,))
        self.joint = orthogonal(nn.Linear(encoded + _feature_count("small", self.vector, (features,)), encoded))

    def forward(self, encoded: Tensor, vector: Tensor) -> Tensor:
        joined: Tensor = self.joint(torch.cat([encoded, self.vector(vector)], 1))
        return joined.relu()


class Network(nn.Module):
    """A shared encoder under a head with an output for each action, and a head with one for each kind of value."""

    def __init__(self, game: GameSpec, settings: LearnSettings, dtype: torch.dtype, values: int = 1) -> None:
        super().__init__()
        name, shape = settings.network, input_shape(game, game.stack)
        self.inputs = Inputs(game, settings.whiten, dtype)
        self.branches = Branches(game.choices)
        self.encoder: nn.Module = (ENCODERS.get(name) or load_class(name))(shape)
        if name == "small" and game.has_picture:
            _scale_weights(self.encoder, settings.init_scale)
        features = _feature_count(name, self.encoder, shape)
        self._channels_last = game.screen and (name in ENCODERS or _takes_channels_last(self.encoder, shape))
        if self._channels_last:
            lay_channels_last(self.encoder)
        self._has_costly_start = game.has_picture and name in ENCODERS
        # Those of `impala` are larger than the picture.
        self.keeps_first_outputs = self._has_costly_start and name != "impala" and settings.first_layer_every > 1
        self.mixer = _Mixer(features, game.features) if game.screen and game.features else None
        self.action_head = nn.Linear(features, len(game.actions))
        self.value_head = nn.Linear(features, values)
        orthogonal(self.action_head, 0.01)
        orthogonal(self.value_head, 1.0 if name == "nature" else 0.01)

    def stored(self) -> dict[str, nn.Module | None]:
        return {
            "inputs": self.inputs,
            "torso": self.encoder,
            "mixer": self.mixer,
            "action_head": self.action_head,
            "value_head": self.value_head,
        }

    def train_first_layer(self, wanted: bool) -> None:
        """The first convolution on a picture has 1% of the weights, and its gradient is a third of a training pass."""
        if self._has_costly_start:
            next(self.encoder.children()).requires_grad_(wanted)

    @property
    def first_layer_learns(self) -> bool:
        return next(self.encoder.parameters()).requires_grad

    def halves(self) -> tuple[nn.Module, nn.Module]:
        """Of a built-in encoder: the first convolution with its activation, and the rest."""
        assert isinstance(self.encoder, nn.Sequential)
        return self.encoder[:2], self.encoder[2:]

    def features(self, x: Observed, *, plainly: bool = False) -> Tensor:
        """`plainly` is as a policy file computes them: in one piece, and in one process."""
        main = x.vector if x.image is None else x.image
        assert main is not None
        if plainly:
            encoded: Tensor = self.encoder(main)
        elif x.begun:
            encoded = run_layers(self.halves()[1], main)
        else:
            encoded = run_layers(self.encoder, main if self._channels_last else main.contiguous())
        return encoded if self.mixer is None else self.mixer(encoded, x.vector)

    def heads(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return self.action_head(features), self.value_head(features)

    def forward(self, x: Observed) -> tuple[Tensor, Tensor]:
        """`x` comes from `self.inputs`. Returns `[N, actions]`, hugely negative where illegal, and `[N, values]`."""
        outputs, values = self.heads(self.features(x))
        return masked(outputs, x.legal), values

    def log_probs_and_entropy(self, logits: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        return self.branches.log_probs_and_entropy(logits, actions)


class Policy(nn.Module):
    """What a policy file computes: from raw observations to logits, and to the value in the rewards' own scale."""

    reward_scale: Tensor

    def __init__(self, network: Network, head: nn.Module | None) -> None:
        super().__init__()
        self.network, self.head = network, head
        self.register_buffer("reward_scale", torch.ones((), device=network.action_head.weight.device))

    def of(self, x: Observed) -> tuple[Tensor, Tensor]:
        logits, values = self.network.heads(self.network.features(x, plainly=True))
        if self.head is not None:
            logits, values = self.head(logits, values)
        # Any further value, such as RND's, is of no use outside training.
        return logits, values[:, 0] * self.reward_scale

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Takes uint8 observations, float32 features, or both, as the game has them."""
        return self.of(self.network.inputs.of_raw(*inputs))
