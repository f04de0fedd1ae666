"""Wraps another library's ONNX policy in our format. What the graph leaves ambiguous is asked for, never guessed."""

import hashlib
import json
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, compose, helper, inliner, numpy_helper

from playfield.data.images import Pixels
from playfield.errors import InvalidArgument
from playfield.signature import signature
from playfield.spec import ALE_ACTIONS, METADATA_KEY, GameSpec, PolicySpec, Version
from playfield_policy_server.convert.foreign_input import ImageInput, image_input, true_inputs
from playfield_policy_server.convert.foreign_outputs import NoScores, Outputs, Reading
from playfield_policy_server.convert.foreign_trial import Probe, trial_observations
from playfield_policy_server.convert.graphs import downstream, prune
from playfield_policy_server.convert.settings import Convention
from playfield_policy_server.inference.model import load_model, parse_graph
from playfield_policy_server.inference.sampling import probabilities

_PREFIX = "foreign/"
_TOLERANCE = 0.01


class NeedsAllActions(InvalidArgument):
    """The policy chooses among all of ALE's actions, and the game was given its minimal set."""


def wrap_policy(data: bytes, game: GameSpec, convention: Convention) -> bytes:
    model = parse_graph(data)
    if model.functions:
        model = inliner.inline_local_functions(model)
    prune(model)
    image, trial = image_input(model, game, convention), trial_observations(game)
    reading = _read(model, image, trial, game, convention)
    _keep_outputs(model, [reading.scores, *filter(None, [reading.value])])
    if image.batch:
        _free_batch_axis(model, image, trial[0])

    model = _Wrapper(compose.add_prefix(model, _PREFIX)).wrap(game, image, reading)
    version = Version(hashlib.sha256(model.SerializeToString()).hexdigest()[:8])
    helper.set_model_props(model, {METADATA_KEY: json.dumps(PolicySpec(game, "imported", 0, version).to_dict())})
    wrapped = model.SerializeToString()
    _check_acts_alike(wrapped, image, trial, reading)
    return wrapped


def _keep_outputs(model: onnx.ModelProto, names: list[str]) -> None:
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    prune(model)


def _read(model: onnx.ModelProto, image: ImageInput, trial: Pixels, game: GameSpec, convention: Convention) -> Reading:
    """First drops the outputs that need any input but the image, such as a state that RLlib only hands back."""
    others = [entry.name for entry in true_inputs(model) if entry.name != image.name]
    needing_others = downstream(model, others)
    outputs = [output.name for output in model.graph.output]
    kept = [name for name in outputs if name not in needing_others]
    recurrent = InvalidArgument(
        f"its action depends on the inputs {others} as well as on images; recurrent and masked policies do not fit"
    )
    if convention.logits in needing_others or downstream(model, [image.name]).isdisjoint(kept):
        raise recurrent if others else InvalidArgument("none of its outputs depends on its input")
    _keep_outputs(model, kept)

    found, count = Outputs(model, image, trial), len(game.actions)
    try:
        scores, size = found.scores(convention.logits, [count, ALE_ACTIONS] if game.is_atari else [count])
    except NoScores as error:
        raise (recurrent if kept != outputs else error) from None
    if size == count:
        return found.read(scores, convention)
    misfit = f"{game.name} has {count} actions, but the policy chooses among {size}"
    if game.is_atari and size == ALE_ACTIONS:
        raise NeedsAllActions(f"{misfit}; pass --all-actions")
    raise recurrent if kept != outputs and size > ALE_ACTIONS else InvalidArgument(misfit)


def _free_batch_axis(model: onnx.ModelProto, image: ImageInput, observation: Pixels) -> None:
    """An export with a fixed batch has that number written into its shapes."""
    graph, seeing = model.graph, downstream(model, [image.name])
    shaping = [node for node in graph.node if node.op_type in ("Reshape", "Expand")]
    fixed = [node for node in shaping if node.input[0] in seeing and node.input[1] not in seeing]
    results = Probe(model, image, (node.output[0] for node in fixed)).whole(observation) if fixed else {}
    for node in fixed:
        # Reshape works out a -1, and Expand leaves an axis as it is for a 1.
        shape = [-1 if node.op_type == "Reshape" else 1, *results[node.output[0]].shape[1:]]
        node.input[1] = f"{node.output[0]}/shape"
        graph.initializer.append(numpy_helper.from_array(np.array(shape, np.int64), node.input[1]))


def _check_acts_alike(wrapped: bytes, image: ImageInput, trial: Pixels, reading: Reading) -> None:
    remedy = "export it again in eval mode, with a dynamic batch axis"
    try:
        logits = load_model(wrapped).run(trial)[0]
    except Exception as error:  # onnxruntime's errors share no base class.
        if isinstance(error, InvalidArgument) and not (image.batch and np.isfinite(reading.chances).all()):
            raise
        raise InvalidArgument(f"it cannot be served ({error}); {remedy}".replace("\n", " ")) from None
    if logits.shape != reading.chances.shape or np.abs(probabilities(logits) - reading.chances).max() > _TOLERANCE:
        raise InvalidArgument(f"it acts differently in a batch; {remedy}")


class _Wrapper:
    """Puts our input before a foreign graph, and our outputs after it."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = model
        self._nodes: list[onnx.NodeProto] = []

    def wrap(self, game: GameSpec, image: ImageInput, reading: Reading) -> onnx.ModelProto:
        graph, actions = self._model.graph, len(game.actions)
        self._name(self._input(image, game), _PREFIX + image.name)
        self._nodes.extend(graph.node)
        self._name(self._logits(self._floats(reading.scores, [-1, actions]), reading.kind, actions), "logits")
        if reading.value:
            self._name(self._floats(reading.value, [-1]), "value")
        else:
            self._name(self._node("MatMul", "logits", self._constant([0] * actions, np.float32)), "value")
        graph.CopyFrom(helper.make_graph(self._nodes, "policy", *signature(game), graph.initializer))
        prune(self._model)
        # Before version 4, weights had to be listed as inputs.
        self._model.ir_version = max(self._model.ir_version, 4)
        return self._model

    def _node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = f"{operator.lower()}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def _name(self, tensor: str, name: str) -> None:
        self._nodes.append(helper.make_node("Identity", [tensor], [name]))

    def _constant(self, value: object, dtype: type) -> str:
        initializers = self._model.graph.initializer
        initializers.append(numpy_helper.from_array(np.array(value, dtype), f"constant_{len(initializers)}"))
        return initializers[-1].name

    def _input(self, image: ImageInput, game: GameSpec) -> str:
        x, (_, order, shape) = "observations", image.arrangement
        if order != sorted(order):
            x = self._node("Transpose", x, perm=order)
        if shape != [game.observation_shape[axis - 1] for axis in order[1:]]:
            x = self._node("Reshape", x, self._constant([-1, *shape], np.int64))
        if image.element != TensorProto.UINT8:
            x = self._node("Cast", x, to=TensorProto.FLOAT)
        if image.factor != 1:
            x = self._node("Mul", x, self._constant(image.factor, np.float32))
        if image.element not in (TensorProto.UINT8, TensorProto.FLOAT):
            x = self._node("Cast", x, to=image.element)
        return x

    def _floats(self, foreign: str, shape: list[int]) -> str:
        floats = self._node("Cast", _PREFIX + foreign, to=TensorProto.FLOAT)
        return self._node("Reshape", floats, self._constant(shape, np.int64))

    def _logits(self, scores: str, kind: str, actions: int) -> str:
        """They must be finite, even for an action that the policy rules out."""
        if kind == "logits":
            return self._node("Max", scores, self._constant(-1e30, np.float32))
        if kind == "probabilities":
            return self._node("Log", self._node("Max", scores, self._constant(1e-30, np.float32)))
        # Sampling then gives the best action, as it does for our own DQN.
        best = self._node("ArgMax", scores, axis=1, keepdims=0)
        return self._node("OneHot", best, self._constant(actions, np.int64), self._constant([-30, 0], np.float32))
