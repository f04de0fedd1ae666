"""The settings of importing."""

from dataclasses import dataclass
from typing import Literal

from playfield.settings import setting


@dataclass(frozen=True)
class Convention:
    """How the foreign policy is called."""

    scale: Literal["raw", "unit"] | None = setting(None, "a float input takes pixels from 0 to 255, or from 0 to 1")
    layout: Literal["nchw", "nhwc"] | None = setting(None, "the input has its frames or their colours first, or last")
    logits: str | None = setting(None, "the output with a number for each action", metavar="NAME")
    kind: Literal["logits", "probabilities", "q-values"] | None = setting(None, "what those numbers are")
    value: str | None = setting(None, "the output that holds the value; with none, the value is 0", metavar="NAME")
