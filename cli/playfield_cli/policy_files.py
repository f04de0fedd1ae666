"""`playfield inspect` and `export`."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from playfield.errors import InvalidArgument
from playfield.files import replace_file
from playfield_policy_server.inference.model import Model, load_model
from playfield_trainer.run.checkpoints import load_checkpoint
from playfield_trainer.run.directory import POLICY


def _read_policy(path: Path) -> tuple[bytes, Model]:
    """A run's policy comes from its newest sound checkpoint."""
    checkpoint = load_checkpoint(path) if path.is_dir() else None
    if path.is_dir() and not (checkpoint or (path / POLICY).exists()):
        raise InvalidArgument(f"{path} is not a run directory: it has no checkpoint and no {POLICY}")
    data = checkpoint.policy if checkpoint else (path / POLICY if path.is_dir() else path).read_bytes()
    try:
        return data, load_model(data)
    except InvalidArgument as error:
        raise InvalidArgument(f"cannot use {path}: {error}") from None


def output_path(values: Mapping[str, Any]) -> Path:
    out: Path = values["out"]
    if out.is_dir():
        raise InvalidArgument(f"--out must name a file, and {out} is a directory")
    if out.resolve() == values["path"].resolve():
        raise InvalidArgument(f"--out would overwrite {values['path']}; choose another name")
    out.parent.mkdir(parents=True, exist_ok=True)
    return out


def write_policy(out: Path, data: bytes) -> None:
    replace_file(out, data)
    print(f"Wrote {out} ({len(data) / 1e6:.2f} MB)")


def inspect(values: Mapping[str, Any]) -> None:
    data, model = _read_policy(values["path"])
    spec = model.spec
    if values.get("json"):
        print(json.dumps(spec.to_dict() | {"bytes": len(data)}))
        return
    actions = (f"{index} {action.name}" for index, action in enumerate(spec.game.actions))
    print(
        f"game       {spec.game}",
        f"actions    {', '.join(actions)}",
        f"trained    {spec.algorithm}, {spec.steps:,} steps, version {spec.version}",
        f"input      observations: uint8 [N, {', '.join(map(str, spec.game.observation_shape))}]",
        f"outputs    logits: float32 [N, {len(spec.game.actions)}]; value: float32 [N]",
        f"size       {len(data) / 1e6:.2f} MB",
        sep="\n",
    )


def export(values: Mapping[str, Any]) -> None:
    if "games" in values and not values.get("int8"):
        raise InvalidArgument("--games is not used without --int8; leave it out")
    data, model = _read_policy(values["path"])
    out = output_path(values)
    if values.get("int8"):
        from playfield_lab.int8 import checked_int8

        data = checked_int8(data, model, values)
    write_policy(out, data)
