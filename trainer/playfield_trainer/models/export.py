"""A policy as a file. It is traced once, which is slow, and each export only fills in the weights."""

import contextlib
import copy
import dataclasses
import io
import json
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor, nn

from playfield.errors import PlayfieldError
from playfield.signature import noise, signature
from playfield.spec import METADATA_KEY, GameSpec, PolicySpec
from playfield_trainer.models.inputs import Frames
from playfield_trainer.models.networks import Policy
from playfield_trainer.models.stored import stored_tensors, to_numpy
from playfield_trainer.run.origin import DIVIDED_KEY, NETWORK_KEY

_OPSET = 17
_TOLERANCE, _BFLOAT16_TOLERANCE = 1e-3, 0.2
# A value near zero may be a sum of large terms, and keep their rounding.
_SMALL_VALUE = 0.01
# A greedy choice between near ties can go either way.
_ROWS_THAT_MAY_DIFFER = 0.1


class Diverged(PlayfieldError):
    def __init__(self, steps: int, what: str) -> None:
        super().__init__(
            f"learning diverged at step {steps:,}: {what} is not finite. The last checkpoint is intact; "
            "try a new run with a lower learning_rate"
        )


@contextlib.contextmanager
def _evaluating(module: nn.Module) -> Iterator[None]:
    modes = {part: part.training for part in module.modules()}
    module.eval()
    try:
        with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            yield
    finally:
        for part, training in modes.items():
            part.training = training


def _trace(policy: Policy, game: GameSpec) -> onnx.ModelProto:
    """The weights come out as inputs, under their `state_dict` names."""
    if not policy.reward_scale.is_cpu:
        # On a GPU some layers, such as GRUCell, run fused operators that ONNX does not have.
        policy = copy.deepcopy(policy).cpu()
    example = [torch.tensor(0 * rows) for rows in noise(game, 2).values()]
    outputs = ["logits", "value"]
    file = io.BytesIO()
    # It warns of its own deprecation, and of whatever it might trace wrongly. `check` finds what it did.
    with warnings.catch_warnings(action="ignore"), _evaluating(policy):
        torch.onnx.export(
            policy,
            tuple(example),
            file,  # type: ignore[arg-type]
            dynamo=False,
            export_params=False,
            # Or weights that happen to be equal now, such as biases, would become one.
            keep_initializers_as_inputs=True,
            do_constant_folding=False,
            opset_version=_OPSET,
            input_names=list(game.inputs),
            output_names=outputs,
            dynamic_axes={name: {0: "N"} for name in [*game.inputs, *outputs]},
        )
    return onnx.ModelProto.FromString(file.getvalue())


def _fold_division(graph: onnx.GraphProto) -> str | None:
    """Dividing the first weights by 255 does the same as dividing the pixels, and lets int8 read the bytes themselves.

    Takes that division out if only a convolution follows it, and returns the name of the weights to divide instead.
    """

    def only_reader(name: str, operator: str) -> onnx.NodeProto | None:
        readers = [node for node in graph.node if name in node.input]
        return readers[0] if [node.op_type for node in readers] == [operator] else None

    cast = only_reader("observations", "Cast")
    division = cast and only_reader(cast.output[0], "Div")
    convolution = division and only_reader(division.output[0], "Conv")
    if not (division and convolution and only_reader(convolution.input[1], "Conv")):
        return None
    if convolution.input[1] not in (entry.name for entry in graph.input):
        return None
    convolution.input[0] = division.input[0]
    graph.node.remove(division)
    return str(convolution.input[1])


class Exporter:
    def __init__(self, policy: Policy, game: GameSpec, network_name: str) -> None:
        self._policy, self._game = policy, game
        self._model = _trace(policy, game)
        graph, traced = self._model.graph, policy.state_dict(keep_vars=True)
        divided = None if policy.network.inputs.whiten else _fold_division(graph)

        stored = {id(tensor): name for name, tensor in stored_tensors("network", policy.network).items()}
        weights = [entry for entry in graph.input if entry.name not in game.inputs]
        names = {entry.name: stored.get(id(traced[entry.name]), entry.name) for entry in weights}
        read = {name for node in graph.node for name in node.input}
        names = {old: new for old, new in names.items() if old in read}
        for node in graph.node:
            node.input[:] = [names.get(name, name) for name in node.input]
        self._sources = {new: old for old, new in names.items()}
        self._divided = names[divided] if divided else ""

        inputs, outputs = signature(game)
        graph.CopyFrom(onnx.helper.make_graph(graph.node, "policy", inputs, outputs))
        self._model.producer_name, self._model.producer_version = "playfield", ""
        onnx.helper.set_model_props(
            self._model, {METADATA_KEY: "", NETWORK_KEY: network_name, DIVIDED_KEY: self._divided}
        )

    def export(self, spec: PolicySpec) -> bytes:
        # A protobuf message keeps every value that it was ever given, so the weights go into a new one each time.
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        model.metadata_props[0].value = json.dumps(spec.to_dict())
        tensors = self._policy.state_dict()
        for name, source in self._sources.items():
            array = to_numpy(tensors[source] / 255 if name == self._divided else tensors[source])
            kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            model.graph.initializer.add(name=name, data_type=kind, dims=array.shape, raw_data=array.tobytes())
        return model.SerializeToString()

    def check(self, file: bytes, steps: int, frames: Frames, stacks: Tensor) -> None:
        """Raises unless the file gives on these real frames what the learner does, and a server would take it."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
        held: dict[str, Any] = {"observations": frames.pixels[stacks], "features": frames[stacks[:, -1]].features}
        real = {name: held[name].cpu().numpy() for name in self._game.inputs}
        first = {name: rows[:1] for name, rows in real.items()}
        made_up = noise(self._game, 2)
        blank = {name: 0 * rows for name, rows in made_up.items()}
        outputs = [session.run(None, inputs) for inputs in (real, first, made_up, blank)]
        if not all(np.isfinite(output).all() for pair in outputs for output in pair):
            raise Diverged(steps, "the policy's output")

        network = self._policy.network
        with _evaluating(self._policy):
            x = network.inputs(frames, stacks, torch.float32)
            expected = self._policy.of(x if x.image is None else dataclasses.replace(x, image=x.image.contiguous()))
        for name, ours, batched, alone in zip(("logits", "value"), expected, *outputs[:2], strict=True):
            least = _SMALL_VALUE * float(self._policy.reward_scale) if name == "value" else 0.0
            allowed = _TOLERANCE * max(float(ours.abs().max()), least)
            errors = (ours.cpu() - torch.from_numpy(batched)).reshape(len(ours), -1).abs().amax(1)
            same_alone = name == "logits" or np.allclose(alone, batched[:1], atol=allowed)
            if (errors > allowed).float().mean() > _ROWS_THAT_MAY_DIFFER or not same_alone:
                raise PlayfieldError(
                    f"the policy file's {name} would not be the network's. It is traced once, so in eval mode it must "
                    "not branch on its input, draw random numbers, mix rows or keep state outside its state_dict"
                )

    def check_precision(self, frames: Frames, stacks: Tensor) -> None:
        """The file is float32. A network that bfloat16 changes would be trained as one and served as another."""
        network = self._policy.network
        with _evaluating(network):
            exact = network.features(network.inputs(frames, stacks, torch.float32))
            error = (network.features(network.inputs(frames, stacks)) - exact).norm() / exact.norm()
        if error > _BFLOAT16_TOLERANCE:
            raise PlayfieldError(
                f"in bfloat16 this network's features are off by {error:.0%} from the policy file's; "
                "pass --precision float32"
            )
