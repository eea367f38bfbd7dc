"""The workloads of a definition: one JSON object a line, with axes and where inputs come from."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import torch

from kernvet import _core
from kernvet._arrays import as_torch
from kernvet._own.load.program import Invalid

# What reading JSON of the wrong form can raise.
MALFORMED = ValueError, KeyError, TypeError, AttributeError, RecursionError, OverflowError


class Workload(NamedTuple):
    place: str  # FILE:LINE
    axes: dict[str, int]
    inputs: dict[str, dict[str, Any]]
    folder: Path

    def kind_of(self, name: str) -> str:
        return str(self.inputs.get(name, {}).get("type", "random"))

    def stored(self, name: str) -> torch.Tensor:
        """Reads an input from its safetensors file. The path is relative to the dataset's root,
        which is not known, so each folder above the workloads is tried."""
        given = Path(self.inputs[name]["path"])
        folders = (self.folder, *self.folder.parents, Path.cwd())
        tails = (Path(*given.parts[first:]) for first in range(len(given.parts)))
        found = (folder / tail for tail in tails for folder in folders)
        path = next((each for each in found if each.is_file()), None)
        if path is None:
            raise Invalid(f"{self.place}: there is no file {given}, which holds {name}")
        key = self.inputs[name]["tensor_key"]
        try:
            tensors = _core.read_tensors(str(path))[1]
        except ValueError as error:
            raise Invalid(f"{self.place}: {error}") from error
        if key not in tensors:
            raise Invalid(f"{self.place}: {path} has no tensor {key!r}")
        return as_torch(tensors[key])


def read_workloads(path: Path, definition: str, axes: list[str]) -> list[Workload]:
    """Reads the workloads that belong to this definition. Each must give all of `axes`."""
    if not path.is_file():
        raise Invalid(f"there is no file {path}")
    workloads = []
    try:
        lines = path.read_bytes().decode(json.detect_encoding(path.read_bytes())).split("\n")
    except UnicodeDecodeError as error:
        raise Invalid(f"{path} is not text: {error}") from error
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        place = f"{path}:{number}"
        try:
            trace = json.loads(line)
            body = trace.get("workload", trace)
            workload = Workload(
                place, dict(body["axes"]), dict(body.get("inputs", {})), path.resolve().parent
            )
            kinds = {name: workload.kind_of(name) for name in workload.inputs}
        except MALFORMED as error:
            raise Invalid(f"{place} is no workload: {type(error).__name__}: {error}") from error
        if trace.get("definition", definition) != definition:
            continue
        for axis in axes:
            if type(workload.axes.get(axis)) is not int or workload.axes[axis] < 0:
                raise Invalid(
                    f"{place}: the axis {axis} is {workload.axes.get(axis)!r}, expected a size"
                )
        needs = {
            "random": (),
            "custom": (),
            "scalar": ("value",),
            "safetensors": ("path", "tensor_key"),
        }
        for name, kind in kinds.items():
            if kind not in needs or any(key not in workload.inputs[name] for key in needs[kind]):
                raise Invalid(f"{place}: cannot read the input {name}: {workload.inputs[name]}")
        workloads.append(workload)
    if not workloads:
        raise Invalid(f"{path} has no workload of {definition}")
    return workloads
