"""Game names as people type them."""

import functools
import re

_TITLES = {"montezumasrevenge": "montezumarevenge", "pitfallii": "pitfall2", "jamesbond007": "jamesbond"}
_GYM_ID = re.compile(r"(?is)(?:ale_py:)?(?:ale\s*/)?(.*?)(?:[\W_]*v([045]))?")


def split_name(typed: str) -> tuple[str, str | None]:
    """A key that is the same for every spelling of one game, and the version of a Gymnasium id such as Pong-v5."""
    match = _GYM_ID.fullmatch(typed.strip()[:200])
    assert match
    key = re.sub(r"[\W_]", "", match[1].casefold()).removesuffix("noframeskip").removesuffix("deterministic")
    return _TITLES.get(key, key), match[2]


@functools.lru_cache(1024)
def game_keys(name: str) -> frozenset[str]:
    """`name` is a policy's. If it is module:EnvId, the id alone will do."""
    return frozenset((split_name(name)[0], split_name(name.rpartition(":")[2])[0]))


def same_game(typed: str, name: str) -> bool:
    return split_name(typed)[0] in game_keys(name)
