"""`playfield inspect` and `export`."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from playfield.errors import InvalidArgument, printable
from playfield.files import replace_file
from playfield.settings import build
from playfield_lab.local_policy import read_model
from playfield_lab.settings import Quantizing

_OTHER_FORMATS = {
    ".pt",
    ".pth",
    ".ckpt",
    ".safetensors",
    ".pkl",
    ".zip",
    ".npz",
    ".h5",
    ".keras",
    ".tflite",
    ".pb",
    ".json",
    ".toml",
}


def output_path(values: Mapping[str, Any], also: str = "") -> Path:
    """`also` is a suffix that this command writes besides ONNX."""
    out: Path = values["out"]
    if out.is_dir():
        raise InvalidArgument(f"--out must name a file, and {out} is a directory")
    if out.suffix.lower() in _OTHER_FORMATS - {also}:
        raise InvalidArgument(
            f"a policy file is ONNX, so --out cannot end in {out.suffix}; for torch, see playfield.load_torch"
        )
    if out.resolve() == values["path"].resolve():
        raise InvalidArgument(f"--out would overwrite {values['path']}; choose another name")
    out.parent.mkdir(parents=True, exist_ok=True)
    return out


def write_policy(out: Path, data: bytes) -> None:
    replace_file(out, data)
    print(f"Wrote {printable(out)} ({len(data) / 1e6:.2f} MB)")


def inspect(values: Mapping[str, Any]) -> None:
    data, model = read_model(values["path"])
    spec = model.spec
    if values.get("json"):
        print(json.dumps(spec.to_dict() | {"bytes": len(data), "precision": model.precision}))
        return
    names = (action.name for action in spec.game.actions)
    branches = [", ".join(f"{index} {next(names)}" for index in range(size)) for size in spec.game.choices]
    shapes = {
        "observations": f"uint8 [N, {', '.join(map(str, spec.game.observation_shape))}]",
        "features": f"float32 [N, {spec.game.features}]",
    }
    lines = (
        f"game       {spec.game}",
        f"actions    {'; '.join(branches)}",
        f"trained    {spec.algorithm}, {spec.steps:,} steps, version {spec.version}",
        *(f"input      {name}: {shapes[name]}" for name in spec.game.inputs),
        f"outputs    logits: float32 [N, {len(spec.game.actions)}]; value: float32 [N]",
        f"size       {len(data) / 1e6:.2f} MB, {model.precision}",
    )
    print(*map(printable, lines), sep="\n")


def export(values: Mapping[str, Any]) -> None:
    if "games" in values and not values.get("int8"):
        raise InvalidArgument("--games is not used without --int8; leave it out")
    data, model = read_model(values["path"])
    out = output_path(values, also=".json")
    if out.suffix.lower() == ".json":
        if values.get("int8"):
            raise InvalidArgument("--int8 writes a policy, and a .json file holds only its spec; use .onnx")
        replace_file(out, json.dumps(model.spec.to_dict(), indent=2).encode() + b"\n")
        print(f"Wrote {printable(out)}")
        return
    if values.get("int8"):
        from playfield_env_client.gym_envs import import_module
        from playfield_lab.int8 import checked_int8

        import_module(values.get("import_"))
        data, findings = checked_int8(data, model, build(Quantizing, values).games, values["path"])
        print(f"int8 against the original: {findings}")
    write_policy(out, data)
