"""The optional parts of an install."""

from importlib.util import find_spec

from playfield.errors import PlayfieldError

_MODULES = {
    "train": ("torch", "tensorboard", "cloudpickle"),
    "ray": ("ray", "trustme"),
    "report": ("jinja2", "matplotlib", "scipy"),
}


def require_extra(extra: str, user: str) -> None:
    if not all(map(find_spec, _MODULES[extra])):
        raise PlayfieldError(f"{user} needs the {extra} extra; in a Playfield checkout, run: pip install '.[{extra}]'")
