import json
import os
import warnings
from collections.abc import Mapping
from typing import Any

from kernvet import _core
from kernvet._arrays import all_to_bits, as_numpy, as_torch, to_json


def assert_close(
    op: str, inputs: Mapping[str, Any], outputs: Any, *, sample: bool = False, **options: Any
) -> None:
    """Raises AssertionError unless every output is within its allowance of the exact answer.

    `outputs` is a dict by name, or `out` alone. Arguments that make no valid case raise ValueError.
    With `sample`, a large case is judged on some of its rows and columns.
    """
    __tracebackhide__ = True  # pytest then points at the caller
    named = outputs if isinstance(outputs, Mapping) else {"out": outputs}
    nones = [name for name, value in named.items() if value is None]
    tensors = all_to_bits({**inputs, **named})
    complaint, warning = _core.complaint(op, tensors, to_json(options), nones, sample)
    if complaint:
        raise AssertionError(complaint.rstrip())
    if warning:
        warnings.warn(warning, stacklevel=2)


def save_case(
    path: str | os.PathLike[str], op: str, tensors: Mapping[str, Any], **options: Any
) -> None:
    """Writes inputs and outputs as a case file, for `kernvet verify` and `kernvet run`."""
    _core.save(os.fspath(path), op, all_to_bits(tensors), to_json(options))


class Case(dict[str, Any]):
    """A case file's tensors by name, a fixture's `allowance_NAME` among them."""

    def __init__(self, op: str, options: dict[str, Any], tensors: Mapping[str, Any]) -> None:
        super().__init__(tensors)
        self.op, self.options = op, options
        inputs, outputs, _, _ = _core.describe(op)
        self.inputs = {name: self[name] for name in inputs if name in self}
        self.outputs = {name: self[name] for name in outputs if name in self}


def load_case(path: str | os.PathLike[str], arrays: str = "numpy") -> Case:
    """Reads a case file or a fixture, bf16 and FP8 included. A bad file raises ValueError."""
    if arrays not in ("torch", "numpy"):
        raise ValueError(f"arrays is {arrays!r}, expected 'torch' or 'numpy'")
    op, options, tensors = _core.load(os.fspath(path))
    convert = as_torch if arrays == "torch" else as_numpy
    return Case(op, json.loads(options), {name: convert(bits) for name, bits in tensors.items()})
