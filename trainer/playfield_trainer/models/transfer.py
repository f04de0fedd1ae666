"""Starting a network from the weights of another policy."""

import torch

from playfield.errors import InvalidArgument
from playfield.spec import GameSpec
from playfield_trainer.algorithms.histograms import BINS
from playfield_trainer.config.algorithms import algorithm_named
from playfield_trainer.models.networks import Network
from playfield_trainer.models.stored import stored_tensors
from playfield_trainer.run.origin import Origin

# The learner looks at about one frame in this many to keep its pixel statistics.
_STEPS_A_SAMPLED_FRAME = 16


def why_not_heads(origin: Origin, game: GameSpec, algo: str, network: Network) -> str | None:
    """None if the heads mean here what they meant there."""
    theirs = origin.spec.algorithm.removesuffix("-rnd")
    if (origin.spec.game.name, origin.spec.game.actions) != (game.name, game.actions):
        return f"it played {origin.spec.game.name}"
    if theirs != algo and algorithm_named(theirs).outputs != algorithm_named(algo).outputs:
        return f"it was trained by {theirs}"
    value_outputs = len(origin.weights.get("network.value_head.weight", ())), network.value_head.out_features
    if min(value_outputs) < BINS <= max(value_outputs):
        return "only one of the two has histograms for values"
    return None


@torch.no_grad()
def transfer(network: Network, origin: Origin, game: GameSpec, *, heads: bool) -> None:
    if origin.spec.game.inputs != game.inputs or origin.spec.game.features != game.features:
        raise InvalidArgument(f"init_from sees other inputs than this game has: {origin.spec.game}")
    for name, tensor in stored_tensors("network", network).items():
        array = origin.weights.get(name)
        # A file leaves out what acting does not read, such as the count of a batch norm.
        if array is None:
            continue
        if name.startswith("network.inputs."):
            continue
        if name.startswith(("network.torso.", "network.mixer.")):
            if array.shape != tensor.shape:
                raise InvalidArgument(
                    f"init_from has {list(array.shape)} for {name}, and this network needs {list(tensor.shape)}"
                )
            tensor.copy_(torch.tensor(array))
        elif heads:
            # With RND on one side only, the value heads differ by a row.
            rows = min(len(array), len(tensor))
            tensor[:rows] = torch.tensor(array[:rows])
    if origin.spec.game.name != game.name:
        return
    count = origin.spec.steps // _STEPS_A_SAMPLED_FRAME
    if network.inputs.vector is not None:
        offset, gain = (torch.tensor(origin.weights[f"network.inputs.vector.{name}"]) for name in ("offset", "gain"))
        network.inputs.vector.adopt(offset, gain, origin.spec.steps)
    if network.inputs.whiten:
        offset, gain = (torch.tensor(origin.weights[f"network.inputs.{name}"]) for name in ("offset", "gain"))
        network.inputs.adopt(offset, gain, count)
