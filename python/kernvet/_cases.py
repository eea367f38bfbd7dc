"""Single cases: judging one, and saving and loading its file."""

import json
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from kernvet import _core
from kernvet._arrays import all_to_bits, as_numpy, as_torch, to_json
from kernvet._ops import Op, reference_of


def assert_close(
    op: Op, inputs: Mapping[str, Any], outputs: Any, *, sample: bool = False, **options: Any
) -> None:
    """Raises AssertionError unless every output is within its allowance of the exact answer.

    `outputs` is a dict by name, or `out` alone. Arguments that make no valid case raise ValueError.
    With `sample`, a large case is judged on some of its rows and columns.
    """
    __tracebackhide__ = True  # pytest then points at the caller
    name, own, named = str(op), [], outputs if isinstance(outputs, Mapping) else {"out": outputs}
    if (reference := reference_of(op)) is not None:
        name, own, named = reference.program.name, [reference.for_core()], reference.named(outputs)
        inputs, options = reference.completed(inputs, options)
    nones = [name for name, value in named.items() if value is None]
    tensors = all_to_bits({**inputs, **named})
    complaint, warning = _core.complaint(name, tensors, to_json(options), nones, sample, own)
    if complaint:
        raise AssertionError(complaint.rstrip())
    if warning:
        warnings.warn(warning, stacklevel=2)


def save_case(
    path: str | os.PathLike[str], op: Op, tensors: Mapping[str, Any], **options: Any
) -> None:
    """Writes inputs and outputs as a case file, for `kernvet verify` and `kernvet run`."""
    name, own = str(op), []
    if (reference := reference_of(op)) is not None:
        name, own = reference.program.name, [reference.for_core()]
        tensors, options = reference.completed(tensors, options)
    _core.save(os.fspath(path), name, all_to_bits(tensors), to_json(options), own)


class Case(dict[str, Any]):
    """A case file's tensors by name, a fixture's `allowance_NAME` among them."""

    def __init__(
        self,
        op: str,
        options: dict[str, Any],
        tensors: Mapping[str, Any],
        outline: Mapping[str, Sequence[str]] | None = None,
        ignored: Sequence[str] = (),
    ) -> None:
        """`outline` names the inputs and outputs of a user's own op. The tensors in `ignored` are
        left out of `inputs` and `outputs`, whatever their names."""
        super().__init__(tensors)
        self.op, self.options = op, options
        inputs, outputs = (
            (outline["inputs"], outline["outputs"]) if outline else _core.describe(op)[:2]
        )
        used = set(self) - set(ignored)
        self.inputs = {name: self[name] for name in inputs if name in used}
        self.outputs = {name: self[name] for name in outputs if name in used}


def load_case(path: str | os.PathLike[str], arrays: str = "numpy") -> Case:
    """Reads a case file or a fixture, bf16 and FP8 included. A bad file raises ValueError."""
    if arrays not in ("torch", "numpy"):
        raise ValueError(f"arrays is {arrays!r}, expected 'torch' or 'numpy'")
    op, options, tensors, outline, ignored = _core.load(os.fspath(path))
    convert = as_torch if arrays == "torch" else as_numpy
    converted = {name: convert(bits) for name, bits in tensors.items()}
    return Case(op, json.loads(options), converted, json.loads(outline or "null"), ignored)
