import os
from collections.abc import Mapping
from typing import Any

from kernvet import _core
from kernvet._arrays import all_to_bits, to_json


def assert_close(op: str, inputs: Mapping[str, Any], outputs: Any, **options: Any) -> None:
    """Raises AssertionError unless every output is within its allowance of the exact answer.

    `outputs` is a dict by name, or `out` alone. Arguments that make no valid case raise ValueError.
    """
    __tracebackhide__ = True  # pytest then points at the caller
    named = outputs if isinstance(outputs, Mapping) else {"out": outputs}
    if complaint := _core.complaint(op, all_to_bits({**inputs, **named}), to_json(options)):
        raise AssertionError(complaint.rstrip())


def save_case(
    path: str | os.PathLike[str], op: str, tensors: Mapping[str, Any], **options: Any
) -> None:
    """Writes inputs and outputs as a case file, for `kernvet verify` and `kernvet run`."""
    _core.save(os.fspath(path), op, all_to_bits(tensors), to_json(options))
