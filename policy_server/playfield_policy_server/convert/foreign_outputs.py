"""Finds what a foreign policy chooses its action from. Tensors are judged by what they hold, not by their names."""

from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray

from playfield.data.images import Pixels
from playfield.errors import InvalidArgument, suggestion
from playfield_policy_server.convert.foreign_input import ImageInput
from playfield_policy_server.convert.foreign_trial import Probe
from playfield_policy_server.convert.graphs import downstream, producers
from playfield_policy_server.convert.settings import Convention
from playfield_policy_server.inference.sampling import probabilities

_RANDOM = ("Multinomial", "Bernoulli", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
_CHOOSERS = ("ArgMax", "Multinomial", "TopK")
_LINEAR = ("Gemm", "MatMul", "Add", "Conv")
_REARRANGING = ("Reshape", "Squeeze", "Unsqueeze", "Flatten", "Identity", "Cast", "Slice", "Split")
# Loose enough for half precision.
_TOLERANCE = 5e-3
_DRAWS, _DRAWS_TOLERANCE = 500, 0.12
_ASK_KIND = "pass --kind logits, probabilities or q-values"


class NoScores(InvalidArgument):
    """Nothing in the graph has a number for each action."""


class Reading(NamedTuple):
    scores: str
    """The tensor with a number for each action."""
    kind: str
    value: str | None
    chances: NDArray[np.float32]
    """Of each action, on the trial's observations."""


def _are_probabilities(rows: NDArray[Any]) -> bool:
    return bool(rows.min() >= 0 and np.allclose(rows.sum(1), 1, atol=_TOLERANCE))


def _are_log_probabilities(rows: NDArray[Any]) -> bool:
    return bool(rows.max() <= _TOLERANCE and _are_probabilities(np.exp(rows)))


def _chances(rows: NDArray[Any], kind: str) -> NDArray[np.float32]:
    if kind == "q-values":
        return np.asarray(np.eye(rows.shape[1])[rows.argmax(1)], np.float32)
    chances = rows / rows.sum(1, keepdims=True) if kind == "probabilities" else probabilities(rows.astype(np.float32))
    return np.asarray(chances, np.float32)


def _as_policy(rows: NDArray[Any]) -> NDArray[np.float32]:
    return _chances(rows, "probabilities" if _are_probabilities(rows) else "logits")


class Outputs:
    def __init__(self, model: onnx.ModelProto, image: ImageInput, trial: Pixels) -> None:
        self._trial, self._made_by = trial, producers(model)
        self._names = [output.name for output in model.graph.output]
        self._seeing = downstream(model, [image.name])
        self._random = downstream(model, (node.output[0] for node in model.graph.node if node.op_type in _RANDOM))
        # An export may give only its action, as Stable-Baselines3's does, so look at what that was chosen from.
        choosers = [node for node in model.graph.node if node.op_type in _CHOOSERS and node.input[0] in self._seeing]
        self._chosen_from = {self._before_noise(node.input[0]): node for node in choosers}
        self._probe = Probe(model, image, [*self._names, *self._chosen_from])
        self._rows = self._probe.rows(trial)

    def _before_noise(self, name: str) -> str:
        """One way to sample is to take the largest of the scores, once noise is added to them or divides them."""
        if name not in self._random or self._made_by[name].op_type not in ("Add", "Sub", "Div"):
            return name
        steady = [source for source in self._made_by[name].input if source not in self._random]
        return steady[0] if steady and steady[0] in self._seeing else name

    def _size(self, name: str) -> int:
        return int(self._rows[name].shape[1])

    def _is_steady_float(self, name: str) -> bool:
        return self._rows[name].dtype.kind == "f" and name in self._seeing and name not in self._random

    def _is_linear(self, name: str) -> bool:
        node = self._made_by.get(name)
        while node and node.op_type in _REARRANGING:
            node = self._made_by.get(node.input[0])
        return bool(node and node.op_type in _LINEAR)

    def scores(self, named: str | None, action_counts: list[int]) -> tuple[str, int]:
        """The tensor with a number for each action, and how many it has. The likeliest count comes first."""
        if named:
            self._check_output(named)
            if named in self._random or self._size(named) == 1:
                raise InvalidArgument(f"its output {named!r} is no score for each action; leave out --logits")
            return named, self._size(named)
        given, inner = (
            [name for name in names if self._is_steady_float(name) and self._size(name) > 1]
            for names in (self._names, self._chosen_from)
        )
        for count in action_counts:
            for names in (given, inner):
                if fitting := [name for name in names if self._size(name) == count]:
                    return self._one_of(fitting), count
        if misfits := inner or given:
            return misfits[0], self._size(misfits[0])
        if self._random:
            raise NoScores("its scores are random; export it again in eval mode, with its logits as an output")
        raise NoScores("nothing in it has a number for each action; export it again with its logits as an output")

    def _one_of(self, names: list[str]) -> str:
        """Logits and their own probabilities are one policy, and the probabilities leave no doubt about the kind."""
        first = _as_policy(self._rows[names[0]])
        if all(np.allclose(_as_policy(self._rows[name]), first, atol=1e-5) for name in names[1:]):
            return next((name for name in names if _are_probabilities(self._rows[name])), names[0])
        if names[0] in self._names:
            raise InvalidArgument(f"cannot tell which of its outputs {names} scores the actions: pass --logits NAME")
        raise InvalidArgument("it makes several choices; export it again with the action's logits as an output")

    def _check_output(self, name: str) -> None:
        if name not in self._names:
            hint = suggestion(name, self._names) or f"; it has {self._names}"
            raise InvalidArgument(f"it has no output {name!r}{hint}")

    def _value(self, named: str | None) -> str | None:
        singles = [name for name in self._names if self._is_steady_float(name) and self._size(name) == 1]
        if named:
            self._check_output(named)
            if named not in singles:
                raise InvalidArgument(f"its output {named!r} is not one number for each observation; leave out --value")
            return named
        # A value comes straight from a linear layer. A log-probability or an entropy, of the same shape, does not.
        values = [name for name in singles if self._is_linear(name)]
        if len(values) > 1:
            raise InvalidArgument(f"cannot tell which of {values} is the value: pass --value NAME")
        return values[0] if values else None

    def _kind(self, scores: str, value: str | None, given: str | None) -> str:
        rows = self._rows[scores]
        if given == "q-values":
            return given
        if _are_probabilities(rows):
            return "probabilities"
        if given == "probabilities" and rows.min() < 0:
            raise InvalidArgument("its scores can be negative, so they are no probabilities: pass --kind logits")
        if given:
            return given
        sampled_from = scores in self._chosen_from and self._chosen_from[scores].output[0] in self._random
        if sampled_from or _are_log_probabilities(rows):
            return "logits"
        # Beside a value, scores are an actor's logits, unless they are squashed or the value is a dueling head's.
        squashed = rows.min() >= 0 and not self._is_linear(scores)
        if value and not squashed and not np.allclose(rows.mean(1), self._rows[value][:, 0], rtol=1e-4, atol=1e-7):
            return "logits"
        raise InvalidArgument(f"cannot tell what its output holds: {_ASK_KIND}")

    def read(self, scores: str, convention: Convention) -> Reading:
        value = self._value(convention.value)
        kind = self._kind(scores, value, convention.kind)
        chances = _chances(self._rows[scores], kind)
        if not convention.logits:
            self._check_actions(scores, None if convention.kind else chances)
        return Reading(scores, kind, value, chances)

    def _check_actions(self, scores: str, chances: NDArray[np.float32] | None) -> None:
        """An export that gives its action must choose it as the imported policy will."""
        singles = [name for name in self._names if name in self._seeing and self._size(name) == 1]
        actions = [name for name in singles if self._rows[name].dtype.kind in "iu"]
        steady = [name for name in actions if name not in self._random]
        if steady and not any(self._is_best(name, scores) for name in steady):
            remedy = f"pass --logits {scores} to play that" if scores in self._names else "export its logits instead"
            raise InvalidArgument(f"its action {steady[0]!r} is not the one with the highest score; {remedy}")
        if actions and not steady and chances is not None:
            drawn = self._probe.rows(self._trial[[-1] * _DRAWS])[actions[0]]
            shares = (drawn == np.arange(chances.shape[1])).mean(0)
            if np.abs(shares - chances[-1]).max() > _DRAWS_TOLERANCE:
                raise InvalidArgument(f"it does not sample from the softmax of its scores; to play those, {_ASK_KIND}")

    def _is_best(self, action: str, scores: str) -> bool:
        rows = self._rows[scores]
        is_chosen = self._rows[action] == np.arange(rows.shape[1])
        is_highest = np.isclose(rows, rows.max(1, keepdims=True), atol=1e-6)
        return bool((is_chosen & is_highest).any(1).all())
