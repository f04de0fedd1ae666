"""A network's outputs, one for each action, as the branches that a step chooses from. Most games have one branch."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from playfield.data.state import first_columns, place_values

ILLEGAL = -1e9
"""The output for an action that may not be played. Minus infinity would make entropies NaN."""


def masked(outputs: Tensor, legal: Tensor | None) -> Tensor:
    return outputs if legal is None else outputs.masked_fill(~legal, ILLEGAL)


class Branches(nn.Module):
    firsts: Tensor
    places: Tensor
    counts: Tensor

    def __init__(self, sizes: Sequence[int]) -> None:
        super().__init__()
        self.sizes = list(sizes)
        for name, values in {"firsts": first_columns(sizes), "places": place_values(sizes), "counts": sizes}.items():
            self.register_buffer(name, torch.tensor(values), persistent=False)

    def split(self, outputs: Tensor) -> Sequence[Tensor]:
        """From `[N, actions, ...]`."""
        return outputs.split(self.sizes, 1) if len(self.sizes) > 1 else [outputs]

    def columns(self, actions: Tensor) -> Tensor:
        """From the `[N]` numbers of actions to the `[N, branches]` outputs that they chose."""
        return self.firsts + actions[:, None] // self.places % self.counts

    def best_columns(self, outputs: Tensor) -> Tensor:
        return self.firsts + torch.stack([part.argmax(1) for part in self.split(outputs)], 1)

    def best(self, outputs: Tensor) -> Tensor:
        """`[N, 1]`: each branch's highest, averaged (Tavakoli et al. 2018)."""
        return torch.stack([part.amax(1) for part in self.split(outputs)], 1).mean(1, keepdim=True)

    def centred(self, outputs: Tensor) -> Tensor:
        return torch.cat([part - part.mean(1, keepdim=True) for part in self.split(outputs)], 1)

    def log_probs_and_entropy(self, logits: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """log pi(a | s) for each row, and the mean entropy. Branches are drawn independently, so both are sums."""
        log_policy = torch.cat([part.log_softmax(1) for part in self.split(logits)], 1)
        return log_policy.gather(1, self.columns(actions)).sum(1), -(log_policy.exp() * log_policy).sum(1).mean()
