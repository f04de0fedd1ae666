"""The file `current`: which revisions get a policy's traffic.

7                 all of it
7 90              a line for each, with its weight
8 10
6 withdrawn       as if its file were gone
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

MOST_SHARES = 8

_WITHDRAWN = "withdrawn"
_LINE = re.compile(rf"(.+?)(?:\s*[:=]\s*|\s+)({_WITHDRAWN}|[0-9]{{1,9}}(?:\.[0-9]+)?)\s*%?")


@dataclass(frozen=True)
class Choice:
    main: str | None = None
    """The revision with the greatest weight. None follows the newest, and "" changes nothing."""
    shares: Mapping[str, float] = field(default_factory=dict)
    """The fraction of the traffic that each other revision takes from it."""
    withdrawn: frozenset[str] = frozenset()
    problem: str = ""
    first: str = field(default="", compare=False)
    """The first revision named, for a replica that meets a problem and has nothing else to go by."""


def _revision(text: str) -> str:
    return text.removesuffix(".onnx")


def parse_choice(text: str, revisions: Collection[str]) -> Choice:
    """`revisions` are those on disk. Any name of theirs means itself, even one that looks like a name and a weight."""
    lines = [line for line in map(str.strip, text.splitlines()) if line]
    if len(lines) == 1 and _revision(lines[0]) in revisions:
        return Choice(_revision(lines[0]))
    said: dict[str, str | None] = {}
    for line in (line for line in lines if not line.startswith("#")):
        match = None if _revision(line) in revisions else _LINE.fullmatch(line)
        revision = _revision(match[1] if match else line)
        if revision in said:
            return Choice("", problem=f"it names {revision[:100]} twice", first=next(iter(said)))
        said[revision] = match[2] if match else None
    return replace(_weigh(said), first=next(iter(said))) if said else Choice("")


def _weigh(said: Mapping[str, str | None]) -> Choice:
    withdrawn = frozenset(revision for revision, word in said.items() if word == _WITHDRAWN)
    served = {revision: word for revision, word in said.items() if revision not in withdrawn}
    if not served:
        return Choice(withdrawn=withdrawn)
    if len(served) > 1 and None in served.values():
        return Choice("", problem="with several revisions, each line needs a revision and its weight, such as `8 10`")
    weights = {revision: float(word or 1) for revision, word in served.items() if float(word or 1)}
    if not 1 <= len(weights) <= MOST_SHARES:
        return Choice("", problem=f"from 1 to {MOST_SHARES} revisions must have a weight above 0")
    main, total = max(weights, key=weights.__getitem__), sum(weights.values())
    shares = {revision: weight / total for revision, weight in weights.items() if revision != main}
    return Choice(main, shares, withdrawn)
