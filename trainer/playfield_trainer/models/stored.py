"""The names that tensors have in checkpoints and policy files.

Each module of ours lists its parts in `stored()`, so renaming an attribute changes no file. Any other module is stored
by its `state_dict`. One that derives tensors from the stored ones does so again in `restored()`.
"""

from collections.abc import Iterator
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from playfield.errors import PlayfieldError
from playfield_trainer.run.archives import Arrays


def _walk(name: str, part: nn.Module | Tensor | None) -> Iterator[tuple[str, Tensor]]:
    if isinstance(part, Tensor):
        yield name, part
    elif part is not None:
        if hasattr(type(part), "stored"):
            parts = part.stored()  # type: ignore[operator]
        else:
            kept = part.state_dict(keep_vars=True)
            parts = {key: value for key, value in kept.items() if "." not in key} | dict(part.named_children())
        for key, inner in parts.items():
            yield from _walk(f"{name}.{key}", inner)


def stored_tensors(name: str, module: nn.Module) -> dict[str, Tensor]:
    """A tensor that is reached in two ways has only its first name."""
    first_names: dict[int, tuple[str, Tensor]] = {}
    for key, tensor in _walk(name, module):
        first_names.setdefault(id(tensor), (key, tensor))
    if left_out := [key for key, weight in module.named_parameters() if id(weight) not in first_names]:
        raise PlayfieldError(
            f"{type(module).__name__}.stored() leaves out {left_out[0]}, so no checkpoint would hold it"
        )
    return dict(first_names.values())


def to_numpy(tensor: Tensor) -> NDArray[Any]:
    # NumPy has no bfloat16.
    return tensor.detach().to("cpu", torch.float32 if tensor.dtype == torch.bfloat16 else None).contiguous().numpy()


@torch.no_grad()
def restore(module: nn.Module, tensors: dict[str, Tensor], arrays: Arrays) -> None:
    for name, tensor in tensors.items():
        if name not in arrays or arrays[name].shape != tensor.shape:
            has = list(arrays[name].shape) if name in arrays else "nothing"
            raise PlayfieldError(
                f"the checkpoint does not fit the network: for {name} it has {has}, not {list(tensor.shape)}. "
                "If the network's code or config.toml has changed, pass a new --run-dir"
            )
        tensor.copy_(torch.tensor(arrays[name]))
    for part in module.modules():
        if hasattr(type(part), "restored"):
            part.restored()  # type: ignore[operator]
